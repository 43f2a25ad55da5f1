#include "passes/schedule/gpu_block_per_point.h"

#include <algorithm>
#include <bit>

#include "ir/dependence.h"
#include "passes/schedule/flat_loops.h"
#include "passes/schedule/gpu_loops.h"

namespace weft::passes {

using namespace ir;

namespace {

constexpr int64_t kMostThreads = 256;
// What every GPU gives a block without being asked.
constexpr int64_t kSharedBytes = 48 << 10;
constexpr int64_t kSharedAlignment = 16;
constexpr int64_t kLargestLocalBytes = 4096;
// About the threads that a large GPU runs at once.
constexpr int64_t kPointsThatFillTheGpu = 1 << 17;

class BlockBinder {
 public:
  explicit BlockBinder(Facts& facts) : facts_(facts) {}

  std::optional<Body> run(Sweep sweep) {
    Facts::Scope scope(facts_);
    for (Axis& axis : sweep.axes) {
      axis.extent = maximum(axis.extent, 0);
      facts_.enter_loop(axis);
    }
    Expr points = product(extents_of(sweep.axes));
    Body work = share(sweep.body);
    bool has_arrays = shared_bytes_ > kLargestLocalBytes || wants_shared_;
    if (!fits_ || widest_ < kWarp || (!has_arrays && points.as_int().value_or(INT64_MAX) >= kPointsThatFillTheGpu))
      return std::nullopt;
    auto threads = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::min(widest_, kMostThreads))));
    substitute(work, {{thread_.extent, threads}});
    replace_buffers(work, shared_);
    flatten_accesses(work, facts_);
    Axis block = make_axis("block", points);
    Body body = bind_point(sweep.axes, block.var);
    append(body, std::move(work));
    allocations_.emplace_back(For{{thread_.var, threads}, std::move(body), LoopKind::Threads});
    return Body{For{block, std::move(allocations_), LoopKind::Blocks}};
  }

 private:
  bool holds_parallel_loops(const Body& body) {
    return std::ranges::any_of(body, [&](const Stmt& stmt) {
      const auto* loop = stmt.as<For>();
      if (loop != nullptr && !find_parallel_axes(*loop, facts_).axes.empty()) return true;
      Facts::Scope scope(facts_);
      if (loop != nullptr) facts_.enter_loop(loop->axis);
      return std::ranges::any_of(own_bodies(stmt), [&](const Body* inner) { return holds_parallel_loops(*inner); });
    });
  }

  // `body` for one thread alone.
  Body privately(Body body) {
    make_serial(body);
    for_each_stmt(body, [&](Stmt& stmt) {
      if (const auto* made = stmt.as<Allocate>()) fits_ &= fits_local_memory(made->buffer);
    });
    return body;
  }

  Stmt spread(Sweep sweep) {
    for (Axis& axis : sweep.axes) axis.extent = maximum(axis.extent, 0);
    Expr count = product(extents_of(sweep.axes));
    widest_ = std::max(widest_, count.as_int().value_or(kMostThreads));
    Axis turn = make_axis("turn", ceil_div(count, thread_.extent));
    Expr position = turn.var * thread_.extent + thread_.var;
    Facts::Scope scope(facts_);
    for (const Axis& axis : sweep.axes) facts_.enter_loop(axis);
    flatten_accesses(sweep.body, facts_);
    Body body = bind_point(sweep.axes, position);
    append(body, privately(std::move(sweep.body)));
    return For{turn, {If{position < count, instantiate(std::move(body), {}, {}), {}}}};
  }

  void allocate(const Buffer& buffer) {
    std::optional<int64_t> count = element_count(buffer).as_int();
    shared_bytes_ += round_up(count.value_or(kSharedBytes) * bytes_of(buffer->dtype), kSharedAlignment);
    fits_ &= count && shared_bytes_ <= kSharedBytes;
    wants_shared_ |= buffer->scope == Scope::Shared;
    allocations_.emplace_back(
        Allocate{shared_[buffer] = make_buffer(buffer->name, buffer->dtype, buffer->shape, Scope::Shared)});
  }

  Body share(const Body& body) {
    Body out;
    for (Stmt stmt : body) {
      if (const auto* made = stmt.as<Allocate>()) {
        allocate(made->buffer);
        continue;
      }
      auto* loop = stmt.as<For>();
      Sweep sweep = loop != nullptr ? find_parallel_axes(*loop, facts_) : Sweep();
      // Every thread must take the same way to each barrier.
      bool uniform = (loop != nullptr || stmt.as<If>()) && !(*own_exprs(stmt)[0])->loads &&
                     !jumps_out(loop != nullptr ? loop->body : Body{stmt});
      if (!sweep.axes.empty()) {
        out.push_back(spread(std::move(sweep)));
      } else if (uniform && holds_parallel_loops({stmt})) {
        Facts::Scope scope(facts_);
        if (loop != nullptr) facts_.enter_loop(loop->axis);
        for (Body* inner : own_bodies(stmt)) *inner = share(*inner);
        out.push_back(std::move(stmt));
        continue;
      } else {
        out.push_back(stmt.as<Let>() ? stmt : If{eq(thread_.var, 0), privately({stmt}), {}});
      }
      out.emplace_back(Barrier{});
    }
    return out;
  }

  Facts& facts_;
  /// Its extent is a stand-in until the widest loop has been seen.
  Axis thread_ = make_axis("thread", size_var("threads"));
  Body allocations_;
  BufferMap shared_;
  int64_t shared_bytes_ = 0;
  int64_t widest_ = 0;
  bool wants_shared_ = false;
  bool fits_ = true;
};

}  // namespace

bool fits_local_memory(const Buffer& buffer) {
  return element_count(buffer).as_int().value_or(INT64_MAX) <= kLargestLocalBytes / bytes_of(buffer->dtype);
}

std::optional<Body> bind_block_per_point(Sweep sweep, Facts& facts) { return BlockBinder(facts).run(std::move(sweep)); }

}  // namespace weft::passes
