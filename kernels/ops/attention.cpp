// Scaled dot-product attention on tensors of (batch, position, head, feature). Several heads of the query may share
// one of the key and value.
#include <cmath>

#include "ir/print_loops.h"
#include "ir/simplify.h"
#include "kernels/ops/activations.h"
#include "kernels/ops/families.h"
#include "kernels/ops/nn_support.h"
#include "kernels/ops/scalar_functions.h"

namespace weft::ops {

using namespace ir;

namespace {

enum AttentionAxis : uint8_t { kBatch, kPosition, kHead, kFeature, kRank };

/// The score at (batch, head, query, key), given the scaled product there.
using Scoring = std::function<Expr(const Exprs& at, const Expr& product)>;

Buffer operand(const OpCall& op, std::string_view name) {
  Buffer tensor = float_tensor(op, name);
  if (tensor->shape.size() != kRank)
    fail("expected (batch, position, head, feature) for {}, found {}", name, type_text(tensor));
  return tensor;
}

// Whether the mask lets a query see a key, both counted from the start of their sequence.
Expr is_visible(const OpCall& op, const Expr& query, const Expr& queries, const Expr& key, const Expr& keys) {
  if (!op.has("causal_mask")) {
    if (op.has("window_size")) fail("window_size needs a causal_mask");
    return boolean(true);
  }
  bool from_end = one_of(op, "causal_mask", {"TopLeft", "BottomRight"}) == "BottomRight";
  Expr causal = key <= query + (from_end ? maximum(keys - queries, queries - keys) : 0);
  if (!op.has("window_size")) return causal;
  int64_t window = op.integer("window_size");
  if (window < 1) fail("expected at least 1 for window_size, found {}", window);
  return causal & (query + (from_end ? maximum(keys - queries, 0) : 0) - key < window);
}

Expr masked(const Expr& visible, const Expr& score) { return select(visible, score, real(score->dtype, -HUGE_VAL)); }

Buffer attend(OpCall& op, const Buffer& query, const Buffer& key, const Buffer& value, const Scoring& scoring) {
  auto shared = [&](AttentionAxis axis, const Buffer& a, const Buffer& b, std::string_view what) {
    return op.same_extent(a->shape[axis], b->shape[axis], what);
  };
  Expr batch = shared(kBatch, query, key, "the batch sizes of query and key");
  shared(kBatch, query, value, "the batch sizes of query and value");
  Expr features = shared(kFeature, query, key, "the head sizes of query and key");
  Expr keys = shared(kPosition, key, value, "the lengths of key and value");
  Expr key_heads = shared(kHead, key, value, "the numbers of heads of key and value");
  const Expr& heads = query->shape[kHead];
  Expr sharers = provably_equal(heads, key_heads) ? 1 : simplify(floor_div(heads, maximum(key_heads, 1)));
  op.require(eq(sharers * key_heads, heads), "cannot share {0} heads of key among {1} of query", key_heads, heads);

  DType dtype = accumulator_type(query->dtype);
  auto load_shared = [&](const Buffer& tensor, Exprs at) {
    at[kHead] = floor_div(at[kHead], maximum(sharers, 1));
    return cast(dtype, load(tensor, at));
  };
  Buffer products = op.reduce(
      Op::Add, {batch, heads, query->shape[kPosition], keys}, {features}, [&](const Exprs& at, const Exprs& over) {
        return load_wide(query, {at[0], at[2], at[1], over[0]}) * load_shared(key, {at[0], at[3], at[1], over[0]});
      });
  Expr scale = op.has("scale") ? op.scalar("scale", dtype) : rsqrt(cast(dtype, features));
  Buffer scores = op.compute(products->shape, [&](const Exprs& at) { return scoring(at, load(products, at) * scale); });
  Buffer weights = softmax(op, scores, 3);
  Exprs shape = {batch, query->shape[kPosition], heads, value->shape[kFeature]};
  Buffer mixed = op.reduce(Op::Add, shape, {keys}, [&](const Exprs& at, const Exprs& over) {
    return load(weights, {at[kBatch], at[kHead], at[kPosition], over[0]}) *
           load_shared(value, {at[kBatch], over[0], at[kHead], at[kFeature]});
  });
  return op.convert(mixed, query->dtype);
}

Results attention(OpCall& op) {
  Buffer query = operand(op, "query");
  Buffer key = operand(op, "key");
  const Expr& queries = query->shape[kPosition];
  const Expr& keys = key->shape[kPosition];
  Buffer bias = op.has("bias") ? op.tensor("bias") : nullptr;
  if (bias) {
    Exprs scores = {query->shape[kBatch], query->shape[kHead], queries, keys};
    if (bias->shape.size() > scores.size()) fail("expected a bias of rank 4 at most, found {}", type_text(bias));
    Exprs expected = part_of(scores, scores.size() - bias->shape.size());
    for (size_t axis = 0; axis < expected.size(); ++axis) {
      if (bias->shape[axis].is(1)) expected[axis] = 1;
    }
    shaped_tensor(op, "bias", expected);
  }
  return attend(op, query, key, operand(op, "value"), [&](const Exprs& at, const Expr& product) {
    return masked(is_visible(op, at[2], queries, at[3], keys),
                  bias ? product + cast(product->dtype, broadcast_load(bias, at)) : product);
  });
}

Buffer sequence_starts(const OpCall& op, std::string_view name) {
  Buffer starts = index_argument(op, name);
  expect_rank(starts, 1, name);
  return starts;
}

// Sequences lie end to end in one batch, and a query sees only the keys of its own.
Results attention_var_len(OpCall& op) {
  Buffer query = operand(op, "queries");
  Buffer query_starts = sequence_starts(op, "seqstart_q");
  // TVM prints seqstart_k before max_seqlen_q, but its Python function takes them the other way round.
  std::string_view name = op.has("seqstart_k") ? "seqstart_k" : "seqstart_q";
  if (op.has("seqstart_k") && element_count(op.tensor("seqstart_k")).is(1)) name = "max_seqlen_q";
  Buffer key_starts = sequence_starts(op, name);
  Expr bounds =
      op.same_extent(query_starts->shape[0], key_starts->shape[0], "the lengths of seqstart_q and seqstart_k");
  op.require(2 <= bounds, "expected a start and an end in seqstart_q, found a length of {0}", bounds);

  auto start = [](const Buffer& starts, const Expr& sequence) { return cast(DType::Int64, load(starts, {sequence})); };
  Buffer owners =
      op.reduce(Op::Add, {query->shape[kPosition]}, {maximum(bounds - 1, 0)}, [&](const Exprs& at, const Exprs& over) {
        return cast(DType::Int64, start(query_starts, over[0] + 1) <= at[0]);
      });
  return attend(op, query, operand(op, "keys"), operand(op, "values"), [&](const Exprs& at, const Expr& product) {
    Expr sequence = load(owners, {at[2]});
    auto length = [&](const Buffer& starts) { return start(starts, sequence + 1) - start(starts, sequence); };
    Expr key = at[3] - start(key_starts, sequence);
    Expr visible = is_visible(op, at[2] - start(query_starts, sequence), length(query_starts), key, length(key_starts));
    return masked(is_within(key, length(key_starts)) & visible, product);
  });
}

}  // namespace

void define_attention(const Family& family) {
  const std::string options = "scale=None, causal_mask=None, window_size=None";
  for (const char* name : {"nn.attention", "nn.attention_bias"})
    family.add(name, "query, key, value, bias=None, " + options, attention);
  family.add("nn.attention_var_len",
             "queries, keys, values, seqstart_q, max_seqlen_q, seqstart_k=None, max_seqlen_k=None, " + options,
             attention_var_len);
}

}  // namespace weft::ops
