// Products of tensors. Each is a contraction: operands whose axes have labels, summed over the labels not kept.
#include <algorithm>

#include "ir/print_loops.h"
#include "kernels/ops/families.h"
#include "kernels/ops/indices.h"
#include "kernels/ops/operands.h"

namespace weft::ops {

using namespace ir;

namespace {

/// A letter, or a negative number for an axis that is broadcast: -1 is the last of those.
using Label = int;
using Labels = std::vector<Label>;

struct Operand {
  Buffer tensor;
  Labels labels;
};

Labels batch_labels(size_t count) {
  Labels labels;
  for (auto label = -static_cast<Label>(count); label < 0; ++label) labels.push_back(label);
  return labels;
}

// The product of `operands` as `dtype`, summed over every label but `kept`. Halves give float32.
Buffer contract(OpCall& op, const std::vector<Operand>& operands, const Labels& kept, DType dtype) {
  std::map<Label, Expr> extents;
  Labels summed;
  for (const auto& [tensor, labels] : operands) {
    for (size_t axis = 0; axis < labels.size(); ++axis) {
      const Expr& own = tensor->shape[axis];
      Expr& extent = extents.try_emplace(labels[axis], 1).first->second;
      auto types = join_each(operands, [](const Operand& each) { return type_text(each.tensor); }, " and ");
      if (!own.is(1)) extent = extent.is(1) ? own : op.same_extent(extent, own, "the matching extents of " + types);
      if (!has(kept, labels[axis])) add_once(summed, labels[axis]);
    }
  }
  auto shape_of = [&](const Labels& labels) {
    Exprs shape;
    for (Label label : labels) shape.push_back(extents.at(label));
    return shape;
  };
  Labels all = kept;
  append(all, summed);
  auto term = [&](const Exprs& at, const Exprs& over) {
    Exprs point = joined(at, over);
    Expr value;
    for (const auto& [tensor, labels] : operands) {
      Exprs indices;
      for (Label label : labels) indices.push_back(point[std::ranges::find(all, label) - all.begin()]);
      Expr factor = cast(accumulator_type(dtype), broadcast_load(tensor, indices));
      value = value ? value * factor : factor;
    }
    return value;
  };
  if (summed.empty()) return op.compute(shape_of(kept), [&](const Exprs& at) { return term(at, {}); });
  return op.reduce(Op::Add, shape_of(kept), shape_of(summed), term);
}

// As NumPy's matmul: a vector is a row on the left and a column on the right, and further axes are broadcast.
Buffer matrix_product(OpCall& op, Buffer a, Buffer b) {
  if (a->shape.empty() || b->shape.empty())
    fail("expected operands of rank 1 or more, found {} and {}", type_text(a), type_text(b));
  bool typed = op.has("out_dtype") && !op.text("out_dtype").empty() && op.text("out_dtype") != "void";
  DType dtype = typed ? op.dtype("out_dtype") : common_dtype({a, b});
  if (is_half(dtype)) {
    a = op.convert(a, dtype);
    b = op.convert(b, dtype);
  }
  op.same_extent(a->shape.back(), b->shape[b->shape.size() - std::min<size_t>(b->shape.size(), 2)],
                 str("the inner extents of {} and {}", type_text(a), type_text(b)));
  auto labelled = [](const Buffer& tensor, const Labels& matrix) {
    if (tensor->shape.size() == 1) return Operand{tensor, {'k'}};
    Operand operand{tensor, batch_labels(tensor->shape.size() - 2)};
    append(operand.labels, matrix);
    return operand;
  };
  Labels kept = batch_labels(std::max<size_t>({a->shape.size(), b->shape.size(), 2}) - 2);
  if (a->shape.size() > 1) kept.push_back('i');
  if (b->shape.size() > 1) kept.push_back('j');
  return op.convert(contract(op, {labelled(a, {'i', 'k'}), labelled(b, {'k', 'j'})}, kept, dtype), dtype);
}

Results linear(OpCall& op) {
  Buffer weight = op.tensor("weight");
  Buffer transposed = op.compute({weight->shape.rbegin(), weight->shape.rend()},
                                 [&](const Exprs& at) { return load(weight, {at.rbegin(), at.rend()}); });
  Buffer result = matrix_product(op, op.tensor("data"), transposed);
  if (!op.has("bias")) return result;
  Buffer bias = op.tensor("bias");
  common_dtype({result, bias});
  return op.compute(op.broadcast_shape({result, bias}),
                    [&](const Exprs& at) { return broadcast_load(result, at) + broadcast_load(bias, at); });
}

Results outer(OpCall& op) {
  Buffer a = op.tensor("x1");
  Buffer b = op.tensor("x2");
  expect_rank(a, 1, "x1");
  expect_rank(b, 1, "x2");
  return op.convert(contract(op, {{a, {'i'}}, {b, {'j'}}}, {'i', 'j'}, common_dtype({a, b})), a->dtype);
}

constexpr std::string_view kEllipsis = "...";

// The labels of one term of the subscripts, in which an ellipsis stands for `batch_rank` axes.
Labels parse_term(const std::string& term, size_t batch_rank) {
  Labels labels;
  size_t ellipsis = term.find(kEllipsis);
  for (size_t i = 0; i < term.size(); ++i) {
    if (i == ellipsis) {
      append(labels, batch_labels(batch_rank));
      i += kEllipsis.size() - 1;
    } else if (is_letter(term[i])) {
      labels.push_back(term[i]);
    } else {
      fail("expected letters and at most one \"...\" in each subscript, found {}", quote(term));
    }
  }
  return labels;
}

// Without "->", the result has the broadcast axes and then the letters used once, in alphabetical order.
Labels result_labels(const std::optional<std::string>& term, const Labels& used) {
  size_t batch_rank = used.empty() ? 0 : -std::min(std::ranges::min(used), 0);
  Labels labels = term ? parse_term(*term, batch_rank) : batch_labels(batch_rank);
  if (!term) {
    std::ranges::copy_if(used, std::back_inserter(labels),
                         [&](Label label) { return label > 0 && std::ranges::count(used, label) == 1; });
    std::ranges::sort(labels);
  }
  for (Label label : labels) {
    if (!has(used, label) || std::ranges::count(labels, label) > 1)
      fail("expected each subscript of the result once, and in some operand; found '{}'", static_cast<char>(label));
  }
  return labels;
}

Results einsum(OpCall& op) {
  std::vector<Buffer> tensors = op.tensors("operands");
  DType dtype = common_dtype(tensors);
  std::string subscripts = op.text("subscripts");
  std::erase(subscripts, ' ');
  size_t arrow = subscripts.find("->");
  std::vector<std::string> terms(1);
  for (char letter : subscripts.substr(0, arrow)) {
    if (letter == ',') {
      terms.emplace_back();
    } else {
      terms.back() += letter;
    }
  }
  if (terms.size() != tensors.size())
    fail("expected subscripts for {}, found {}", counted(tensors.size(), "operand"), terms.size());

  std::vector<Operand> operands;
  Labels used;
  for (const Buffer& tensor : tensors) {
    const std::string& term = terms[operands.size()];
    size_t rank = tensor->shape.size();
    Labels labels = parse_term(term, rank - std::min(rank, parse_term(term, 0).size()));
    if (labels.size() != rank) fail("the subscripts {} do not fit {}", quote(term), type_text(tensor));
    append(used, labels);
    operands.push_back({tensor, std::move(labels)});
  }
  Labels kept =
      result_labels(arrow != std::string::npos ? std::optional(subscripts.substr(arrow + 2)) : std::nullopt, used);

  // Two at a time, so that a chain of matrices costs the sum of its products.
  while (operands.size() > 2) {
    Labels needed = kept;
    for (size_t later = 2; later < operands.size(); ++later) append(needed, operands[later].labels);
    Labels passed_on;
    for (Label label : needed) {
      if (has(operands[0].labels, label) || has(operands[1].labels, label)) add_once(passed_on, label);
    }
    operands[1] = {contract(op, {operands[0], operands[1]}, passed_on, dtype), passed_on};
    operands.erase(operands.begin());
  }
  return op.convert(contract(op, operands, kept, dtype), dtype);
}

}  // namespace

void define_linear_algebra(const Family& family) {
  family.add("matmul", "x1, x2, out_dtype=None",
             [](OpCall& op) { return matrix_product(op, op.tensor("x1"), op.tensor("x2")); });
  family.add("linear", "data, weight, bias=None, out_dtype=None", linear);
  family.add("outer", "x1, x2", outer);
  family.add("einsum", "operands, subscripts", einsum);
}

}  // namespace weft::ops
