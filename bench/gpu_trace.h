// How long the GPU is busy, from CUPTI's record of every kernel, copy and fill in this process. It sees all streams, so
// one method serves Weft and the peers, which call it through ctypes. For one thread at a time.
#pragma once

#include "weft/error.h"

extern "C" {

/// Starts recording with the CUPTI library at that path. Returns null, or why it could not.
WEFT_API const char* gpu_trace_start(const char* cupti);
/// The microseconds of work since the last call, or since the start. That work must have been waited for.
WEFT_API double gpu_trace_take_us();
WEFT_API void gpu_trace_stop();
}
