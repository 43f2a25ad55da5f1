#include "vm/devices/cuda_probe.h"

#include "vm/base/text.h"

namespace weft::vm {
namespace {

// One such block fits on a multiprocessor of every GPU, so all run at once.
constexpr int kThreads = 1024;
constexpr int kAccessBytes = 16;
constexpr int kAccessesInFlight = 4;
constexpr int kChains = 8;
constexpr int kRoundsPerPass = 32;
// Each trial lasts long enough to hide its start and its end.
constexpr int64_t kBytesPerTrial = int64_t{2} << 30;
constexpr int64_t kLinkBytes = 32 << 20;
constexpr int kTrials = 3;

template <class Line>
std::string lines(int count, const Line& line) {
  std::string text;
  for (int i = 0; i < count; ++i) text += line(i);
  return text;
}

// Each thread goes over the same places on every pass, past the first-level cache, which keeps nothing from one kernel
// to the next. An address of 0 turns off the loads or the stores.
std::string sweep_ptx() {
  return R"(.visible .entry sweep(.param .u64 from, .param .u64 to, .param .u64 bytes, .param .u64 passes) {
  .reg .pred %reads, %writes, %more, %load<4>, %store<4>;
  .reg .u32 %block, %blocks, %thread, %threads;
  .reg .u64 %from, %to, %bytes, %passes, %first, %stride, %next, %address, %sum, %at<4>, %low<4>, %high<4>;
  ld.param.u64 %from, [from]; ld.param.u64 %to, [to]; ld.param.u64 %bytes, [bytes]; ld.param.u64 %passes, [passes];
  setp.ne.u64 %reads, %from, 0; setp.ne.u64 %writes, %to, 0;
  mov.u32 %block, %ctaid.x; mov.u32 %blocks, %nctaid.x; mov.u32 %thread, %tid.x; mov.u32 %threads, %ntid.x;
  mad.lo.u32 %thread, %block, %threads, %thread; mul.wide.u32 %first, %thread, 16;
  mul.lo.u32 %threads, %blocks, %threads; mul.wide.u32 %stride, %threads, 16;
  mov.u64 %sum, 0;
)" + lines(kAccessesInFlight, [](int i) { return str("  mov.u64 %low{0}, %first; mov.u64 %high{0}, 1;\n", i); }) +
         "PASS:\n  mov.u64 %next, %first;\nTURN:\n" +
         lines(kAccessesInFlight,
               [](int i) {
                 return str(R"(  mov.u64 %at{0}, %next; add.u64 %next, %next, %stride;
  setp.lt.and.u64 %load{0}, %at{0}, %bytes, %reads; setp.lt.and.u64 %store{0}, %at{0}, %bytes, %writes;
  add.u64 %address, %from, %at{0}; @%load{0} ld.global.cg.v2.u64 {{%low{0}, %high{0}}}, [%address];
)",
                            i);
               }) +
         lines(kAccessesInFlight,
               [](int i) {
                 return str(
                     R"(  add.u64 %address, %to, %at{0}; @%store{0} st.global.v2.u64 [%address], {{%low{0}, %high{0}}};
  xor.b64 %sum, %sum, %low{0}; xor.b64 %sum, %sum, %high{0};
)",
                     i);
               }) +
         R"(  setp.lt.u64 %more, %next, %bytes; @%more bra TURN;
  sub.u64 %passes, %passes, 1; setp.ne.u64 %more, %passes, 0; @%more bra PASS;
  setp.eq.and.u64 %more, %sum, 0x5555555555555555, %reads; @%more st.global.u64 [%from], %sum;
  ret;
}
)";
}

// The sum is never negative, but the compiler cannot know that.
std::string multiply_add_ptx(std::string_view type) {
  std::string round =
      lines(kChains, [&](int i) { return str("  fma.rn.{1} %chain{0}, %chain{0}, %scale, %scale;\n", i, type); });
  return str(R"(.visible .entry multiply_add_{0}(.param .u64 out, .param .u64 passes) {{
  .reg .pred %more;
  .reg .u32 %thread;
  .reg .u64 %out, %passes;
  .reg .{0} %scale, %chain<{1}>;
  ld.param.u64 %out, [out]; ld.param.u64 %passes, [passes];
  mov.u32 %thread, %tid.x; cvt.rn.{0}.u32 %scale, %thread; mul.{0} %scale, %scale, 0.0005;
{2}PASS:
{3}  sub.u64 %passes, %passes, 1; setp.ne.u64 %more, %passes, 0; @%more bra PASS;
{4}  setp.lt.{0} %more, %scale, 0.0; @%more st.global.{0} [%out], %scale;
  ret;
}}
)",
             type, kChains,
             lines(kChains, [&](int i) { return str("  add.{1} %chain{0}, %scale, {0}.0;\n", i, type); }),
             lines(kRoundsPerPass, [&](int) { return round; }),
             lines(kChains, [&](int i) { return str("  add.{1} %scale, %scale, %chain{0};\n", i, type); }));
}

