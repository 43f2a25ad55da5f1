// A compiled program: bytecode, machine code and constants.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "weft/tensor.h"

namespace weft {

namespace vm {
class Image;
}

/// A tensor that a function takes. A number is a tensor of rank 0, and a shape is a vector of int64.
struct Parameter {
  std::string name;
  /// Empty if any is accepted.
  std::optional<DType> dtype;
  /// Each extent as written: "42", "n" or "n + 1". Empty if any rank is accepted.
  std::optional<std::vector<std::string>> shape;
  /// The function writes into this tensor, and returns it among its results.
  bool written = false;
  /// False if only the shape matters: the elements are overwritten without being read.
  bool read = true;
};

/// Tuples are flattened depth first, among parameters and results alike.
struct Signature {
  std::string name;
  std::vector<Parameter> parameters;
  int result_count = 0;
};

/// Immutable, cheap to copy, and safe to share between threads.
class WEFT_API Executable {
 public:
  /// Maps and verifies a .weft file. It holds machine code: trust it as you would a shared library.
  static Executable load(const std::string& path);
  /// Whether the file starts as a .weft file does.
  static bool is_executable_file(const std::string& path);

  /// Replaces `path` whole, or leaves it as it was.
  void save(const std::string& path) const;
  /// The public functions.
  const std::vector<Signature>& functions() const;
  /// The function of that name; for an empty name, `main` or the only public function.
  const Signature& function(std::string_view name = {}) const;
  std::string disassemble() const;

 private:
  friend class vm::Image;
  explicit Executable(std::shared_ptr<const vm::Image> image) : image_(std::move(image)) {}

  std::shared_ptr<const vm::Image> image_;
};

}  // namespace weft
