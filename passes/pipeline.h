// The road from a graph as read to bytecode and scheduled kernels.
#pragma once

#include "passes/assembler.h"
#include "passes/progress.h"
#include "passes/schedule/schedule.h"

namespace weft::passes {

struct PipelineOptions {
  /// Stop after the first pass of this name. "read" runs none, and an empty name all.
  std::string last_pass;
  /// Names of optional passes to leave out.
  std::vector<std::string> disabled;
  /// The module has been through kLastPassOfMeaning already.
  bool has_meaning = false;
  bool only_required = false;
  /// The CPU level for whose vectors tensors and weights are rearranged, or 0 to leave them as they are.
  int layout_level = 0;
  /// As for `mix_precision`.
  bool mixes_precision = false;
  std::optional<DType> half;
  std::vector<std::string> kept_in_float32;
};

/// After this pass a module has its final meaning, and nothing has been optimised.
constexpr std::string_view kLastPassOfMeaning = "widen_halves";

/// Runs the passes over the graph. Throws if `options` name no such pass.
void optimise(ir::Module& module, const PipelineOptions& options, Progress& progress = Progress::none());

/// Schedules and places an optimised module, plans its memory, and emits its bytecode after any that is there for
/// lower CPU levels.
Assembly assemble(ir::Module module, const Targets& targets, Progress& progress = Progress::none(),
                  Assembly lower_levels = {});

}  // namespace weft::passes
