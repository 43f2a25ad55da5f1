#include "tools/parts/tensor_files.h"

#include <filesystem>

#include "tools/parts/npy.h"
#include "vm/base/file.h"
#include "vm/base/text.h"

namespace weft::tools {
namespace {

// A model's names may hold anything, slashes above all.
std::string file_name_for(const std::string& name) {
  std::string escaped;
  for (char byte : name) {
    bool is_plain = byte != '/' && byte != '%' && (byte < 0 || byte >= ' ');
    escaped += is_plain ? std::string(1, byte) : str("%{:02X}", static_cast<int>(byte));
  }
  constexpr size_t kLongestName = 200;
  if (escaped.size() <= kLongestName) return escaped;
  size_t kept = kLongestName;
  // Not in the middle of a character.
  while (kept > 0 && (escaped[kept] & 0xc0) == 0x80) --kept;
  return str("{}-{:016x}", escaped.substr(0, kept), std::hash<std::string>()(escaped));
}

}  // namespace

std::vector<NamedTensor> read_tensors(const std::string& path) {
  InputFile file(path);
  SharedBytes mapped = file.size() > 0 ? file.map() : SharedBytes();
  try {
    if (mapped.bytes.starts_with("PK\3\4") || mapped.bytes.starts_with("PK\5\6")) return read_npz(mapped.bytes);
    // A .safetensors file starts with the length of its JSON header.
    bool has_json_header = mapped.bytes.size() > 8 && mapped.bytes[8] == '{' && mapped.bytes[6] == 0;
    if (has_json_header || path.ends_with(".safetensors")) return read_safetensors(mapped.bytes);
    return {{"", read_npy([&](void* into, int64_t size) { return file.read(into, size); }, file.size())}};
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with(path)) throw;
    fail("{}: {}", path, error.what());
  }
}

void write_results(const std::string& folder, const std::vector<Tensor>& results, std::vector<NamedTensor> others) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail("{}: cannot make the folder: {}", folder, error.message());
  std::vector<StagedFile> files;
  for (NamedTensor& named : others) {
    // Exporters number their values, as the results are numbered here.
    if (named.name.find_first_not_of("0123456789") == std::string::npos) named.name = "value " + named.name;
  }
  for (size_t i = 0; i < results.size(); ++i) others.push_back({std::to_string(i), results[i]});
  for (const NamedTensor& named : others) {
    Tensor tensor = named.tensor.to(Device::cpu());
    std::string_view elements(static_cast<const char*>(tensor.data()), tensor.size_bytes());
    files.push_back(StagedFile(str("{}/{}.npy", folder, file_name_for(named.name)), {npy_header(tensor), elements}));
  }
  for (StagedFile& file : files) file.commit();
}

std::optional<std::string> find_result(const std::string& folder, size_t number) {
  std::string path = str("{}/{}.npy", folder, number);
  std::error_code ignored;
  return std::filesystem::exists(path, ignored) ? std::optional(path) : std::nullopt;
}

}  // namespace weft::tools
