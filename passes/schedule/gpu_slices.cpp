#include "passes/schedule/gpu_slices.h"

#include <algorithm>

#include "ir/halves.h"
#include "ir/speculation.h"
#include "passes/schedule/gpu_tiles.h"

namespace weft::passes {

using namespace ir;

namespace {

// A thread has two columns in each half of 16. It trades with its neighbour to have four together.
Body gather_columns(const Buffer& totals, const Expr& first_total, const Expr& thread, const Buffer& together,
                    const Expr& first) {
  Expr is_odd = eq(floor_mod(thread, 2), 1);
  Body out;
  for (int i = 0; i < 2; ++i) {
    // Named, or the compiler chooses between addresses, and the totals leave their registers.
    Expr early = data_var("early", DType::Float32);
    Expr late = data_var("late", DType::Float32);
    Expr traded = data_var("traded", DType::Float32);
    append(out, {Let{early, element(totals, first_total + i)}, Let{late, element(totals, first_total + 4 + i)},
                 Let{traded, exchange(select(is_odd, early, late), 1)},
                 Store{element(together, first + i), select(is_odd, traded, early)},
                 Store{element(together, first + 2 + i), select(is_odd, late, traded)}});
  }
  return out;
}

const Expr& factor_on(const Contraction& product, Side side) {
  return side == Side::Left ? product.left : product.right;
}
const Axes& axes_on(const Contraction& product, Side side) {
  return side == Side::Left ? product.rows : product.columns;
}

}  // namespace

CoreSlice slice_for(const Contraction& product, Side side, DType dtype, int64_t length) {
  return {dtype, length, is_read_along_depth(product, factor_on(product, side), axes_on(product, side))};
}

ValueAt window(const Contraction& product, Side side, DType dtype, const Expr& first, const Expr& slice) {
  Expr factor = is_half(dtype) ? as_exact_half(factor_on(product, side)) : factor_on(product, side);
  return [=, &product](const Expr& index, const Expr& depth) {
    return padded_factor(product, factor, axes_on(product, side), first + index, slice * slice_depth(dtype) + depth);
  };
}

For fill_slice(const CoreSlice& slice, const Expr& first, const Axis& threads, const ValueAt& value) {
  return unrolled("share", slice.elements() / slice.lanes() / *threads.extent.as_int(), [&](const Expr& share) {
    Expr place = first[0] + (share * threads.extent + slice.place_of(threads.var)) * slice.lanes();
    const std::pair<Expr, Expr> start = slice.start_of(share * threads.extent + threads.var);
    return Body{in_lanes(slice.lanes(), [&](const Expr& lane) {
      ExprNode target = *element(first->buffer, place + lane).get();
      target.access.streaming = true;
      return Body{Store{Expr(std::move(target)), slice.along_depth ? value(start.first, start.second + lane)
                                                                   : value(start.first + lane, start.second)}};
    })};
  });
}

Buffer add_totals(Body& out, const SlicePair& slices) {
  Buffer totals = add_array(out, "totals", DType::Float32, slices.totals_in_thread());
  out.emplace_back(clear_totals(totals, slices));
  return totals;
}

For clear_totals(const Buffer& totals, const SlicePair& slices) {
  return unrolled("i", slices.totals_in_thread(),
                  [&](const Expr& i) { return Body{Store{element(totals, i), real(DType::Float32, 0)}}; });
}

Expr row_in_slab(const Expr& thread, const Expr& lower) {
  return floor_div(thread, kWarp) * 16 + lower * 8 + floor_div(floor_mod(thread, kWarp), 4);
}

Exprs loads_for_each_result(const Contraction& product) {
  const FreeNames names = free_names(product.epilogue);
  Exprs loads;
  visit(product.epilogue, [&](const Expr& node) {
    if (!node.is(Op::Load) || node->buffer->scope != Scope::Global || has(names.written, node->buffer)) return;
    const Expr& position = node[0];
    bool is_known_ahead = !position->loads && !position->checks && !may_divide_by_zero(position);
    visit(position, [&](const Expr& part) {
      is_known_ahead &= !part.is(Op::Var) || (part != product.sum && has(names.vars, part));
    });
    if (is_known_ahead && runs_along(node, product.columns) &&
        std::ranges::any_of(product.rows, [&](const Axis& axis) { return uses(position, axis.var); }))
      add_once(loads, node);
  });
  return loads;
}

Body prefetch_for_epilogue(const Contraction& product, const SlicePair& slices, const Axis& threads,
                           const Expr& first_row, const Expr& first_column) {
  constexpr int64_t kLineBytes = 128;
  Body out;
  for (const Expr& access : loads_for_each_result(product)) {
    const int64_t step = kLineBytes / bytes_of(access->dtype);
    const int64_t in_row = divide_up(slices.right.length, step);
    out.emplace_back(
        unrolled("share", divide_up(slices.left.length * in_row, *threads.extent.as_int()), [&](const Expr& share) {
          Expr line = share * threads.extent + threads.var;
          Expr row = first_row + floor_div(line, in_row);
          Expr column = first_column + floor_mod(line, in_row) * step;
          ExprMap<Expr> point = point_at(product.rows, row);
          point.merge(point_at(product.columns, column));
          Expr position = substitute(access[0], point);
          Expr is_wanted =
              (line < slices.left.length * in_row) & (0 <= position) & (position < element_count(access->buffer));
          return Body{If{is_wanted, {Evaluate{prefetch(access->buffer, position)}}, {}}};
        }));
  }
  return out;
}

For write_totals(const Contraction& product, const SlicePair& slices, const Buffer& totals, const Expr& thread,
                 const Expr& first_row, const Expr& first_column) {
  const int64_t sixteens = slices.right.length / 16;
  return unrolled("row", 2 * (slices.left.length / kSlabRows), [&](const Expr& own_row) {
    Expr slab = floor_div(own_row, 2);
    Expr lower = floor_mod(own_row, 2);
    Body out;
    Buffer sums = add_array(out, "together", DType::Float32, 4 * sixteens);
    out.emplace_back(unrolled("j", sixteens, [&](const Expr& j) {
      return gather_columns(totals, (slab * sixteens + j) * 8 + lower * 2, thread, sums, j * 4);
    }));
    Expr row = first_row + slab * kSlabRows + row_in_slab(thread, lower);
    For stores = unrolled("j", sixteens, [&](const Expr& j) {
      Expr column = first_column + j * 16 + floor_mod(thread, 2) * 8 + floor_div(floor_mod(thread, 4), 2) * 4;
      return Body{in_lanes(
          4, [&](const Expr& lane) { return write_result(product, row, column + lane, element(sums, j * 4 + lane)); })};
    });
    // One test for the whole row lets all its loads be in flight together.
    out.emplace_back(If{is_below(row, count_points(product.rows)), {std::move(stores)}, {}});
    return out;
  });
}

}  // namespace weft::passes
