// Operators that order elements, or find them.
#include "ir/simplify.h"
#include "kernels/ops/compaction.h"
#include "kernels/ops/families.h"
#include "kernels/ops/indices.h"
#include "kernels/ops/loop_nests.h"
#include "kernels/ops/merge_sort.h"
#include "kernels/ops/operands.h"
#include "kernels/ops/scan.h"

namespace weft::ops {

using namespace ir;

namespace {

// An element of a tensor that holds positions on an axis of `extent`, and was made here.
Expr position_at(const Buffer& positions, const Exprs& at, const Expr& extent) {
  return clamped(load(positions, at), extent);
}

// The first elements of a tensor in sorted order along the argument axis: `most` of them, or all if that is not
// positive.
class Ranking {
 public:
  Ranking(OpCall& op, Buffer x, bool descending, int64_t most = 0)
      : op_(op), x_(std::move(x)), axis_(op.axis("axis", x_->shape.size())) {
    const Expr& length = x_->shape[axis_];
    shape_ = replaced(x_->shape, axis_, most > 0 ? simplify(minimum(most, length)) : length);
    Buffer keys = op.compute(axis_last(x_->shape), [&](const Exprs& at) {
      return sort_key(load(x_, inserted(removed(at, at.size() - 1), axis_, at.back())), descending);
    });
    order_ = sorted_positions(op, keys, shape_[axis_]);
  }

  Buffer values() const {
    return op_.compute(shape_, [&](const Exprs& at) {
      return load(x_, replaced(at, axis_, position_at(order_, axis_last(at), x_->shape[axis_])));
    });
  }

  Buffer indices() const {
    DType dtype = op_.dtype("dtype", x_->dtype);
    return op_.compute(shape_, [&](const Exprs& at) { return cast(dtype, load(order_, axis_last(at))); });
  }

 private:
  Exprs axis_last(const Exprs& list) const { return joined(removed(list, axis_), {list[axis_]}); }

