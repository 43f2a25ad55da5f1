#include "kernels/cuda/nvrtc.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

#include "vm/base/shared_library.h"

namespace weft::kernels {
namespace {

constexpr std::string_view kHopperOnly = "__CUDA_ARCH_FEAT_SM90_ALL";

struct Nvrtc {
  using Status = int;
  using Program = void*;
  using GetSize = Status (*)(Program, size_t*);
  using GetBytes = Status (*)(Program, char*);

  const char* (*error_string)(Status);
  Status (*version)(int*, int*);
  Status (*architecture_count)(int*);
  Status (*architectures)(int*);
  Status (*create)(Program*, const char* source, const char* name, int headers, const char* const*, const char* const*);
  Status (*destroy)(Program*);
  Status (*compile)(Program, int option_count, const char* const* options);
  GetSize log_size, cubin_size, ptx_size;
  GetBytes log, cubin, ptx;

  void check(Status status, const char* call) const {
    if (status != 0) fail("{} failed: {}", call, error_string(status));
  }

  std::string fetch(Program program, GetSize get_size, GetBytes get_bytes) const {
    size_t size = 0;
    check(get_size(program, &size), "reading NVRTC's output");
    std::string bytes(size, '\0');
    check(get_bytes(program, bytes.data()), "reading NVRTC's output");
    return bytes;
  }
};

// Of the library that holds `code`, with its last slash.
std::string folder_of(void* code) {
  Dl_info library{};
  std::string path = ::dladdr(code, &library) != 0 && library.dli_fname != nullptr ? library.dli_fname : "";
  return path.substr(0, path.rfind('/') + 1);
}

std::vector<std::string> library_paths() {
  if (const char* chosen = std::getenv("WEFT_NVRTC")) return {chosen};
  std::vector<std::string> folders;
  // In a wheel, this library is in site-packages/weft/lib, and NVIDIA's wheels are beside that package.
  if (std::string own = folder_of(reinterpret_cast<void*>(&nvrtc_problem)); !own.empty()) {
    for (const char* wheel : {"cu13", "cuda_nvrtc"}) folders.push_back(str("{}../../nvidia/{}/lib/", own, wheel));
  }
  folders.emplace_back("");
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const char* root = std::getenv(variable)) folders.push_back(std::string(root) + "/lib64/");
  }
  folders.emplace_back("/usr/local/cuda/lib64/");
  std::vector<std::string> paths;
  for (const std::string& folder : folders) {
    for (const char* name : {"libnvrtc.so.13", "libnvrtc.so.12"}) paths.push_back(folder + name);
  }
  return paths;
}

// NVRTC opens this part of itself by its bare name, which the loader cannot find in a wheel's folder unless it is
// loaded.
void load_builtins(const Nvrtc& api) {
  int major = 0;
  int minor = 0;
  if (api.version(&major, &minor) != 0) return;
  std::string folder = folder_of(reinterpret_cast<void*>(api.version));
  ::dlopen(str("{}libnvrtc-builtins.so.{}.{}", folder, major, minor).c_str(), RTLD_LAZY | RTLD_LOCAL);
}

const Nvrtc& nvrtc() {
  static const Nvrtc loaded = [] {
    SharedLibrary library(
        "NVRTC (install the CUDA toolkit or the Python extra weft[cuda], or set WEFT_NVRTC to the library's path)",
        library_paths());
    Nvrtc api{};
    library.bind(api.error_string, "nvrtcGetErrorString");
    library.bind(api.version, "nvrtcVersion");
    library.bind(api.architecture_count, "nvrtcGetNumSupportedArchs");
    library.bind(api.architectures, "nvrtcGetSupportedArchs");
    library.bind(api.create, "nvrtcCreateProgram");
    library.bind(api.destroy, "nvrtcDestroyProgram");
    library.bind(api.compile, "nvrtcCompileProgram");
    library.bind(api.log_size, "nvrtcGetProgramLogSize");
    library.bind(api.log, "nvrtcGetProgramLog");
    library.bind(api.cubin_size, "nvrtcGetCUBINSize");
    library.bind(api.cubin, "nvrtcGetCUBIN");
    library.bind(api.ptx_size, "nvrtcGetPTXSize");
    library.bind(api.ptx, "nvrtcGetPTX");
    load_builtins(api);
    return api;
  }();
  return loaded;
}

void check_supported(const Nvrtc& api, int sm) {
  int count = 0;
  api.check(api.architecture_count(&count), "nvrtcGetNumSupportedArchs");
  std::vector<int> supported(count);
  api.check(api.architectures(supported.data()), "nvrtcGetSupportedArchs");
  if (std::ranges::find(supported, sm) != supported.end()) return;
  fail("this NVRTC cannot build for sm_{}; it knows {}", sm,
       join_each(supported, [](int known) { return str("sm_{}", known); }));
}

CudaBinary compile_for(std::string_view source, const std::string& architecture) {
  const Nvrtc& api = nvrtc();
  Nvrtc::Program program = nullptr;
  api.check(api.create(&program, std::string(source).c_str(), "kernels.cu", 0, nullptr, nullptr), "nvrtcCreateProgram");
  std::unique_ptr<Nvrtc::Program, Nvrtc::Status (*)(Nvrtc::Program*)> owner(&program, api.destroy);
  std::string target = "--gpu-architecture=" + architecture;
  std::array options = {target.c_str(), "--std=c++17", "--disable-warnings"};
  if (Nvrtc::Status status = api.compile(program, options.size(), options.data())) {
    fail("nvrtcCompileProgram failed: {}\n{}", api.error_string(status),
         api.fetch(program, api.log_size, api.log).c_str());
  }
  std::string ptx = api.fetch(program, api.ptx_size, api.ptx);
  return {api.fetch(program, api.cubin_size, api.cubin), ptx.substr(0, ptx.find('\0'))};
}

}  // namespace

std::string nvrtc_problem() {
  try {
    nvrtc();
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

std::string nvrtc_version() {
  int major = 0;
  int minor = 0;
  nvrtc().check(nvrtc().version(&major, &minor), "nvrtcVersion");
  return str("{}.{}", major, minor);
}

CudaBinary compile_cuda(std::string_view source, int sm, bool needs_ptx) {
  check_supported(nvrtc(), sm);
  if (sm != 90 || source.find(kHopperOnly) == std::string_view::npos) return compile_for(source, str("sm_{}", sm));
  // Hopper's own instructions are not in later GPUs, so the PTX is made without them.
  return {compile_for(source, "sm_90a").cubin, needs_ptx ? compile_for(source, "compute_90").ptx : ""};
}

}  // namespace weft::kernels
