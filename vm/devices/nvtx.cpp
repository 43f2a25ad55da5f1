#include "vm/devices/nvtx.h"

#include <dlfcn.h>

#include <array>
#include <cstdint>
#include <cstdlib>

namespace weft::vm {
namespace {

// The numbers and layouts of version 3 of NVTX's interface to tools.
constexpr uint32_t kCallbacksTable = 1;
constexpr uint32_t kVersionTable = 3;
constexpr int kCoreModule = 1;
constexpr int kRangePush = 9;
constexpr int kRangePop = 11;
constexpr std::array<unsigned, 7> kFunctionsInModule = {0, 16, 9, 15, 7, 16, 7};
constexpr size_t kMostFunctions = 16;

// The tool writes its functions into these slots.
using Slot = void (*)();
std::array<std::array<Slot, kMostFunctions>, kFunctionsInModule.size()> slots;
std::array<std::array<Slot*, kMostFunctions + 1>, kFunctionsInModule.size()> slot_tables;

int get_slot_table(int module, Slot*** table, unsigned* size) {
  if (module < kCoreModule || module >= std::ssize(kFunctionsInModule)) return 0;
  for (unsigned i = 1; i < kFunctionsInModule[module]; ++i) slot_tables[module][i] = &slots[module][i];
  if (table != nullptr) *table = slot_tables[module].data();
  if (size != nullptr) *size = kFunctionsInModule[module];
  return 1;
}

const void* get_export_table(uint32_t table) {
  static constexpr struct Callbacks {
    size_t bytes = sizeof(Callbacks);
    decltype(&get_slot_table) get = get_slot_table;
  } kCallbacks;
  static constexpr struct Version {
    size_t bytes = sizeof(Version);
    uint32_t version = 3;
    uint32_t reserved = 0;
    void (*set_tool_version)(uint32_t) = [](uint32_t) {};
  } kVersion;
  if (table == kCallbacksTable) return &kCallbacks;
  return table == kVersionTable ? &kVersion : nullptr;
}

bool attach_tool() {
  const char* path = ::secure_getenv("NVTX_INJECTION64_PATH");
  void* library = path != nullptr ? ::dlopen(path, RTLD_LAZY) : nullptr;
  if (library == nullptr) return false;
  auto* initialise =
      reinterpret_cast<int (*)(decltype(&get_export_table))>(::dlsym(library, "InitializeInjectionNvtx2"));
  return initialise != nullptr && initialise(get_export_table) != 0 && slots[kCoreModule][kRangePush] != nullptr &&
         slots[kCoreModule][kRangePop] != nullptr;
}

}  // namespace

bool nvtx_tool_is_attached() {
  static const bool attached = attach_tool();
  return attached;
}

NvtxRange::NvtxRange(const char* name) {
  if (nvtx_tool_is_attached()) reinterpret_cast<int (*)(const char*)>(slots[kCoreModule][kRangePush])(name);
}

NvtxRange::~NvtxRange() {
  if (nvtx_tool_is_attached()) reinterpret_cast<int (*)()>(slots[kCoreModule][kRangePop])();
}

}  // namespace weft::vm
