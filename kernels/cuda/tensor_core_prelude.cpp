#include "kernels/cuda/tensor_core_prelude.h"

#include <set>

#include "ir/tensor_cores.h"

namespace weft::kernels {
namespace {

constexpr std::string_view kSlicesText = R"(
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#error products on the tensor cores need sm_70 or later
#elif __CUDA_ARCH__ >= 800
constexpr bool kCopiesInBackground = true;
#else
constexpr bool kCopiesInBackground = false;
#endif

template <class T>
__device__ inline T* requested_shared() {
  extern __shared__ __align__(1024) u16 requested[];
  return (T*)requested;
}

__device__ inline void start_copy(void* to, const void* from, bool exists) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :: "r"(u32(__cvta_generic_to_shared(to))), "l"(from), "r"(exists ? 16 : 0) : "memory");
#else
  *(Wide<u32, 4>*)to = exists ? *(const Wide<u32, 4>*)from : Wide<u32, 4>{};
#endif
}

__device__ inline f32 choose(bool condition, f32 if_true, f32 if_false) {
  f32 chosen;
  asm("{ .reg .pred p; setp.ne.u32 p, %1, 0; selp.f32 %0, %2, %3, p; }"
      : "=f"(chosen) : "r"(u32(condition)), "f"(if_true), "f"(if_false));
  return chosen;
}

__device__ inline void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" :: "l"(address)); }

template <int kBatchesInFlight>
__device__ inline void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group; cp.async.wait_group %0;" :: "n"(kBatchesInFlight) : "memory");
#endif
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

template <int kSliceLength, bool kAlongDepth>
struct Slice {
  static constexpr int kLength = kSliceLength;
  static constexpr bool kTurned = !kAlongDepth;
  static constexpr int kLine = kAlongDepth || kLength % 64 == 0 ? 64 : 32;

  // Before the vectors have changed places.
  __device__ static int plain_place(int index, int depth) {
    return kAlongDepth ? index * kLine + depth : (index / kLine * 64 + depth) * kLine + index % kLine;
  }
};
)";

// For Hopper, after the overloads of multiply_slab.
constexpr std::string_view kWarpgroupText = R"(
// In units of 16 bytes: the start, the distance between panels of lines, and that between eights of lines.
template <class S>
__device__ inline u64 descriptor(const u16* slice, int index, int depth) {
  u32 start = (u32(__cvta_generic_to_shared(slice)) & 0x3ffff) / 16 + S::plain_place(index, depth) / 8;
  return u64(start + (S::kLine * 8 << 16)) | u64(S::kLine) << 32 | u64(S::kLine == 64 ? 1 : 2) << 62;
}

// Keeps the compiler from moving other uses of the totals to where the product is under way.
template <int kCount>
__device__ __forceinline__ void pin_totals(f32 (&totals)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(totals[i]) :: "memory");
}

template <bool kBrain, class Left, class Right, int kCount>
__device__ __forceinline__ void start_product(f32 (&totals)[kCount], const u16* left, const u16* right) {
  pin_totals(totals);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int depth = 0; depth < 64; depth += 16) {
#pragma unroll
    for (int row = 0; row < Left::kLength; row += 64) {
      multiply_slab<kBrain, Left::kTurned>(totals + row / 64 * (Right::kLength / 2), descriptor<Left>(left, row, depth),
                                           descriptor<Right>(right, 0, depth), Right());
    }
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int kCount>
__device__ __forceinline__ void finish_product(f32 (&totals)[kCount]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin_totals(totals);
}
)";

// For the other GPUs. One that lacks an instruction does without.
constexpr std::string_view kWarpText = R"(
template <bool kTurned>
__device__ inline Wide<u32, 4> load_fragments(const u16* row) {
  Wide<u32, 4> words;
  u32* w = words.lane;
#if __CUDA_ARCH__ >= 750
  u32 address = u32(__cvta_generic_to_shared(row));
  if (kTurned) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "r"(address) : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "r"(address) : "memory");
  }
