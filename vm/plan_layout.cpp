#include "vm/plan_layout.h"

#include <algorithm>

#include "vm/arena_layout.h"
#include "vm/base/shape.h"

namespace weft::vm {
namespace {

// A smaller result is handed from call to call on the CPU. On the GPU, a result that moves makes a graph patch each
// kernel whose temporaries lie in it, which only kernels of some length hide.
constexpr OnEachDevice<int64_t> kSmallestLoanBytes = {{8 << 10, 64 << 10}};
// Loans must save this share of the arena.
constexpr int64_t kLeastSaving = 32;
// Pools round up by at most this share.
constexpr int64_t kRounding = 16;

// One device's part of a plan.
class DevicePlanner {
 public:
  DevicePlanner(const schema::Plan& plan, const int64_t* scalars, DeviceKind device) : device_(device) {
    for (uint32_t i = 0; i < plan.temporaries()->size(); ++i) {
      const schema::Temporary& temporary = *plan.temporaries()->Get(i);
      if (static_cast<DeviceKind>(temporary.device()) != device) continue;
      temporaries_.push_back(i);
      ranges_.push_back({scalars[temporary.bytes()], temporary.first_step(), temporary.last_step()});
    }
    for (const schema::Allocation* allocation : *plan.allocations()) {
      if (static_cast<DeviceKind>(allocation->device()) != device) continue;
      // An impossible size is reported when the tensor is allocated, with its shape.
      int64_t bytes = scalars[allocation->bytes()];
      if (bytes < 0 || bytes > kMaxTensorBytes) continue;
      tensor_bytes_ = std::min(tensor_bytes_ + bytes, kMaxTensorBytes);
      if (!allocation->is_output() || bytes < kSmallestLoanBytes[device]) continue;
      hosts_.push_back({bytes, allocation->step()});
      host_tensors_.push_back(allocation->tensor());
    }
  }

  void add_to(PlanLayout& layout, int64_t room_bytes) {
    PlanLayout::Needs& needs = layout.needs[device_];
    needs.tensor_bytes = tensor_bytes_;
    if (ranges_.empty()) return;
    ArenaLayout arena = lay_out_arena(ranges_);
    std::optional<size_t> stand_in;
    if (!hosts_.empty()) {
      ArenaLayout hosted = lay_out_arena(ranges_, hosts_);
      if (saves(hosted.total_bytes, arena.total_bytes)) arena = std::move(hosted);
      int64_t bytes = arena.total_bytes + tensor_bytes_;
      if (bytes + bytes / kRounding > room_bytes) stand_in = tighten(arena);
      if (!stand_in) enlarge_host(arena);
    }

    std::vector<std::optional<size_t>> bases(hosts_.size());
    auto lend = [&](size_t host, int64_t bytes) {
      if (!bases[host]) {
        bases[host] = kDeviceKinds.size() + layout.loans.size();
        layout.loans.push_back({host_tensors_[host], device_, bytes});
      }
      return *bases[host];
    };
    for (size_t i = 0; i < temporaries_.size(); ++i) {
      int32_t host = arena.hosts[i];
      size_t base = host != ArenaLayout::kInArena ? lend(host, hosts_[host].bytes)
                    : stand_in                    ? lend(*stand_in, arena.total_bytes)
                                                  : static_cast<size_t>(device_);
      if (base < kDeviceKinds.size()) needs.arena_bytes = arena.total_bytes;
      layout.places[temporaries_[i]] = {base, arena.offsets[i]};
    }
    needs.tensor_bytes = tensor_bytes_;
    needs.is_tight = stand_in.has_value();
    if (stand_in) needs.tensor_bytes += arena.total_bytes - hosts_[*stand_in].bytes;
  }

 private:
  static bool saves(int64_t bytes, int64_t before) { return bytes < before - before / kLeastSaving; }

  size_t largest_host() const { return std::ranges::max_element(hosts_, {}, &Host::bytes) - hosts_.begin(); }

  // An output may get up to twice its size, to hold a larger temporary. The arena must shrink by twice what the output
  // grows, since a caller's loop usually still holds the result of the call before.
  void enlarge_host(ArenaLayout& arena) {
    const size_t largest = largest_host();
    const int64_t own = hosts_[largest].bytes;
    int64_t growth = 0;
    for (const LiveRange& range : ranges_) {
      if (range.bytes <= 2 * own) growth = std::max(growth, arena_bytes_for(range.bytes) - own);
    }
    if (growth == 0) return;
    std::vector<Host> hosts = hosts_;
    hosts[largest].bytes += growth;
    ArenaLayout smaller = lay_out_arena(ranges_, hosts);
    if (smaller.total_bytes + 2 * growth > arena.total_bytes || !saves(smaller.total_bytes + growth, arena.total_bytes))
      return;
    arena = std::move(smaller);
    hosts_ = std::move(hosts);
    tensor_bytes_ += growth;
  }

  // Lays the largest output out among the temporaries, at the start of one block. That comes down to what is live, but
  // the output then holds the whole block for as long as the caller keeps it. Returns which host it is.
  std::optional<size_t> tighten(ArenaLayout& arena) const {
    size_t largest = largest_host();
    std::vector<LiveRange> ranges = ranges_;
    ranges.push_back({hosts_[largest].bytes, hosts_[largest].first_step, UINT32_MAX});
    std::vector<Host> others = hosts_;
    others[largest].bytes = 0;
    ArenaLayout tight = lay_out_arena(ranges, others);
    bool is_first = tight.hosts.back() == ArenaLayout::kInArena && tight.offsets.back() == 0;
    if (!is_first || !saves(tight.total_bytes - hosts_[largest].bytes, arena.total_bytes)) return std::nullopt;
    arena = std::move(tight);
    return largest;
  }

  DeviceKind device_;
  /// Among the plan's, for each of `ranges_`.
  std::vector<uint32_t> temporaries_;
  std::vector<LiveRange> ranges_;
  std::vector<Host> hosts_;
  std::vector<uint32_t> host_tensors_;
  int64_t tensor_bytes_ = 0;
};

}  // namespace

PlanLayout lay_out_plan(const schema::Plan& plan, const int64_t* scalars, OnEachDevice<int64_t> room_bytes) {
  PlanLayout layout;
  layout.places.resize(plan.temporaries()->size());
  for (DeviceKind device : kDeviceKinds) DevicePlanner(plan, scalars, device).add_to(layout, room_bytes[device]);
  return layout;
}

}  // namespace weft::vm