  OpCall& op_;
  Buffer x_;
  size_t axis_;
  Exprs shape_;
  Buffer order_;
};

Results topk(OpCall& op) {
  Ranking best(op, op.tensor("data"), op.flag("largest"), op.integer("k"));
  std::string wanted = one_of(op, "ret_type", {"both", "values", "indices"});
  if (wanted == "values") return best.values();
  if (wanted == "indices") return best.indices();
  return std::vector{best.values(), best.indices()};
}

// For each point of `shape`, at how many of `length` positions `holds` is true. Those must come before the others.
Buffer binary_search(OpCall& op, const Exprs& shape, const Expr& length,
                     const std::function<Expr(const Exprs& at, const Expr& position)>& holds) {
  auto halve = [&](const Exprs& at, const Exprs& step, const Exprs& found) {
    Expr undecided = binary(Op::Shr, length, step[0]);
    Expr half = binary(Op::Shr, undecided, 1);
    // There is no step without a position, but the guard pass cannot see that.
    Expr passes = if_then_else(0 < length, holds(at, clamped(found[0] + half, length)), boolean(false));
    return Exprs{select(passes, found[0] + undecided - half, found[0])};
  };
  return op.fold(shape, {bit_width(op, length)}, {0}, halve)[0];
}

Results bucketize(OpCall& op) {
  Buffer x = op.tensor("input_tensor");
  Buffer boundaries = op.tensor("boundaries");
  expect_rank(boundaries, 1, "boundaries");
  DType dtype = x->dtype == boundaries->dtype                       ? x->dtype
                : is_float(x->dtype) || is_float(boundaries->dtype) ? DType::Float64
                                                                    : DType::Int64;
  Buffer buckets = binary_search(op, x->shape, boundaries->shape[0], [&](const Exprs& at, const Expr& position) {
    Expr value = cast(dtype, load(x, at));
    Expr boundary = cast(dtype, load(boundaries, {position}));
    // Negated, so that NaN goes to the last bucket.
    return op.flag("right") ? ~(value < boundary) : ~(value <= boundary);
  });
  return op.convert(buckets, op.flag("out_int32") ? DType::Int32 : DType::Int64);
}

Results multinomial_from_uniform(OpCall& op) {
  Buffer probabilities = float_tensor(op, "prob");
  Buffer samples = op.tensor("uniform_sample");
  Buffer rows = index_argument(op, "sample_indices");
  expect_rank(probabilities, 2, "prob");
  expect_rank(samples, 2, "uniform_sample");
  op.same_extent(samples->shape[1], 1, "the columns of uniform_sample and 1");
  Exprs shape = same_shape(op, samples->shape, rows->shape, "uniform_sample and sample_indices");
  const Expr& choices = probabilities->shape[1];
  op.require(0 < choices, "expected at least one probability in a row");
  Buffer totals = scan(op, op.convert(probabilities, accumulator_type(probabilities->dtype)), 1, Op::Add);
  Buffer passed = binary_search(op, shape, choices, [&](const Exprs& at, const Expr& position) {
    return load(totals, {cast(DType::Int64, load(rows, at)), position}) <= cast(totals->dtype, load(samples, at));
  });
  // The last choice takes whatever rounding leaves over.
  return op.compute(shape,
                    [&](const Exprs& at) { return cast(op.dtype("dtype"), minimum(load(passed, at), choices - 1)); });
}

Results nonzero(OpCall& op) {
  Buffer x = op.tensor("x");
  if (x->shape.empty()) x = flattened(op, x);
  Buffer found = compact(op, element_count(x), [&](const Expr& position) {
                   return cast(DType::Bool, load(x, unflatten_index(position, x->shape)));
                 }).positions;
  Exprs divisors;
  for (const Expr& extent : x->shape) divisors.push_back(maximum(extent, 1));
  return op.compute({std::ssize(x->shape), found->shape[0]}, [&](const Exprs& at) {
    Exprs indices = unflatten_index(load(found, {at[1]}), divisors);
    Expr index = indices[0];
    for (int64_t axis = 1; axis < std::ssize(indices); ++axis) index = select(eq(at[0], axis), indices[axis], index);
    return index;
  });
}

Buffer inverse_permutation(OpCall& op, const Buffer& order) {
  Buffer inverse = make_buffer("inverse", DType::Int64, order->shape);
  auto place = [&](const Exprs& at) {
    return Body{Store{load(inverse, {position_at(order, at, order->shape[0])}), at[0]}};
  };
  add_loops(op, parallel_loops(order->shape, place), {inverse});
  return inverse;
}

// Sorting puts equal slices side by side in groups, each led by its first occurrence.
Results unique(OpCall& op) {
  Buffer x = op.has("axis") ? op.tensor("x") : flattened(op, op.tensor("x"));
  size_t axis = op.has("axis") ? op.axis("axis", x->shape.size()) : 0;
  const Expr length = x->shape[axis];
  Exprs slice_shape = removed(x->shape, axis);
  auto key = [&](const Expr& slice, const Exprs& within) { return sort_key(load(x, inserted(within, axis, slice))); };

  Buffer keys = op.compute({length}, [&](const Exprs& at) { return slice_shape.empty() ? key(at[0], {}) : 0; });
  Buffer slice_keys = slice_shape.empty() ? nullptr : op.compute({length, product(slice_shape)}, [&](const Exprs& at) {
    return key(at[0], unflatten_index(at[1], slice_shape));
  });
  Buffer order = sorted_positions(op, keys, length, slice_keys);
  auto ranked = [&](const Expr& rank) { return position_at(order, {clamped(rank, length)}, length); };
  auto differs = [&](const Exprs& at, const Exprs& within) {
    return ne(key(ranked(at[0]), within), key(ranked(at[0] - 1), within));
  };
  Buffer changes = slice_shape.empty() ? op.compute({length}, [&](const Exprs& at) { return differs(at, {}); })
                                       : op.reduce(Op::Max, {length}, slice_shape, differs);
  Compaction groups = compact(op, length, [&](const Expr& rank) { return eq(rank, 0) | load(changes, {rank}); });
  const Expr count = groups.positions->shape[0];
  auto first_of = [&](const Expr& group) { return ranked(load(groups.positions, {group})); };

  // Unsorted results list the groups in order of first occurrence.
  Buffer listing;
  if (!op.flag("sorted"))
    listing = sorted_positions(op, op.compute({count}, [&](const Exprs& at) { return first_of(at[0]); }), count);
  auto listed = [&](const Expr& place) { return listing ? position_at(listing, {place}, count) : place; };

  std::vector<Buffer> results = {op.compute(replaced(x->shape, axis, count), [&](const Exprs& at) {
    return load(x, replaced(at, axis, first_of(listed(at[axis]))));
  })};
  if (op.flag("return_index"))
    results.push_back(op.compute({count}, [&](const Exprs& at) { return first_of(listed(at[0])); }));
  if (op.flag("return_inverse")) {
    Buffer ranks = inverse_permutation(op, order);
    Buffer places = listing ? inverse_permutation(op, listing) : nullptr;
    results.push_back(op.compute({length}, [&](const Exprs& at) {
      Expr group = cast(DType::Int64, load(groups.kept_so_far, {position_at(ranks, at, length)})) - 1;
      return places ? load(places, {group}) : group;
    }));
  }
  if (op.flag("return_counts")) {
    results.push_back(op.compute({count}, [&](const Exprs& at) {
      Expr next = listed(at[0]) + 1;
      return select(next < count, load(groups.positions, {clamped(next, count)}), length) -
             load(groups.positions, {listed(at[0])});
    }));
  }
  return results.size() == 1 ? Results(results[0]) : Results(results);
}

}  // namespace

void define_search(const Family& family) {
  family.add("sort", "x, axis=-1, descending=False",
             [](OpCall& op) { return Ranking(op, op.tensor("x"), op.flag("descending")).values(); });
  family.add("argsort", "data, axis=-1, descending=False, dtype='int32'",
             [](OpCall& op) { return Ranking(op, op.tensor("data"), op.flag("descending")).indices(); });
  family.add("topk", "data, k=1, axis=-1, ret_type='both', largest=True, dtype='int32'", topk);
  family.add("bucketize", "input_tensor, boundaries, out_int32=False, right=False", bucketize);
  family.add("multinomial_from_uniform", "prob, uniform_sample, sample_indices, dtype='int64'",
             multinomial_from_uniform);
  family.add("nonzero", "x", nonzero);
  family.add("unique", "x, sorted=True, return_index=False, return_inverse=False, return_counts=False, axis=None",
             unique);
}

}  // namespace weft::ops
