// Decides which runs of launches become graphs, and keeps a bounded number of them for one stream.
#pragma once

#include <optional>

#include "vm/devices/gpu.h"
#include "weft/profile.h"

namespace weft::vm {

/// Launches in order, with copies of their arguments. Clearing it keeps its memory.
class LaunchRun {
 public:
  void append(const GpuLaunch& launch, const char* name);
  void clear();

  size_t size() const { return nodes_.size(); }
  GpuLaunch operator[](size_t index) const;
  const char* name(size_t index) const { return nodes_[index].name; }
  /// Equal for runs of the same kernels, whatever their grids and arguments.
  uint64_t kernels_hash() const { return kernels_hash_; }
  /// Equal if they also have the same grids and sizes, whatever their addresses.
  uint64_t shape_hash() const { return shape_hash_; }
  uint64_t hash() const;

  bool has_kernels_of(const LaunchRun& other) const;
  /// The next two need the same kernels in both.
  bool equals(const LaunchRun& other) const { return words_ == other.words_; }
  bool launch_equals(size_t index, const LaunchRun& other) const;

 private:
  struct Node {
    GpuKernel kernel;
    const char* name;
    int threads;
    uint32_t first_word;
    uint32_t word_count;
  };

  std::vector<Node> nodes_;
  /// For each launch, its blocks and then its arguments.
  std::vector<int64_t> words_;
  uint64_t kernels_hash_ = 0;
  uint64_t shape_hash_ = 0;
};

class GraphCache {
 public:
  static constexpr size_t kMostGraphs = 256;
  /// Each takes about 2.3 kB of the GPU's memory.
  static constexpr size_t kMostNodes = 16384;
  /// Graphs of the same kernels and shape, for a caller who alternates between sets of buffers.
  static constexpr size_t kMostVariants = 8;

  struct Entry {
    std::unique_ptr<GpuGraph> graph;
    /// What the graph launches as it stands.
    LaunchRun run;
    std::string name;
    int64_t last_used = 0;
    /// When it was last patched for a shape that had no graph.
    int64_t last_lent = 0;
  };

  GraphCache(GpuStream& stream, GraphCounts& counts) : stream_(stream), counts_(counts) {}

  /// A graph that launches `run`, valid until the next call, or null if the run is better launched directly.
  /// With `at_any_cost` it is null only if the device refuses.
  const Entry* find(const LaunchRun& run, bool at_any_cost = false);

 private:
  /// The time lost so far for want of a graph.
  struct Debt {
    uint64_t hash = 0;
    double lost_us = 0;
    int64_t since = 0;
    int64_t last_seen = 0;
  };

  Entry* choose(const LaunchRun& run, bool at_any_cost);
  Entry* choose_variant(const LaunchRun& run, std::span<Entry* const> variants);
  Entry* choose_for_new_shape(const LaunchRun& run, Entry& spare, Entry& oldest);
  bool has_room_for_a_shape(size_t nodes) const;
  std::optional<int64_t> add_debt(uint64_t hash, double lost_us, const LaunchRun& run);
  bool make_room(size_t nodes, int64_t idle_since);
  Entry* build(const LaunchRun& run);
  Entry* patch(Entry& entry, const LaunchRun& run);

  GpuStream& stream_;
  GraphCounts& counts_;
  std::vector<Entry> entries_;
  std::vector<Debt> debts_;
  /// Counts the runs looked up.
  int64_t now_ = 0;
};

}  // namespace weft::vm
