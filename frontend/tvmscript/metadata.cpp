#include "frontend/tvmscript/metadata.h"

#include <nlohmann/json.hpp>

#include "vm/base/shape.h"
#include "vm/base/text.h"

namespace weft::tvmscript {
namespace {

using Json = nlohmann::json;

constexpr uint64_t kTensorMagic = 0xDD5E40F096B4A13F;

// Followed by the extents, the number of bytes, and the bytes.
struct TensorHeader {
  uint64_t magic;
  uint64_t reserved;
  std::array<int32_t, 2> device;
  int32_t rank;
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
};

std::string decode_base64(std::string_view text) {
  static constexpr auto kDigits = [] {
    constexpr std::string_view kAlphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    std::array<int8_t, 256> digits{};
    digits.fill(-1);
    for (size_t i = 0; i < kAlphabet.size(); ++i) digits[kAlphabet[i]] = static_cast<int8_t>(i);
    return digits;
  }();
  std::string bytes;
  bytes.reserve(text.size() / 4 * 3);
  uint32_t pending = 0;
  int pending_bits = 0;
  for (char c : text.substr(0, text.find_first_of("=\n"))) {
    int8_t digit = kDigits[static_cast<uint8_t>(c)];
    if (digit < 0) fail("the metadata is damaged: expected a tensor in base64");
    pending = pending << 6 | digit;
    pending_bits += 6;
    if (pending_bits >= 8) bytes += static_cast<char>(pending >> (pending_bits -= 8));
  }
  return bytes;
}

template <class T>
T take(std::string_view& bytes) {
  if (bytes.size() < sizeof(T)) fail("the metadata is damaged: a tensor is cut short");
  T value;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof(T));
  bytes.remove_prefix(sizeof(T));
  return value;
}

DType dtype_of(const TensorHeader& header) {
  // DLPack's codes. A bool was once an unsigned integer of one bit.
  static const std::map<int, std::string> kFamilies = {{0, "int"}, {1, "uint"}, {2, "float"}, {4, "bfloat"}};
  auto family = kFamilies.find(header.code);
  std::optional<DType> dtype;
  if (family != kFamilies.end()) dtype = parse_dtype(str("{}{}", family->second, int{header.bits}));
  if (header.code == 6 || (header.code == 1 && header.bits == 1)) dtype = DType::Bool;
  if (!dtype || header.lanes != 1) {
    fail("a constant's dtype is not supported: DLPack code {}, {} bits, {} lanes", int{header.code}, int{header.bits},
         int{header.lanes});
  }
  return *dtype;
}

Tensor decode_tensor(const Json& base64) {
  std::string decoded = decode_base64(base64.get_ref<const std::string&>());
  std::string_view bytes = decoded;
  auto header = take<TensorHeader>(bytes);
  if (header.magic != kTensorMagic || header.rank < 0) fail("the metadata is damaged: expected a tensor's header");
  std::vector<int64_t> shape;
  while (std::ssize(shape) < header.rank) shape.push_back(take<int64_t>(bytes));
  int64_t size_bytes = checked_size_bytes(dtype_of(header), shape);
  if (take<int64_t>(bytes) != size_bytes || std::ssize(bytes) < size_bytes) {
    fail("the metadata is damaged: expected {} bytes for {}, found {}", size_bytes, type_text(dtype_of(header), shape),
         bytes.size());
  }
  Tensor tensor = Tensor::empty(dtype_of(header), shape);
  bytes.copy(static_cast<char*>(tensor.data()), size_bytes);
  return tensor;
}

// Nodes refer to each other by position.
class ObjectGraph {
 public:
  explicit ObjectGraph(std::string_view text) : json_(Json::parse(text)) {}

  Metadata constants() const {
    const Json& root = node(json_.at(json_.contains("root") ? "root" : "root_index"));
    const Json& entries = root.at("data");
    bool keys_apart = root.contains("keys");
    Metadata metadata;
    for (size_t i = 0; i < entries.size(); ++i) {
      const Json& key = keys_apart ? root.at("keys").at(i) : node(entries.at(i++)).at("data");
      std::vector<Tensor>& tensors = metadata[key.get<std::string>()];
      for (const Json& item : node(entries.at(i)).at("data")) tensors.push_back(tensor_of(node(item)));
    }
    return metadata;
  }

 private:
  static size_t position(const Json& reference) {
    const Json parsed = reference.is_string() ? Json::parse(reference.get<std::string>()) : Json();
    // Unlike `get`, this refuses a fraction or a negative number.
    return (reference.is_string() ? parsed : reference).get_ref<const Json::number_unsigned_t&>();
  }

  const Json& node(const Json& reference) const { return json_.at("nodes").at(position(reference)); }

  static std::string type_of(const Json& object) {
    return object.at(object.contains("type") ? "type" : "type_key").get<std::string>();
  }

  Tensor tensor_of(const Json& object) const {
    if (!type_of(object).ends_with("Constant") && !type_of(object).ends_with("Const")) return {};
    const Json& fields = object.at(object.contains("attrs") ? "attrs" : "data");
    const Json& reference = fields.at(fields.contains("value") ? "value" : "data");
    if (auto table = json_.find("b64ndarrays"); table != json_.end() && !table->empty())
      return decode_tensor(table->at(position(reference)));
    const Json& value = node(reference);
    if (!type_of(value).ends_with("Tensor") && !type_of(value).ends_with("NDArray")) return {};
    return decode_tensor(value.at(value.contains("repr_str") ? "repr_str" : "data"));
  }

  Json json_;
};

}  // namespace

Metadata read_metadata(std::string_view json) {
  try {
    return ObjectGraph(json).constants();
  } catch (const Json::exception& error) {
    fail("the metadata is damaged: {:.200}", std::string_view(error.what()));
  }
}

}  // namespace weft::tvmscript
