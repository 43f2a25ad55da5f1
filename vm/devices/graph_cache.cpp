#include "vm/devices/graph_cache.h"

#include <algorithm>

#include "vm/base/text.h"

namespace weft::vm {
namespace {

// The host's costs beside an H100. Only their ratios matter. A graph of even one node is launched faster than its
// kernel, and patching a node is cheaper than launching it, so a graph that exists is always used.
constexpr double kDirectLaunchUs = 4.1;
constexpr double kGraphLaunchUs = 1.6;
constexpr double kPatchArgumentsUs = 0.4;
constexpr double kPatchGridUs = 1.8;
constexpr double kBuildUs = 50;
constexpr double kBuildNodeUs = 11;

// Patches this cheap, as for the few nodes that touch inputs and results, are not worth another graph's memory.
constexpr double kNegligiblePatchUs = 2;
constexpr size_t kMostDebts = 512;
// A size that is mistaken for an address, or the reverse, costs only patches.
constexpr int64_t kLowestAddress = int64_t{1} << 32;

uint64_t mix(uint64_t hash, uint64_t word) { return (std::rotl(hash, 29) ^ word) * 0x9e3779b97f4a7c15; }

double patch_us(const LaunchRun& from, const LaunchRun& to) {
  double us = 0;
  for (size_t i = 0; i < to.size(); ++i) {
    if (!from.launch_equals(i, to)) us += from[i].blocks == to[i].blocks ? kPatchArgumentsUs : kPatchGridUs;
  }
  return us;
}

std::string name_of(const LaunchRun& run) {
  if (run.size() == 1) return run.name(0);
  return str("graph of {} kernels: {} to {}", run.size(), run.name(0), run.name(run.size() - 1));
}

}  // namespace

void LaunchRun::append(const GpuLaunch& launch, const char* name) {
  auto first_word = static_cast<uint32_t>(words_.size());
  words_.push_back(launch.blocks);
  // Not `insert`: a call to memmove costs more than these few words.
  uint64_t sizes = launch.blocks;
  for (int64_t argument : launch.arguments) {
    words_.push_back(argument);
    if (argument < kLowestAddress) sizes = std::rotl(sizes, 11) + argument;
  }
  nodes_.push_back(
      {launch.kernel, name, launch.threads, first_word, static_cast<uint32_t>(1 + launch.arguments.size())});
  kernels_hash_ = mix(kernels_hash_, reinterpret_cast<uintptr_t>(launch.kernel));
  shape_hash_ = mix(shape_hash_, kernels_hash_ + sizes);
}

void LaunchRun::clear() {
  nodes_.clear();
  words_.clear();
  kernels_hash_ = shape_hash_ = 0;
}

GpuLaunch LaunchRun::operator[](size_t index) const {
  const Node& node = nodes_[index];
  std::span words = std::span(words_).subspan(node.first_word, node.word_count);
  return {node.kernel, words[0], node.threads, words.subspan(1)};
}

uint64_t LaunchRun::hash() const {
  uint64_t hash = kernels_hash_;
  for (int64_t word : words_) hash = mix(hash, word);
  return hash;
}

bool LaunchRun::has_kernels_of(const LaunchRun& other) const {
  return kernels_hash_ == other.kernels_hash_ &&
         std::ranges::equal(nodes_, other.nodes_, [](const Node& a, const Node& b) {
           return a.kernel == b.kernel && a.threads == b.threads && a.word_count == b.word_count;
         });
}

bool LaunchRun::launch_equals(size_t index, const LaunchRun& other) const {
  const Node& node = nodes_[index];
  int64_t differences = 0;
  for (uint32_t i = node.first_word; i < node.first_word + node.word_count; ++i)
    differences |= words_[i] ^ other.words_[i];
  return differences == 0;
}

const GraphCache::Entry* GraphCache::find(const LaunchRun& run, bool at_any_cost) {
  ++now_;
  Entry* entry = choose(run, at_any_cost);
  if (entry != nullptr) entry->last_used = now_;
  return entry;
}

GraphCache::Entry* GraphCache::choose(const LaunchRun& run, bool at_any_cost) {
  std::array<Entry*, kMostVariants> variants{};
  size_t count = 0;
  Entry* spare = nullptr;
  Entry* oldest = nullptr;
  for (Entry& entry : entries_) {
    if (entry.run.kernels_hash() != run.kernels_hash()) continue;
    if (spare == nullptr || entry.last_lent > spare->last_lent) spare = &entry;
    if (oldest == nullptr || entry.last_used < oldest->last_used) oldest = &entry;
    if (entry.run.shape_hash() != run.shape_hash() || !entry.run.has_kernels_of(run)) continue;
    if (entry.run.equals(run)) return &entry;
    if (count < kMostVariants) variants.at(count++) = &entry;
  }
  if (count > 0) return choose_variant(run, {variants.data(), count});
  if (spare != nullptr && spare->run.has_kernels_of(run) && oldest->run.has_kernels_of(run))
    return choose_for_new_shape(run, *spare, *oldest);
  if (at_any_cost) {
    make_room(std::min(run.size(), kMostNodes), now_);
    return build(run);
  }
  double lost_us = kDirectLaunchUs * static_cast<double>(run.size()) - kGraphLaunchUs;
  std::optional<int64_t> since = add_debt(run.kernels_hash(), lost_us, run);
  return since && make_room(run.size(), *since) ? build(run) : nullptr;
}

GraphCache::Entry* GraphCache::choose_variant(const LaunchRun& run, std::span<Entry* const> variants) {
  Entry* closest = nullptr;
  double least_us = 0;
  for (Entry* variant : variants) {
    double us = patch_us(variant->run, run);
    if (closest == nullptr || us < least_us) std::tie(closest, least_us) = std::pair(variant, us);
  }
  std::optional<int64_t> since = least_us > kNegligiblePatchUs ? add_debt(run.hash(), least_us, run) : std::nullopt;
  if (!since) return patch(*closest, run);
  // This very run keeps coming back, and so gets a graph to itself: one that has fallen out of use, or a new one.
  Entry* oldest = *std::ranges::min_element(variants, {}, &Entry::last_used);
  if (oldest->last_used < *since) return patch(*oldest, run);
  return variants.size() < kMostVariants && make_room(run.size(), *since) ? build(run) : patch(*closest, run);
}

// Shapes that have no graph share one, and leave the others as they are.
GraphCache::Entry* GraphCache::choose_for_new_shape(const LaunchRun& run, Entry& spare, Entry& oldest) {
  const double us = patch_us(spare.run, run);
  if (std::optional<int64_t> since = us > kNegligiblePatchUs ? add_debt(run.shape_hash(), us, run) : std::nullopt) {
    if (oldest.last_used < *since) return patch(oldest, run);
    if (has_room_for_a_shape(run.size())) return build(run);
  }
  spare.last_lent = now_;
  return patch(spare, run);
}

// Some room stays for other kernels, which would lose much more for want of a graph.
bool GraphCache::has_room_for_a_shape(size_t nodes) const {
  for (const Entry& entry : entries_) nodes += entry.run.size();
  return entries_.size() < kMostGraphs / 4 * 3 && nodes <= kMostNodes / 4 * 3;
}

// A graph is built once going without it has cost as much as building it. A run that seldom repeats thus pays nothing,
// and none pays over twice what it had to. When the debt falls due, this clears it and returns when it began.
std::optional<int64_t> GraphCache::add_debt(uint64_t hash, double lost_us, const LaunchRun& run) {
  debts_.resize(kMostDebts);
  auto debt = std::ranges::find(debts_, hash, &Debt::hash);
  if (debt == debts_.end()) {
    debt = std::ranges::min_element(debts_, {}, &Debt::last_seen);
    *debt = {.hash = hash, .since = now_};
  }
  if (debt->lost_us >= kBuildUs + kBuildNodeUs * static_cast<double>(run.size())) return std::exchange(*debt, {}).since;
  debt->lost_us += lost_us;
  debt->last_seen = now_;
  return std::nullopt;
}

// Graphs that were used while the newcomer waited stay. Otherwise a cycle of more runs than fit would evict each graph
// before its next use. On failure the entries are as they were.
bool GraphCache::make_room(size_t nodes, int64_t idle_since) {
  auto fits_beside = [&](int64_t used_since) {
    size_t graphs = 1;
    size_t all_nodes = nodes;
    for (const Entry& entry : entries_) {
      if (entry.last_used < used_since) continue;
      ++graphs;
      all_nodes += entry.run.size();
    }
    return graphs <= kMostGraphs && all_nodes <= kMostNodes;
  };
  if (!fits_beside(idle_since)) return false;
  while (!fits_beside(0)) entries_.erase(std::ranges::min_element(entries_, {}, &Entry::last_used));
  return true;
}

GraphCache::Entry* GraphCache::build(const LaunchRun& run) {
  std::vector<GpuLaunch> launches;
  launches.reserve(run.size());
  for (size_t i = 0; i < run.size(); ++i) launches.push_back(run[i]);
  std::unique_ptr<GpuGraph> graph = stream_.build_graph(launches);
  if (!graph) return nullptr;
  ++counts_.graphs_built;
  entries_.push_back({std::move(graph), run, name_of(run)});
  return &entries_.back();
}

GraphCache::Entry* GraphCache::patch(Entry& entry, const LaunchRun& run) {
  for (size_t i = 0; i < run.size(); ++i) {
    if (entry.run.launch_equals(i, run)) continue;
    if (!entry.graph->patch(i, run[i])) {
      entries_.erase(entries_.begin() + (&entry - entries_.data()));
      return nullptr;
    }
    ++counts_.patched_launches;
  }
  entry.run = run;
  return &entry;
}

}  // namespace weft::vm