#else
  int group = threadIdx.x % 32 / 4, along = threadIdx.x % 4 * 2;
  auto at = [&](int thread, int index) { return u32(((const u16*)__shfl_sync(~0u, u64(row), thread))[index]); };
  for (int m = 0; m < 4; ++m) {
    w[m] = kTurned ? at(8 * m + along, group) : at(8 * m + group, along);
    w[m] |= (kTurned ? at(8 * m + along + 1, group) : at(8 * m + group, along + 1)) << 16;
  }
#endif
  return words;
}

template <bool kBrain>
__device__ __forceinline__ void multiply_fragments(const u32* a, const u32* b, f32* c) {
#if __CUDA_ARCH__ >= 800
#define WEFT_MMA(type) \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 " \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if (kBrain) WEFT_MMA("bf16"); else WEFT_MMA("f16");
#else
#pragma unroll
  for (int half = 0; half < 2; ++half) {
#if __CUDA_ARCH__ >= 750
    if (!kBrain) {
      asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
                   "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                   : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                   : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b[half]));
      continue;
    }
#endif
    auto widened = [](u32 bits) { return kBrain ? bits_as<f32>(bits << 16) : from_half(u16(bits)); };
#pragma unroll 1
    for (int pair = 0; pair < 4; ++pair) {
      for (int i = 0; i < 4; ++i) {
        u32 x = __shfl_sync(~0u, a[2 * half + i / 2], threadIdx.x % 32 / 4 * 4 + pair);
        u32 y = __shfl_sync(~0u, b[half], (threadIdx.x % 4 * 2 + i % 2) * 4 + pair);
        c[i] += widened(x) * widened(y) + widened(x >> 16) * widened(y >> 16);
      }
    }
  }
#endif
}

// The warp's four 8x8 matrices. This thread names one line of that which starts at `index` and `depth`.
template <class S>
__device__ inline Wide<u32, 4> fragments_at(const u16* slice, int index, int depth) {
  int line = threadIdx.x % 8;
  int plain = S::kTurned ? S::plain_place(index, depth + line) : S::plain_place(index + line, depth);
  return load_fragments<S::kTurned>(slice + (plain ^ (plain / 64 % (S::kLine / 8) * 8)));
}

template <bool kBrain, class Left, class Right>
__device__ __forceinline__ void start_product(f32* totals, const u16* left, const u16* right) {
  constexpr int kSlabs = Left::kLength / 64;
  const int first = threadIdx.x & 8, second = (threadIdx.x & 16) / 2;
#pragma unroll
  for (int depth = 0; depth < 64; depth += 16) {
    Wide<u32, 4> a[kSlabs];
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab)
      a[slab] = fragments_at<Left>(left, slab * 64 + threadIdx.x % 128 / 32 * 16 + first, depth + second);
#pragma unroll
    for (int column = 0; column < Right::kLength; column += 16) {
      Wide<u32, 4> b = fragments_at<Right>(right, column + second, depth + first);
#pragma unroll
      for (int i = 0; i < 2 * kSlabs; ++i) {
        multiply_fragments<kBrain>(a[i / 2].lane, b.lane + i % 2 * 2,
                                   totals + (i / 2 * Right::kLength + column) / 2 + i % 2 * 4);
      }
    }
  }
}

__device__ inline void finish_product(f32*) {}
)";

// `wgmma` takes floats only along the depth, so Hopper uses `mma` too. A GPU without TF32 multiplies in float32.
constexpr std::string_view kTf32Text = R"(
template <class S>
__device__ __forceinline__ f32 float_at(const f32* slice, int index, int depth, int next_index, int next_depth) {
  // What is the thread's own stands apart from the constants, so that few addresses have to be kept.
  if (S::kTurned) return slice[(index / 32 * 32 + depth) * 32 + ((next_depth * 40 + next_index) ^ index % 32)];
  return slice[index * 32 + ((next_index * 36 + next_depth) ^ depth)];
}

#if __CUDA_ARCH__ >= 800
template <class S>
__device__ __forceinline__ u32 tf32_fragment(const f32* slice, int index, int depth) {
  u32 bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(float_at<S>(slice, index, depth, threadIdx.x % 32 / 4, threadIdx.x % 4)));
  return bits;
}

