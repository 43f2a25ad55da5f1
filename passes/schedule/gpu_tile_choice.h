// Picks among the kernels for a product by their predicted times: one for fixed sizes, and a few for symbolic ones.
#pragma once

#include "passes/schedule/gpu_tiles.h"

namespace weft::passes {

/// The last of `kernels` must be the one that makes the most blocks.
Offers offer_best_tiles(const Contraction& product, const std::vector<TiledKernel>& kernels, const ir::Expr& suits,
                        const Problem& problem);

}  // namespace weft::passes
