#include "vm/devices/cuda_driver.h"

#include <pthread.h>

#include "vm/base/shared_library.h"
#include "vm/devices/memory_pool.h"

namespace weft::vm {
namespace {

constexpr int kOldestDriver = 12000;

CudaDriver loaded_driver{};
std::atomic<bool> is_forked = false;

// The driver's threads are gone in a child, and its locks may be held, so destructors must not reach it either.
void disarm_driver() {
  constexpr auto kFail = +[]() -> CudaDriver::Status { return 3; };
  std::array<CudaDriver::Status (*)(), sizeof(CudaDriver) / sizeof(kFail)> entries{};
  entries.fill(kFail);
  loaded_driver = std::bit_cast<CudaDriver>(entries);
  is_forked = true;
}

const CudaDriver& load_driver() {
  SharedLibrary library("the NVIDIA driver", {"libcuda.so.1"});
  [[maybe_unused]] static const int registered = ::pthread_atfork(nullptr, nullptr, disarm_driver);
  CudaDriver& driver = loaded_driver;
  library.bind(driver.init, "cuInit");
  library.bind(driver.driver_version, "cuDriverGetVersion");
  library.bind(driver.error_name, "cuGetErrorName");
  library.bind(driver.error_string, "cuGetErrorString");
  library.bind(driver.device_count, "cuDeviceGetCount");
  library.bind(driver.device_get, "cuDeviceGet");
  library.bind(driver.device_name, "cuDeviceGetName");
  library.bind(driver.device_attribute, "cuDeviceGetAttribute");
  library.bind(driver.primary_context_retain, "cuDevicePrimaryCtxRetain");
  library.bind(driver.context_get_current, "cuCtxGetCurrent");
  library.bind(driver.context_get_device, "cuCtxGetDevice");
  library.bind(driver.context_set_current, "cuCtxSetCurrent");
  library.bind(driver.context_synchronize, "cuCtxSynchronize");
  library.bind(driver.memory_allocate, "cuMemAlloc_v2");
  library.bind(driver.memory_free, "cuMemFree_v2");
  library.bind(driver.host_allocate, "cuMemHostAlloc");
  library.bind(driver.host_free, "cuMemFreeHost");
  library.bind(driver.host_register, "cuMemHostRegister_v2");
  library.bind(driver.host_unregister, "cuMemHostUnregister");
  library.bind(driver.pointer_attributes, "cuPointerGetAttributes");
  library.bind(driver.copy_to_device, "cuMemcpyHtoDAsync_v2");
  library.bind(driver.copy_to_host, "cuMemcpyDtoHAsync_v2");
  library.bind(driver.copy_on_device, "cuMemcpyDtoDAsync_v2");
  library.bind(driver.stream_create, "cuStreamCreate");
  library.bind(driver.stream_destroy, "cuStreamDestroy_v2");
  library.bind(driver.stream_synchronize, "cuStreamSynchronize");
  library.bind(driver.stream_query, "cuStreamQuery");
  library.bind(driver.stream_wait_event, "cuStreamWaitEvent");
  library.bind(driver.stream_capture, "cuStreamGetCaptureInfo_v2");
  library.bind(driver.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode");
  library.bind(driver.graph_create, "cuGraphCreate");
  library.bind(driver.graph_add_kernel, "cuGraphAddKernelNode_v2");
  driver.graph_add_edges = library.find<decltype(driver.graph_add_edges)>("cuGraphAddDependencies_v2");
  library.bind(driver.graph_patch_kernel, "cuGraphExecKernelNodeSetParams_v2");
  library.bind(driver.graph_destroy, "cuGraphDestroy");
  library.bind(driver.graph_instantiate, "cuGraphInstantiateWithFlags");
  library.bind(driver.graph_launch, "cuGraphLaunch");
  library.bind(driver.graph_executable_destroy, "cuGraphExecDestroy");
  library.bind(driver.event_create, "cuEventCreate");
  library.bind(driver.event_destroy, "cuEventDestroy_v2");
  library.bind(driver.event_record, "cuEventRecord");
  library.bind(driver.event_synchronize, "cuEventSynchronize");
  library.bind(driver.event_elapsed, "cuEventElapsedTime");
  library.bind(driver.module_load, "cuModuleLoadData");
  library.bind(driver.module_unload, "cuModuleUnload");
  library.bind(driver.module_function, "cuModuleGetFunction");
  library.bind(driver.function_attribute, "cuFuncGetAttribute");
  library.bind(driver.function_set_attribute, "cuFuncSetAttribute");
  library.bind(driver.launch, "cuLaunchKernel");

  driver.check(driver.init(0), "cuInit");
  int version = 0;
  driver.check(driver.driver_version(&version), "cuDriverGetVersion");
  if (version < kOldestDriver) {
    fail("the NVIDIA driver is too old: expected support for CUDA 12.0, found {}.{}", version / 1000,
         version % 1000 / 10);
  }
  return driver;
}

}  // namespace

const CudaDriver& CudaDriver::get() {
  refuse_if_forked();
  static const CudaDriver& driver = load_driver();
  return driver;
}

bool CudaDriver::was_forked() { return is_forked; }

void CudaDriver::refuse_if_forked() {
  if (is_forked) fail("CUDA does not work in a process forked after it was opened; start workers by spawning them");
}

void CudaDriver::fail_on(Status status, const char* call) const {
  refuse_if_forked();
  if (status == kOutOfMemory) {
    int index = 0;
    context_get_device(&index);
    throw OutOfMemory(Device::cuda(index), str("out of GPU memory on cuda:{}: {} failed", index, call));
  }
  const char* name = nullptr;
  const char* reason = nullptr;
  if (error_name(status, &name) != 0 || error_string(status, &reason) != 0)
    fail("{} failed with code {}", call, status);
  fail("{} failed: {} ({})", call, reason, name);
}

}  // namespace weft::vm
