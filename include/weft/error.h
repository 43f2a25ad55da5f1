// The exceptions that Weft throws. After either, every object involved can still be used.
#pragma once

#include <stdexcept>

#define WEFT_API __attribute__((visibility("default")))

namespace weft {

/// Bad input or a failed run. The message names the place, what was expected and what was found.
class WEFT_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A broken invariant: a fault in Weft, not in what it was given.
class WEFT_API InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

}  // namespace weft
