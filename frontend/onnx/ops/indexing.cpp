// Gathers, scatters and searches.
#include "frontend/onnx/ops/families.h"
#include "kernels/ops/loop_nests.h"
#include "kernels/ops/scalar_functions.h"

namespace weft::onnx {

using namespace ir;

namespace {

// ONNX's mean is over all that meet at an element, where Relax's halves at each update.
Buffer scatter_inputs(Site& site, const std::string& name, Keywords keywords) {
  Builder& graph = site.graph;
  std::string reduction = site.choice("reduction", "none add mul max min mean");
  keywords.emplace_back("reduction", reduction == "none" ? "update" : reduction == "mean" ? "add" : reduction);
  auto scatter = [&](const Buffer& data, const Buffer& updates) {
    return graph.call(name, {data, site.input(1), updates}, keywords);
  };
  if (reduction != "mean") return scatter(site.input(0), site.input(2));
  DType dtype = site.input(0)->dtype;
  DType wide = is_float(dtype) ? DType::Float64 : dtype == DType::UInt64 ? dtype : DType::Int64;
  auto ones = [&](size_t index) { return graph.call("ones_like", {site.input(index), std::string(dtype_name(wide))}); };
  Buffer sums = scatter(graph.convert(site.input(0), wide), graph.convert(site.input(2), wide));
  return graph.map({sums, scatter(ones(0), ones(2))}, [&](const Exprs& in) {
    return cast(dtype, is_float(dtype) ? in[0] / in[1] : floor_div(in[0], in[1]));
  });
}

Outputs update_cache(Site& site) {
  Buffer cache = site.input(0);
  Buffer update = site.input(1, cache->shape.size());
  Buffer firsts = site.has_input(2) ? site.input(2, 1) : nullptr;
  int64_t axis = site.axis(cache->shape.size(), -2);
  bool wraps = site.choice("mode", "linear circular") == "circular";
  return site.graph.define([&](ops::OpCall& op) {
    ops::common_dtype({cache, update});
    ops::same_shape(op, removed(cache->shape, axis), removed(update->shape, axis), "the cache and the update");
    Axes axes = ops::make_axes("i", update->shape);
    Exprs at = vars_of(axes);
    Expr place = at[axis] + (firsts ? cast(DType::Int64, load(firsts, {at[0]})) : 0);
    return ops::updated(op, cache, axes, [&](const Buffer& copy) {
      return Store{load(copy, replaced(at, axis, wraps ? floor_mod(place, cache->shape[axis]) : place)),
                   load(update, at)};
    });
  });
}

Argument axis_if_any(Site& site) { return site.has("axis") ? Argument(site.integer("axis")) : Argument(); }

Outputs keep_where(Site& site) {
  Builder& graph = site.graph;
  Buffer found = graph.call("nonzero", {site.input(1, 1)});
  return graph.call("take", {site.input(0), graph.reshape(found, {found->shape[1]}), axis_if_any(site)});
}

Outputs find_best(Site& site) {
  Builder& graph = site.graph;
  Buffer x = site.input(0);
  int64_t axis = site.axis(x->shape.size(), -1);
  Expr count = site.has("k") ? graph.as_size(site.integer("k")) : site.size_input(1);
  graph.require(count <= x->shape[axis], "cannot take the top {0} of {1}", count, x->shape[axis]);
  // Relax takes 0 to mean all.
  Buffers best = graph.call_all("topk", {x, count.as_int().value_or(0), axis},
                                {{"largest", site.flag("largest", true)}, {"dtype", std::string("int64")}});
  for (Buffer& part : best)
    part = graph.compute(replaced(x->shape, axis, count), [&](const Exprs& at) { return load(part, at); });
  return best;
}

Outputs find_distinct(Site& site) {
  Argument axis = axis_if_any(site);
  return site.graph.call_all("unique", {site.input(0), site.flag("sorted", true), true, true, true, axis});
}

// How often each n-gram of the pool occurs in each row, with up to `max_skip_count` items between its neighbours.
Outputs count_ngrams(Site& site) {
  Builder& graph = site.graph;
  Buffer x = site.input(0);
  if (x->shape.empty() || x->shape.size() > 2) fail("expected a vector or a matrix, found {}", type_text(x));
  std::vector<int64_t> pool = site.integers("pool_int64s");
  std::vector<int64_t> starts = site.integers("ngram_counts");
  starts.push_back(std::ssize(pool));
  auto vector_of = [&](const Exprs& items) { return graph.tensor_of(DType::Int64, {std::ssize(items)}, items); };
  Buffer items = vector_of({pool.begin(), pool.end()});
  Exprs rows = removed(x->shape, x->shape.size() - 1);
  Buffers counts;
  for (int64_t length = 1; length < std::ssize(starts); ++length) {
    bool is_counted = length >= site.integer("min_gram_length") && length <= site.integer("max_gram_length");
    Expr gaps = length > 1 ? graph.as_size(site.integer("max_skip_count")) + 1 : 1;
    Expr grams = graph.as_size(floor_div(Expr(starts[length]) - starts[length - 1], length));
    auto matches = [&](const Exprs& at, const Exprs& over) {
      Expr same = boolean(is_counted);
      for (int64_t i = 0; i < length && is_counted; ++i) {
        Expr item = load(x, replaced(at, rows.size(), over[1] + (over[0] + 1) * i));
        same = same & eq(cast(DType::Int64, item), load(items, {starts[length - 1] + at.back() * length + i}));
      }
      return cast(DType::Float32,
                  if_then_else(over[1] + (over[0] + 1) * (length - 1) < x->shape.back(), same, boolean(false)));
    };
    counts.push_back(graph.reduce(Op::Add, joined(rows, {grams}), {gaps, x->shape.back()}, matches));
  }
  Buffer found = graph.call("concat", {list(counts), -1});
  std::vector<int64_t> places = site.integers("ngram_indexes");
  if (places.empty()) fail("expected at least one n-gram");
  Exprs weights(places.size(), real(DType::Float32, 1));
  std::string mode = site.choice("mode", "TF IDF TFIDF");
  for (size_t i = 0; mode != "TF" && site.has("weights") && i < site.attribute("weights").reals.size(); ++i)
    weights[std::min(i, weights.size() - 1)] = real(DType::Float32, site.attribute("weights").reals[i]);
  Buffer weighted = graph.map({found, graph.tensor_of(DType::Float32, {std::ssize(weights)}, weights)},
                              [&](const Exprs& in) { return (mode == "IDF" ? minimum(in[0], 1) : in[0]) * in[1]; });
  Exprs shape = joined(rows, {graph.as_size(Expr(std::ranges::max(places)) + 1)});
  Buffer targets = graph.call("broadcast_to", {vector_of({places.begin(), places.end()}), list(weighted->shape)});
  return graph.call("scatter_elements", {graph.call("zeros", {list(shape), std::string("float32")}), targets, weighted,
                                         -1, std::string("add")});
}

}  // namespace

void add_indexing(Translations& table) {
  auto add_gather = [&](const std::string& name, const std::string& op, const std::string& attribute) {
    table.add(name, 2, attribute, [=](Site& site) {
      return site.graph.call(op, {site.input(0), site.input(1), site.integer(attribute, 0)});
    });
  };
  add_gather("Gather", "take", "axis");
  add_gather("GatherElements", "gather_elements", "axis");
  add_gather("GatherND", "gather_nd", "batch_dims");
  for (const char* name : {"Scatter", "ScatterElements"}) {
    table.add(name, 3, "axis reduction",
              [](Site& site) { return scatter_inputs(site, "scatter_elements", {{"axis", site.integer("axis", 0)}}); });
  }
  table.add("ScatterND", 3, "reduction", [](Site& site) { return scatter_inputs(site, "scatter_nd", {}); });
  table.add("TensorScatter", 3, "axis mode", update_cache);
  table.add("Compress", 2, "axis", keep_where);
  table.add("NonZero", 1, "", [](Site& site) { return site.graph.call("nonzero", {site.input(0)}); });
  table.add("TopK", 2, "axis k largest sorted", find_best);
  table.add("Unique", 1, "axis sorted", find_distinct);
  table.add("TfIdfVectorizer", 1,
            "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s weights",
            count_ngrams);
}

}  // namespace weft::onnx
