#include "frontend/tvmscript/runtime_sorts.h"

#include "frontend/tvmscript/buffer_views.h"
#include "kernels/ops/indices.h"
#include "kernels/ops/merge_sort.h"

namespace weft::tvmscript {

using namespace ir;

namespace {

constexpr std::string_view kSort = "tvm.contrib.sort.sort";
constexpr std::string_view kArgsort = "tvm.contrib.sort.argsort";
constexpr std::string_view kTopK = "tvm.contrib.sort.topk";

Expr new_cell(const std::string& name, Body& body) {
  Buffer cell = make_buffer(name, DType::Int64, {}, ir::Scope::Local);
  body.emplace_back(Allocate{cell});
  return load(cell, {});
}

// Fills `order` with its positions by rising key, merging runs that double in length. It is stable.
Body merge_sort(const Buffer& order, const std::function<Expr(const Expr& position)>& key) {
  const Expr& length = order->shape[0];
  Buffer merged = make_buffer(*order);
  Body body = {Allocate{merged}};
  Expr width = new_cell("width", body);
  Expr left = new_cell("left", body);
  Expr right = new_cell("right", body);
  Axis fill = make_axis("i", length);
  Axis place = make_axis("i", length);
  Axis copy = make_axis("i", length);

  Expr start = place.var - floor_mod(place.var, width * 2);
  Expr in_order = key(load(order, {left})) <= key(load(order, {right}));
  Expr takes_left = if_then_else(right < minimum(start + width * 2, length),
                                 if_then_else(left < start + width, in_order, boolean(false)), boolean(true));
  auto take = [&](const Expr& next) {
    return Body{Store{load(merged, {place.var}), load(order, {next})}, Store{next, next + 1}};
  };
  Body step = {If{eq(place.var, start), {Store{left, start}, Store{right, start + width}}, {}},
               If{takes_left, take(left), take(right)}};
  Body pass = {For{place, std::move(step)}, For{copy, {Store{load(order, {copy.var}), load(merged, {copy.var})}}},
               Store{width, width * 2}};
  append(body, {For{fill, {Store{load(order, {fill.var}), fill.var}}}, Store{width, 1},
                While{width < length, std::move(pass)}});
  return body;
}

}  // namespace

bool is_runtime_sort(std::string_view name) { return name == kSort || name == kArgsort || name == kTopK; }

// (name, data, results..., axis, ascending), where top-k has k before the axis, and which results it gives after it.
Body runtime_sort(const Arguments& call) {
  const std::vector<Value>& given = call.positional;
  std::string name = expect<std::string>(call.required(0, "func"), "a function's name");
  if (!is_runtime_sort(name)) fail("a kernel cannot call the host's function {}", quote(name));
  size_t options = name == kTopK ? 4 : 2;
  if (given.size() < options + 3) fail("{} needs its data, its results and {} more arguments", name, options);
  std::string wanted = name == kSort      ? "values"
                       : name == kArgsort ? "indices"
                                          : expect<std::string>(given[given.size() - 2], "what top-k returns");
  std::span<const Value> results = std::span(given).subspan(2, given.size() - options - 2);
  if (results.size() != (wanted == "both" ? 2 : 1))
    fail("{} cannot give {} in {}", name, quote(wanted), counted(results.size(), "array"));
  const KernelBuffer& data = expect<KernelBuffer>(given[1], "an array");
  int64_t rank = std::ssize(data.shape);
  int64_t axis = to_integer(given[given.size() - options + (name == kTopK ? 1 : 0)]);
  if (axis < -rank || axis >= rank) fail("axis {} is out of range for rank {}", axis, rank);
  if (axis < 0) axis += rank;

  Axes rows = ops::make_axes("row", ops::removed(data.shape, axis));
  auto at = [&](const Expr& position) { return ops::inserted(vars_of(rows), axis, position); };
  auto element = [&](const Expr& position) { return load_element(data, at(position), call.location); };
  Buffer order = make_buffer("order", DType::Int64, {data.shape[axis]});
  Body row = {Allocate{order}};
  bool descending = to_integer(given.back()) == 0;
  append(row, merge_sort(order, [&](const Expr& position) { return ops::sort_key(element(position), descending); }));
  for (size_t i = 0; i < results.size(); ++i) {
    const KernelBuffer& result = expect<KernelBuffer>(results[i], "an array");
    if (std::ssize(result.shape) != rank || result.lanes * data.lanes != 1)
      fail("{} takes arrays of scalars, all of one rank", name);
    Axis place = make_axis("i", minimum(result.shape[axis], data.shape[axis]));
    Expr position = load(order, {place.var});
    Expr value = cast(result.dtype, wanted == "indices" || i == 1 ? position : element(position));
    row.emplace_back(For{place, store_element(result, at(place.var), value, call.location)});
  }
  return nest_loops(rows, std::move(row));
}

}  // namespace weft::tvmscript
