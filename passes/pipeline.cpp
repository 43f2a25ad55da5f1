#include "passes/pipeline.h"

#include <algorithm>

#include "passes/emit_bytecode.h"
#include "passes/passes.h"

namespace weft::passes {
namespace {

struct Pass {
  std::string_view name;
  void (*run)(ir::Module&, const PipelineOptions&);
  bool optional = true;
};

template <void (*kPass)(ir::Module&)>
void always(ir::Module& module, const PipelineOptions& /*options*/) {
  kPass(module);
}

void lower_precision(ir::Module& module, const PipelineOptions& options) {
  if (options.mixes_precision) mix_precision(module, options.half, options.kept_in_float32);
}

void store_as_half(ir::Module& module, const PipelineOptions& options) {
  if (options.half) narrow_tensors(module, *options.half);
}

void rearrange_tensors(ir::Module& module, const PipelineOptions& options) {
  if (options.layout_level > 0) choose_layouts(module);
}

void rearrange_weights(ir::Module& module, const PipelineOptions& options) {
  if (options.layout_level > 0) pack_weights(module, vector_bytes_at(options.layout_level));
}

constexpr std::array kPasses = {
    Pass{"precision", lower_precision, false},
    Pass{"legalize", always<legalize>, false},
    Pass{kLastPassOfMeaning, always<widen_halves>, false},
    Pass{"raise", always<raise_stages>},
    // Proofs start from simple indices.
    Pass{"simplify", always<simplify_kernels>},
    Pass{"share", always<share_stages>},
    Pass{"prune", always<prune>},
    // Before inlining, which would lose the bounds of the tensors that it removes.
    Pass{"guard", always<guard_accesses>, false},
    Pass{"fold", always<fold_constants>},
    Pass{"unmerge", always<split_merged_axes>},
    Pass{"inline", always<inline_stages>},
    Pass{"starts", always<start_nests>},
    Pass{"share", always<share_stages>},
    Pass{"prune", always<prune>},
    Pass{"narrow", store_as_half},
    Pass{"layout", rearrange_tensors},
    Pass{"pack", rearrange_weights},
    // Products of one tensor have each asked for a copy of it.
    Pass{"share", always<share_stages>},
    Pass{"absorb", always<absorb_readers>},
    Pass{"prune", always<prune>},
    Pass{"scatters", always<join_scatters>},
    Pass{"views", always<make_views>},
    // After sharing and views, which would undo its copies.
    Pass{"updates", always<prepare_updates>, false},
    Pass{"fuse", always<fuse_stages>},
};

void check_name(const std::string& name, bool only_optional) {
  std::vector<std::string> names;
  if (!only_optional) names.emplace_back("read");
  for (const Pass& pass : kPasses) {
    if (pass.optional || !only_optional) ir::add_once(names, std::string(pass.name));
  }
  if (!ir::has(names, name)) fail("expected one of the passes {}; found {}", join(names), quote(name));
}

}  // namespace

void optimise(ir::Module& module, const PipelineOptions& options, Progress& progress) {
  if (!options.last_pass.empty()) check_name(options.last_pass, false);
  for (const std::string& name : options.disabled) check_name(name, true);
  if (options.last_pass == "read") return;
  bool started = !options.has_meaning;
  progress.begin("optimising", kPasses.size());
  for (const Pass& pass : kPasses) {
    bool wanted = !pass.optional || (!options.only_required && !ir::has(options.disabled, std::string(pass.name)));
    if (started && wanted) pass.run(module, options);
    progress.advance();
    started |= pass.name == kLastPassOfMeaning;
    if (pass.name == options.last_pass) return;
  }
}

Assembly assemble(ir::Module module, const Targets& targets, Progress& progress, Assembly lower_levels) {
  Placed placed = place(module, targets, progress);
  for (auto& [first_node, region] : placed.regions) plan_memory(region);
  emit_bytecode(module, placed, lower_levels);
  return lower_levels;
}

}  // namespace weft::passes
