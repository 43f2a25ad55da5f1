// A .safetensors file is the length of a JSON header, the header, and the elements that it points into.
#include "vm/base/safetensors.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "vm/base/shape.h"
#include "vm/base/text.h"

namespace weft {
namespace {

constexpr std::array<std::string_view, kDTypeCount> kCodes = {"BOOL", "I8",  "I16", "I32",  "I64", "U8", "U16",
                                                              "U32",  "U64", "F16", "BF16", "F32", "F64"};

// The library would cut a fraction off, or wrap a number that is too large.
const nlohmann::json& whole_numbers(const std::string& name, const nlohmann::json& entry, const char* key) {
  for (const nlohmann::json& number : entry.at(key)) {
    if (!number.is_number_unsigned() || number.get<uint64_t>() > INT64_MAX)
      fail("{}: expected its {} to be whole numbers from 0 to 2^63 - 1", name, key);
  }
  return entry.at(key);
}

Tensor read_entry(const std::string& name, const nlohmann::json& entry, std::string_view data) {
  auto spelt = entry.at("dtype").get<std::string>();
  const auto* code = std::ranges::find(kCodes, spelt);
  if (code == kCodes.end()) fail("{}: expected bools, integers or floats of 16 bits or more, found {}", name, spelt);
  auto dtype = static_cast<DType>(code - kCodes.begin());
  auto shape = whole_numbers(name, entry, "shape").get<std::vector<int64_t>>();
  auto [begin, end] = whole_numbers(name, entry, "data_offsets").get<std::pair<uint64_t, uint64_t>>();
  if (size_t count = entry.at("data_offsets").size(); count != 2)
    fail("{}: expected 2 data_offsets, found {}", name, count);
  uint64_t bytes = checked_size_bytes(dtype, shape);
  if (begin > end || end - begin != bytes)
    fail("{}: expected {} bytes for {}, found bytes {} to {}", name, bytes, type_text(dtype, shape), begin, end);
  if (end > data.size())
    fail("the file is truncated: expected {} bytes of data to reach {}, found {}", end, name, data.size());
  Tensor tensor = Tensor::empty(dtype, shape);
  data.copy(static_cast<char*>(tensor.data()), bytes, begin);
  return tensor;
}

}  // namespace

std::vector<NamedTensor> read_safetensors(std::string_view file) {
  uint64_t length = 0;
  if (file.size() >= sizeof length) std::memcpy(&length, file.data(), sizeof length);
  if (file.size() < sizeof length || length > file.size() - sizeof length) {
    fail("the file is truncated: expected a .safetensors header, found {}", counted(file.size(), "byte"));
  }
  std::vector<NamedTensor> tensors;
  try {
    nlohmann::json header = nlohmann::json::parse(file.substr(sizeof length, length));
    for (const auto& item : header.items()) {
      if (item.key() != "__metadata__")
        tensors.push_back({item.key(), read_entry(item.key(), item.value(), file.substr(sizeof length + length))});
    }
  } catch (const nlohmann::json::exception& error) {
    fail("the header is damaged: {}", error.what());
  }
  return tensors;
}

}  // namespace weft