template <class Left, class Right>
__device__ __forceinline__ void add_tf32_product(f32* totals, const f32* left, const f32* right) {
  constexpr int kSlabs = Left::kLength / 64;
#pragma unroll
  for (int depth = 0; depth < 32; depth += 8) {
    u32 a[4 * kSlabs];
#pragma unroll
    for (int i = 0; i < 4 * kSlabs; ++i)
      a[i] = tf32_fragment<Left>(left + i / 4 * 64 * 32, threadIdx.x % 128 / 32 * 16 + i % 2 * 8, depth + i / 2 % 2 * 4);
#pragma unroll
    for (int column = 0; column < Right::kLength; column += 8) {
      u32 b[2] = {tf32_fragment<Right>(right, column, depth), tf32_fragment<Right>(right, column, depth + 4)};
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        f32* c = totals + (slab * Right::kLength + column) / 2;
        const u32* own = a + 4 * slab;
        asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
            : "r"(own[0]), "r"(own[1]), "r"(own[2]), "r"(own[3]), "r"(b[0]), "r"(b[1]));
      }
    }
  }
}
#else
template <class Left, class Right>
__device__ __forceinline__ void add_tf32_product(f32* totals, const f32* left, const f32* right) {
  constexpr int kInSlab = Right::kLength / 2;
#pragma unroll 1
  for (int depth = 0; depth < 32; ++depth) {
#pragma unroll
    for (int i = 0; i < Left::kLength / 64 * kInSlab; ++i) {
      int row = i / kInSlab * 64 + threadIdx.x % 128 / 32 * 16 + i / 2 % 2 * 8;
      totals[i] += float_at<Left>(left, row, depth & ~3, threadIdx.x % 32 / 4, depth % 4) *
                   float_at<Right>(right, i % kInSlab / 4 * 8, depth & ~3, threadIdx.x % 4 * 2 + i % 2, depth % 4);
    }
  }
}
#endif
)";

// The instruction names each of its registers, so each width needs a function of its own.
std::string multiply_slab_text(int64_t columns) {
  constexpr std::string_view kForm = R"(
template <bool kBrain, bool kLeftTurned, bool kAlongDepth>
__device__ __forceinline__ void multiply_slab(f32* c, u64 left, u64 right, Slice<{0}, kAlongDepth>) {{
#define WEFT_WGMMA(type) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n{0}k16.f32." type "." type " " \
               "{{{1}}}, %{2}, %{3}, 1, 1, 1, %{4}, %{5};" \
               : {6} \
               : "l"(left), "l"(right), "n"(int(kLeftTurned)), "n"(int(!kAlongDepth)))
  if (kBrain) WEFT_WGMMA("bf16"); else WEFT_WGMMA("f16");
#undef WEFT_WGMMA
}}
)";
  const int64_t count = columns / 2;
  std::vector<std::string> registers;
  std::vector<std::string> totals;
  for (int i = 0; i < count; ++i) {
    registers.push_back(str("%{}", i));
    totals.push_back(str("\"+f\"(c[{}])", i));
  }
  return str(kForm, columns, join(registers), count, count + 1, count + 2, count + 3, join(totals));
}

}  // namespace

std::string tensor_core_prelude(const std::vector<const ir::LoopFunction*>& kernels) {
  std::set<int64_t> widths;
  bool has_tf32 = false;
  for (const ir::LoopFunction* kernel : kernels) {
    visit(kernel->body, [&](const ir::Expr& node) {
      if (!node.is(ir::Op::StartProduct)) return;
      const ir::CoreSlice right = slices_of(node).right;
      has_tf32 |= !is_half(right.dtype);
      if (is_half(right.dtype)) widths.insert(right.length);
    });
  }
  std::string text(has_tf32 ? kTf32Text : "");
  if (!widths.empty()) {
    text += str("\n#ifdef __CUDA_ARCH_FEAT_SM90_ALL{}{}#else{}#endif\n", join_each(widths, multiply_slab_text, ""),
                kWarpgroupText, kWarpText);
  }
  return text.empty() ? text : str("{}{}", kSlicesText, text);
}

}  // namespace weft::kernels