// More threads would leave too few registers to have several products in flight.
constexpr int kCoreThreads = 512;
constexpr int kCoreTotals = 32;
// In a pass, each of a thread's totals gains so many products.
constexpr int kCoreDepth = 256;

std::string core_totals(int first, int count) {
  return lines(count, [&](int i) { return str("{}%total{}", i == 0 ? "" : ", ", first + i); });
}

std::string warpgroup_pass() {
  std::string product =
      str("  wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {{{}}}, {{%z, %z, %z, %z}}, %slice, 1, 1, 1, 0;\n",
          core_totals(0, kCoreTotals));
  return "  wgmma.fence.sync.aligned;\n" + lines(kCoreDepth / 16, [&](int) { return product; }) +
         "  wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;\n";
}

std::string warp_pass(int depth) {
  return lines(kCoreDepth / depth * kCoreTotals / 4, [&](int i) {
    return str("  mma.sync.aligned.m16n8k{0}.row.col.f32.f16.f16.f32 {{{1}}}, {2}, {{{1}}};\n", depth,
               core_totals(4 * i % kCoreTotals, 4), depth == 16 ? "{%z, %z, %z, %z}, {%z, %z}" : "{%z, %z}, {%z}");
  });
}

class CudaProbe final : public DeviceProbe {
 public:
  CudaProbe(Gpu& gpu, CudaFacts facts)
      : gpu_(gpu),
        facts_(std::move(facts)),
        module_(gpu.load({.ptx = pause_ptx() + sweep_ptx() + multiply_add_ptx("f32") + multiply_add_ptx("f64")})),
        sweep_(module_->find("sweep")),
        stream_(gpu.create_stream()) {}

  std::string name() const override { return facts_.name; }
  int multiprocessors() const override { return facts_.multiprocessors; }
  int64_t cache_bytes() const override { return facts_.cache_bytes; }

  void evict_caches() override {
    // Reading leaves no dirty lines, which the next kernel would have to write back.
    int64_t bytes = 4 * cache_bytes();
    launch(sweep_, std::array<int64_t, 4>{address(bytes), 0, bytes, 1});
    stream_->wait();
  }

  double launch_us() override {
    GpuKernel pause = module_->find("pause");
    return shortest_us(4 * kTrials,
                       [&] { return stream_->time([&] { stream_->launch(pause, 1, 1, std::array<int64_t, 1>{0}); }); });
  }

  double bytes_per_us(int64_t bytes) override {
    // Less data would leave threads idle, and is in the same cache.
    int64_t row = int64_t{facts_.multiprocessors} * kThreads * kAccessBytes;
    bytes = std::max(bytes, std::min(kAccessesInFlight * row, cache_bytes() / 4)) / 512 * 512;
    int64_t passes = std::max<int64_t>(kBytesPerTrial / bytes, 1);
    int64_t start = address(bytes);
    double best = 0;
    for (std::array<int64_t, 4> arguments : {std::array<int64_t, 4>{0, start, bytes, passes},
                                             {start, 0, bytes, passes},
                                             {start, start + bytes / 2, bytes / 2, passes}}) {
      best = std::max(best, static_cast<double>(bytes * passes) / time_us(sweep_, arguments));
    }
    return best;
  }

  double flops_per_us(DType dtype) override {
    constexpr int64_t kPasses = 256;
    if (dtype == DType::Float16) {
      std::unique_ptr<GpuModule> module = gpu_.load({.ptx = tensor_core_ptx(facts_.sm)});
      int64_t flops = 2 * kPasses * kCoreDepth * kCoreTotals * kCoreThreads * facts_.multiprocessors;
      return static_cast<double>(flops) / time_us(module->find("multiply_halves"),
                                                  std::array{address(kAccessBytes), kPasses, int64_t{0}}, kCoreThreads);
    }
    GpuKernel kernel = module_->find(dtype == DType::Float64 ? "multiply_add_f64" : "multiply_add_f32");
    int64_t flops = 2 * kPasses * kRoundsPerPass * kChains * kThreads * facts_.multiprocessors;
    return static_cast<double>(flops) / time_us(kernel, std::array{address(kAccessBytes), kPasses});
  }

