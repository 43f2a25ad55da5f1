// The contract between the runtime and compiled kernels. Object code in .weft files depends on these layouts:
// members are only ever appended, and `version` rises when one is.
//
// Every kernel argument is 8 bytes: an address, an int64, or a float64. Addresses are aligned to one element, and no
// buffer that a kernel writes overlaps another of its arguments.
#pragma once

#include <atomic>
#include <cstdint>

namespace weft {

constexpr int64_t kKernelInterfaceVersion = 1;

/// Why a kernel stopped early. The first failure wins.
struct KernelFailure {
  /// Values of `check` besides 1 plus the index of a message in the executable.
  static constexpr int64_t kNone = 0;
  static constexpr int64_t kCancelled = -1;
  static constexpr int64_t kOutOfMemory = -2;

  int64_t check = kNone;
  /// These fill the message's placeholders.
  int64_t first_value = 0;
  int64_t second_value = 0;
};

struct KernelContext;

/// Runs iterations `begin` to `end` of a parallel loop. Returns nonzero after a failure.
using ParallelBody = int32_t (*)(const void* captures, KernelContext* context, int64_t begin, int64_t end);

/// Returns nonzero after a failure.
using CpuKernel = int32_t (*)(const int64_t* arguments, KernelContext* context);

struct KernelContext {
  int64_t version = kKernelInterfaceVersion;
  /// Shares `count` iterations among the threads, and returns when all are done.
  int32_t (*parallel_for)(KernelContext* context, ParallelBody body, const void* captures, int64_t count) = nullptr;
  /// Scratch memory of the calling thread, valid until it asks for the same slot again. Null after a failure.
  void* (*workspace)(KernelContext* context, int64_t slot, int64_t bytes) = nullptr;
  /// Records that the kernel's check number `check` (from 0) failed.
  void (*report)(KernelContext* context, int64_t check, int64_t first_value, int64_t second_value) = nullptr;
  /// Loops with no bound test this on every turn.
  std::atomic<int64_t> cancelled = 0;
  int64_t threads = 1;
  /// The index of the running kernel's first message.
  int64_t first_check = 0;
  KernelFailure failure;
};

/// A GPU kernel that can fail takes two more arguments: the address of this record, and its `first_check`.
struct GpuFailureRecord {
  /// In device memory, so that a million failing threads do not all cross the bus.
  int64_t claimed = 0;
  /// In host memory, so that finding no failure costs the host no copy.
  KernelFailure* failure = nullptr;
};

}  // namespace weft
