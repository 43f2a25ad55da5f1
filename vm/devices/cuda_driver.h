// The few CUDA driver calls that Weft makes, bound at run time so that building needs no toolkit.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace weft::vm {

struct CudaDriver {
  using Status = int;
  using Handle = void*;
  using Address = uint64_t;

  static constexpr Status kOutOfMemory = 2;
  static constexpr Status kNotReady = 600;
  static constexpr int kMultiprocessorCount = 16;
  static constexpr int kL2CacheBytes = 38;
  static constexpr int kUsesHostAddressesOfRegisteredMemory = 91;
  static constexpr int kComputeCapabilityMajor = 75;
  static constexpr int kComputeCapabilityMinor = 76;
  static constexpr int kMostSharedBytesInBlock = 97;
  static constexpr int kFunctionPtxVersion = 5;
  static constexpr int kFunctionMostSharedBytes = 8;
  static constexpr unsigned kStreamNonBlocking = 1;
  static constexpr unsigned kHostMemoryPortable = 1;
  static constexpr unsigned kHostMemoryMapped = 2;
  static constexpr unsigned kEventWithoutTiming = 2;
  static constexpr int kCaptureActive = 1;
  static constexpr int kCaptureModeRelaxed = 2;
  static constexpr int kPointerMemoryType = 2;
  static constexpr int kPointerRangeStart = 11;
  static constexpr int kPointerRangeSize = 12;
  static constexpr unsigned kMemoryTypeHost = 1;

  /// CUDA_KERNEL_NODE_PARAMS_v2.
  struct KernelNode {
    Handle function = nullptr;
    std::array<unsigned, 3> grid{};
    std::array<unsigned, 3> block{};
    unsigned shared_bytes = 0;
    void** parameters = nullptr;
    void** extra = nullptr;
    Handle kernel = nullptr;
    Handle context = nullptr;
  };

  /// CUgraphEdgeData, for an edge along which a kernel starts when the one before it says that it may.
  struct EarlyEdge {
    uint8_t from_port = 1;
    uint8_t to_port = 0;
    uint8_t type = 1;
    std::array<uint8_t, 5> reserved{};
  };

  /// Loads and initialises the driver on first use. Throws if that fails.
  static const CudaDriver& get();
  /// Whether this process was forked from one that had loaded the driver. Every call then fails without reaching it.
  static bool was_forked();
  static void refuse_if_forked();

  /// Throws unless `status` is success, naming `call` and the driver's reason. A lack of memory is OutOfMemory.
  void check(Status status, const char* call) const {
    if (status != 0) fail_on(status, call);
  }
  [[noreturn]] void fail_on(Status status, const char* call) const;

  Status (*init)(unsigned flags);
  Status (*driver_version)(int* version);
  Status (*error_name)(Status status, const char** name);
  Status (*error_string)(Status status, const char** text);
  Status (*device_count)(int* count);
  Status (*device_get)(int* device, int ordinal);
  Status (*device_name)(char* name, int length, int device);
  Status (*device_attribute)(int* value, int attribute, int device);
  Status (*primary_context_retain)(Handle* context, int device);
  Status (*context_get_current)(Handle* context);
  Status (*context_get_device)(int* device);
  Status (*context_set_current)(Handle context);
  Status (*context_synchronize)();
  Status (*memory_allocate)(Address* address, size_t bytes);
  Status (*memory_free)(Address address);
  Status (*host_allocate)(void** memory, size_t bytes, unsigned flags);
  Status (*host_free)(void* memory);
  Status (*host_register)(void* memory, size_t bytes, unsigned flags);
  Status (*host_unregister)(void* memory);
  Status (*pointer_attributes)(unsigned count, int* attributes, void** values, Address address);
  Status (*copy_to_device)(Address to, const void* from, size_t bytes, Handle stream);
  Status (*copy_to_host)(void* to, Address from, size_t bytes, Handle stream);
  Status (*copy_on_device)(Address to, Address from, size_t bytes, Handle stream);
  Status (*stream_create)(Handle* stream, unsigned flags);
  Status (*stream_destroy)(Handle stream);
  Status (*stream_synchronize)(Handle stream);
  Status (*stream_query)(Handle stream);
  Status (*stream_wait_event)(Handle stream, Handle event, unsigned flags);
  Status (*stream_capture)(Handle stream, int* status, uint64_t* id, Handle* graph, const Handle** nodes,
                           size_t* count);
  Status (*exchange_capture_mode)(int* mode);
  Status (*graph_create)(Handle* graph, unsigned flags);
  Status (*graph_add_kernel)(Handle* node, Handle graph, const Handle* after, size_t count, const KernelNode* kernel);
  /// Null before CUDA 12.3.
  Status (*graph_add_edges)(Handle graph, const Handle* from, const Handle* to, const EarlyEdge* edges, size_t count);
  Status (*graph_patch_kernel)(Handle executable, Handle node, const KernelNode* kernel);
  Status (*graph_destroy)(Handle graph);
  Status (*graph_instantiate)(Handle* executable, Handle graph, uint64_t flags);
  Status (*graph_launch)(Handle executable, Handle stream);
  Status (*graph_executable_destroy)(Handle executable);
  Status (*event_create)(Handle* event, unsigned flags);
  Status (*event_destroy)(Handle event);
  Status (*event_record)(Handle event, Handle stream);
  Status (*event_synchronize)(Handle event);
  Status (*event_elapsed)(float* milliseconds, Handle start, Handle end);
  Status (*module_load)(Handle* module, const void* image);
  Status (*module_unload)(Handle module);
  Status (*module_function)(Handle* function, Handle module, const char* name);
  Status (*function_attribute)(int* value, int attribute, Handle function);
  Status (*function_set_attribute)(Handle function, int attribute, int value);
  Status (*launch)(Handle function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, Handle stream, void** parameters,
                   void** extra);
};

}  // namespace weft::vm