  double link_bytes_per_us(DeviceKind to) override {
    std::shared_ptr<void> host = facts_.allocate_pinned(kLinkBytes);
    address(kLinkBytes);
    auto copy = [&] {
      if (to == DeviceKind::Cuda) return stream_->upload(memory_.get(), host.get(), kLinkBytes);
      stream_->download(host.get(), memory_.get(), kLinkBytes);
    };
    return kLinkBytes / shortest_us(kTrials, [&] { return stream_->time(copy); });
  }

 private:
  // Of at least `bytes`. They are not from the pool, which would keep them afterwards.
  int64_t address(int64_t bytes) {
    if (bytes > reserved_bytes_) {
      void* memory = gpu_.reserve(bytes);
      if (memory == nullptr) fail("out of GPU memory: measuring the GPU needs {} bytes", bytes);
      memory_.reset(memory, [&gpu = gpu_, bytes](void* start) { gpu.give_back(start, bytes); });
      reserved_bytes_ = bytes;
    }
    return reinterpret_cast<int64_t>(memory_.get());
  }

  void launch(GpuKernel kernel, std::span<const int64_t> arguments, int threads = kThreads) {
    stream_->launch(kernel, facts_.multiprocessors, threads, arguments);
  }

  double time_us(GpuKernel kernel, std::span<const int64_t> arguments, int threads = kThreads) {
    return shortest_us(kTrials, [&] { return stream_->time([&] { launch(kernel, arguments, threads); }); });
  }

  Gpu& gpu_;
  CudaFacts facts_;
  std::unique_ptr<GpuModule> module_;
  GpuKernel sweep_;
  std::shared_ptr<void> memory_;
  int64_t reserved_bytes_ = 0;
  std::unique_ptr<GpuStream> stream_;
};

}  // namespace

std::unique_ptr<DeviceProbe> probe_cuda(Gpu& gpu, CudaFacts facts) {
  return std::make_unique<CudaProbe>(gpu, std::move(facts));
}

// %slice describes 8 KiB of zeros in shared memory, as lines of 128 bytes.
std::string tensor_core_ptx(int sm) {
  return str(R"(.version {0}
.address_size 64
.visible .entry multiply_halves(.param .u64 out, .param .u64 passes, .param .u64 zero) .maxntid {1} {{
  .shared .align 1024 .v2 .b64 zeros[{1}];
  .reg .pred %more;
  .reg .b32 %z;
  .reg .u32 %thread;
  .reg .u64 %out, %passes, %zero, %slice, %at;
  .reg .f32 %total<{2}>;
  ld.param.u64 %out, [out]; ld.param.u64 %passes, [passes]; ld.param.u64 %zero, [zero]; cvt.u32.u64 %z, %zero;
  mov.u32 %thread, %tid.x; mov.u64 %slice, zeros; mad.wide.u32 %at, %thread, 16, %slice;
  st.shared.v2.u64 [%at], {{%zero, %zero}}; bar.sync 0;
  and.b64 %slice, %slice, 0x3ffff; shr.u64 %slice, %slice, 4; or.b64 %slice, %slice, 0x4000004000010000;
{3}PASS:
{4}  sub.u64 %passes, %passes, 1; setp.ne.u64 %more, %passes, 0; @%more bra PASS;
{5}  setp.lt.f32 %more, %total0, 0.0; @%more st.global.f32 [%out], %total0;
  ret;
}}
)",
             sm == 90   ? "8.0\n.target sm_90a"
             : sm >= 80 ? "7.0\n.target sm_80"
                        : "7.0\n.target sm_75",
             kCoreThreads, kCoreTotals,
             lines(kCoreTotals, [](int i) { return str("  mov.f32 %total{0}, {0}.0;\n", i); }),
             sm == 90 ? warpgroup_pass() : warp_pass(sm >= 80 ? 16 : 8),
             lines(kCoreTotals, [](int i) { return str("  add.f32 %total0, %total0, %total{};\n", i); }));
}

std::string pause_ptx() {
  return R"(.version 7.0
.target sm_75
.address_size 64
.visible .entry pause(.param .u64 cycles) {
  .reg .pred %more;
  .reg .u64 %end, %now;
  ld.param.u64 %end, [cycles]; mov.u64 %now, %clock64; add.u64 %end, %end, %now;
WAIT:
  mov.u64 %now, %clock64; setp.lt.u64 %more, %now, %end; @%more bra WAIT;
  ret;
}
)";
}

}  // namespace weft::vm
