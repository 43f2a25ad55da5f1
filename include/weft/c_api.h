/* Weft from C, and from any language that can call it. The C++ headers that are named here state each contract in full.
 *
 * A function that returns int gives 0 on success. After any other value, weft_last_error says why, its outputs are
 * null, and every object can still be used. Each `free` accepts null. An object copies what it needs of the others, so
 * they may be freed in any order; only a WeftFunction dies with its VM. */
#pragma once

#include <stddef.h>

#include "weft/dlpack.h"

#pragma GCC visibility push(default)
#ifdef __cplusplus
extern "C" {
#endif
/* NOLINTBEGIN(readability-identifier-naming,modernize-use-using,performance-enum-size): this is C */

typedef struct WeftOptions WeftOptions;
typedef struct WeftExecutable WeftExecutable;
typedef struct WeftWeights WeftWeights;
typedef struct WeftVm WeftVm;
typedef struct WeftFunction WeftFunction;
typedef struct WeftInvocation WeftInvocation;

const char* weft_version(void);
/* Of this thread's latest failure, until its next. */
const char* weft_last_error(void);

/* Options, for compiling, for VMs and for timing. Null stands for the defaults wherever they are taken. */

int weft_options_create(WeftOptions** options);
void weft_options_free(WeftOptions* options);
/* The names are the command line's, without the dashes:
 *   define, target, module, function, precision, keep-float32;
 *   device, threads, plan, machine, plugin;
 *   warmup, number, repeat, min-time, cold-cache;
 *   and, as opposites of the flags that start with no-: cache (off by default), fallback and cuda-graphs (on).
 * A switch takes "1" or "0". Setting define, target, keep-float32 or plugin again adds another. */
int weft_options_set(WeftOptions* options, const char* name, const char* value);
/* What R.print prints, or a warning. There may come to be other kinds. */
typedef enum { WEFT_LOG_PRINT, WEFT_LOG_WARNING } WeftLogKind;
/* Takes each line in place of stderr. */
int weft_options_set_log(WeftOptions* options, void (*log)(void* state, WeftLogKind kind, const char* line),
                         void* state);
/* Is told of each kernel that has run. GPU kernels are then launched one by one, and waited for. */
typedef void (*WeftKernelWatcher)(void* state, const char* name, const char* source, DLDeviceType device,
                                  double duration_us);
int weft_options_set_watcher(WeftOptions* options, WeftKernelWatcher watcher, void* state);

/* The user's own functions, for R.call_packed and R.call_dps_packed. */

enum {
  /* Its tensors are on the GPU, and it enqueues its work on `stream`. Numbers, shapes and strings stay on the host. */
  WEFT_RUNS_ON_GPU = 1,
  /* It does nothing but enqueue, so it may be part of a CUDA graph that the caller is capturing. */
  WEFT_MAY_BE_CAPTURED = 2
};
/* The arguments are dense. It may write only to those that R.call_dps_packed passes last. It returns 0 on success. */
typedef int (*WeftUserFunction)(void* state, WeftInvocation* invocation, const DLTensor* arguments, size_t count,
                                void* stream);
int weft_options_add_function(WeftOptions* options, const char* name, unsigned flags, WeftUserFunction function,
                              void* state);
/* Makes the next result of R.call_packed, on the function's device, and points `data` at its elements. */
int weft_invocation_add_result(WeftInvocation* invocation, DLDataType dtype, const int64_t* shape, int ndim,
                               void** data);
/* Gives the reason for failing, and returns what the function should. */
int weft_invocation_fail(WeftInvocation* invocation, const char* reason);
/* Weft does not define this: a plugin does, and adds its functions to `options`. */
int weft_register_plugin(WeftOptions* options);

/* Executables, which threads may share: weft/executable.h. */

/* Only Weft makes these two, so that they can grow at their ends. */
typedef struct {
  /* Empty for a result, unless it is a model's. */
  const char* name;
  /* Its bits are 0 if it may be any. */
  DLDataType dtype;
  /* -1 if it may be any. */
  int ndim;
  /* "42", "n" or "n + 1"; in a result, "?" if the parameters' shapes do not settle it. */
  const char* const* shape;
  /* The function writes into it. */
  int is_written;
} WeftTensorType;

typedef struct {
  const char* name;
  const WeftTensorType* const* parameters;
  size_t parameter_count;
  /* The parameters past these are meant to be bound as weights. */
  size_t input_count;
  const WeftTensorType* const* results;
  size_t result_count;
} WeftSignature;

/* A .weft file holds machine code: trust it as you would a shared library. */
int weft_load(const char* path, WeftExecutable** executable);
int weft_load_bytes(const void* bytes, size_t size, WeftExecutable** executable);
/* If `text` is null, it reads `path`. It opens libweft_compiler, which nothing else needs. */
int weft_compile(const char* path, const char* text, const WeftOptions* options, WeftExecutable** executable);
int weft_save(const WeftExecutable* executable, const char* path);
/* Those of the public functions. They last as long as `executable`. */
int weft_signatures(const WeftExecutable* executable, const WeftSignature* const** signatures, size_t* count);
void weft_executable_free(WeftExecutable* executable);

/* Tensors, and weights, which threads may share: weft/weights.h. */

int weft_tensor_create(DLDataType dtype, const int64_t* shape, int ndim, DLDevice device, WeftTensor** tensor);
/* The copy is complete on return. */
int weft_tensor_copy(const DLTensor* tensor, DLDevice device, WeftTensor** copy);
/* From a .safetensors file. */
int weft_weights_load(const char* path, WeftWeights** weights);
/* It takes the tensors over, even if it fails. */
int weft_weights_create(const char* const* names, WeftTensor* const* tensors, size_t count, WeftWeights** weights);
void weft_weights_free(WeftWeights* weights);

/* VMs, each for one thread at a time: weft/vm.h. */

int weft_vm_create(const WeftExecutable* executable, const WeftOptions* options, WeftVm** vm);
void weft_vm_free(WeftVm* vm);
/* A null name stands for main, or the only public function. */
int weft_vm_function(WeftVm* vm, const char* name, WeftFunction** function);
int weft_vm_bind(WeftVm* vm, const WeftWeights* weights);
int weft_vm_wait(WeftVm* vm);
int weft_vm_trim(WeftVm* vm);
/* Affects only a call that has begun, so repeat it until the call returns. Safe from any thread, and from a signal
 * handler. */
void weft_vm_cancel(WeftVm* vm);
/* `name` is that of a member of weft::Counters or weft::GraphCounts in weft/counters.h, such as "fallbacks". */
int weft_vm_counter(const WeftVm* vm, const char* name, int64_t* value);

enum {
  /* Results that Weft makes go to the host, unless one of these is set. */
  WEFT_RESULTS_ON_GPU = 1,
  WEFT_RESULTS_ON_EITHER_DEVICE = 2,
  /* GPU work goes into `stream`, a CUstream or cudaStream_t, and is waited for only as far as results on the host need.
   */
  WEFT_ON_STREAM = 4
};
const WeftSignature* weft_function_signature(const WeftFunction* function);
/* Inputs are used where they are, unless they are on the host and strided or misaligned: those are copied first. */
int weft_call(WeftFunction* function, const DLTensor* inputs, size_t input_count, WeftTensor** results,
              size_t result_count, unsigned flags, void* stream);
/* Writes into the caller's buffers, which must be dense. One that is also an input is updated in place. */
int weft_call_into(WeftFunction* function, const DLTensor* inputs, size_t input_count, const DLTensor* results,
                   size_t result_count, unsigned flags, void* stream);
/* Readies the VM for inputs with the shapes and the device of these, whose data may be null. */
int weft_prepare(WeftFunction* function, const DLTensor* inputs, size_t input_count, unsigned flags);

typedef enum { WEFT_EXPLAIN, WEFT_BENCHMARK, WEFT_PROFILE } WeftReportKind;
/* Calls the function in a VM like its own, and gives what vmrun prints for --explain, --bench or --profile, as a table
 * and as JSON. Either pointer may be null. The texts last until the function's next report. The inputs are left
 * as they are, and weft_vm_cancel does not stop it. */
int weft_report(WeftFunction* function, WeftReportKind kind, const DLTensor* inputs, size_t input_count,
                const char** table, const char** json);

/* The pools, which the whole process shares: weft/memory.h. They are "cpu", "cuda", "cuda:N", "pinned" and "pinned:N".
 */

/* `figure` is "in_use", "reserved", "peak_in_use", "peak_reserved" or "limit", which is -1 for none. */
int weft_memory_use(const char* pool, const char* figure, int64_t* bytes);
/* -1 lifts the limit. */
int weft_memory_set_limit(const char* pool, int64_t bytes);
int weft_memory_trim(const char* pool);

/* NOLINTEND(readability-identifier-naming,modernize-use-using,performance-enum-size) */
#ifdef __cplusplus
}
#endif
#pragma GCC visibility pop
