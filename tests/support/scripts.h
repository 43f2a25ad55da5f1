// Short ways to write scripts, their inputs and their files, and to catch their errors.
#pragma once

#include <gmock/gmock.h>

#include <functional>

#include "tests/support/backends.h"
#include "tests/support/tensors.h"
#include "vm/base/dtype.h"
#include "vm/base/text.h"

namespace weft::testing {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

using Shape = std::vector<int64_t>;
using Values = std::vector<double>;
using Strings = std::vector<std::string>;

/// Gives three results for vectors `a` and `b`: float64(a), b < b, and b * -a[0].
extern const char* const kFourOps;

/// A module whose main function returns `results`. The source line of result i is 5 + i.
std::string returning(const std::string& parameters, const Strings& results);

/// The message of the Error that `work` throws, or "no error".
std::string error_from(const std::function<void()>& work);
int count_of(std::string_view text, std::string_view part);

Tensor int32s(const Values& values);
Tensor float32s(const Values& values);
/// 0, 1, 2 and so on.
Tensor counting(DType dtype, const Shape& shape);
std::vector<DType> all_dtypes();

/// A new folder, removed with its contents at the end.
class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  std::string path(const std::string& name) const { return path_ + "/" + name; }
  /// Returns the file's path.
  std::string write(const std::string& name, std::string_view bytes) const;
  std::string read(const std::string& name) const;

 private:
  std::string path_;
};

}  // namespace weft::testing
