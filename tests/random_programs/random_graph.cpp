// The frame of a random graph function: its inputs, results, branches and calls of kernels.
#include <algorithm>

#include "tests/random_programs/graph_writer.h"

namespace weft::testing {
namespace {

constexpr int kLargestInput = 7;

std::string tensor_type(const Term& tensor, bool in_signature = false) {
  return str("R.Tensor({}, \"{}\")", shape_text(tensor.shape, in_signature), dtype_name(tensor.dtype));
}

bool broadcasts_to(const Extents& from, const Extents& to) {
  return from.size() <= to.size() &&
         std::equal(from.rbegin(), from.rend(), to.rbegin(),
                    [](const Extent& a, const Extent& b) { return a == b || a.text == "1"; });
}

}  // namespace

GraphWriter::GraphWriter(uint64_t seed) : random_(seed) {
  // A few programs are large enough to be shared among threads and blocks.
  most_points_ = random_.one_in(100) ? 70000 : random_.one_in(8) ? 3000 : 300;
  has_non_finite_ = random_.one_in(6);
  program_.may_fail = random_.one_in(8);
  if (random_.one_in(2)) return;
  for (const char* name : {"n", "m"}) symbols_.push_back({name, {any_size(), any_size()}});
}

RandomProgram GraphWriter::write() {
  values_.push_back(parameter(random_.dtype(), any_shape()));
  for (int64_t left = random_.between(1, 5); left > 0; --left) step();
  Texts results = {values_.back().text};
  for (const Term& value : values_) {
    bool is_unused = body_.find(value.text + ",") == std::string::npos;
    if (value.text != results[0] && random_.one_in(is_unused ? 3 : 8)) results.push_back(value.text);
  }
  Term last = any_value();
  // The size of these depends on the data.
  if (sorts_quickly(last.shape) && random_.one_in(30))
    results.push_back(str("R.{}({})", random_.word("nonzero unique"), last.text));
  program_.exact.assign(results.size(), true);
  if (!last.shape.empty() && has_elements(last.shape) && random_.one_in(6)) {
    results.push_back(rounded_result(last).text);
    program_.exact.push_back(false);
  }
  program_.script =
      str("@I.ir_module\nclass Module:\n{}    @R.function\n    def main({}):\n", kernels_, join(parameters_));
  for (const Extent& symbol : bound_symbols_) program_.script += str("        {} = T.int64()\n", symbol.text);
  program_.script += str("        cls = Module\n{}        return {}\n", body_, python_tuple(results));
  return program_;
}

int64_t GraphWriter::any_size() {
  if (random_.one_in(25)) return 0;
  if (most_points_ > 300 && random_.one_in(2))
    return random_.pick<int64_t>({64, 100, 128, 129, 256, 257, 1024, 1031, most_points_ / 3});
  return random_.pick<int64_t>({1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 16, 17, 24, 32, 33, 67});
}

Extent GraphWriter::any_extent() {
  return !bound_symbols_.empty() && random_.one_in(2) ? random_.pick(bound_symbols_) : Extent::of(any_size());
}

Extents GraphWriter::any_shape() {
  Extents shape;
  for (int64_t tries = random_.one_in(20) ? 0 : random_.between(1, most_points_ > 300 ? 6 : 4); tries > 0; --tries) {
    Extent extent = !symbols_.empty() && random_.one_in(2) ? random_.pick(symbols_) : Extent::of(any_size());
    if (shape.size() < 4 && most_points(shape) * extent.most() <= most_points_) shape.push_back(extent);
  }
  return random_.shuffled(shape);
}

Tensor GraphWriter::any_tensor(DType dtype, const std::vector<int64_t>& shape) {
  Tensor tensor = Tensor::empty(dtype, shape);
  bool has_extremes = is_float(dtype) ? has_non_finite_ : random_.one_in(3);
  for (int64_t i = 0, count = tensor.size(); i < count; ++i) {
    int64_t small = dtype == DType::Bool ? random_.between(0, 1) : random_.between(-kLargestInput, kLargestInput);
    Scalar value = convert({is_unsigned(dtype) ? std::abs(small) : small}, DType::Int64, dtype);
    if (has_extremes && is_float(dtype) && random_.one_in(16 + count / 8))
      value = Scalar::of_float(random_.pick<double>({NAN, HUGE_VAL, -HUGE_VAL}));
    if (has_extremes && is_integer(dtype) && random_.one_in(4))
      value = random_.pick<Scalar>({lowest_value(dtype), highest_value(dtype), wrap_integer(dtype, random_.bits())});
    write_element(dtype, tensor.data(), i, value);
  }
  return tensor;
}

Term GraphWriter::parameter(DType dtype, const Extents& shape) {
  Term tensor{str("x{}", parameters_.size()), dtype, kLargestInput, shape};
  parameters_.push_back(str("{}: {}", tensor.text, tensor_type(tensor, true)));
  for (const Extent& symbol : symbols_) {
    if (std::ranges::count(shape, symbol) > 0 && std::ranges::count(bound_symbols_, symbol) == 0)
      bound_symbols_.push_back(symbol);
  }
  for (int run = 0; run < kRuns; ++run) {
    std::vector<int64_t> sizes;
    for (const Extent& extent : shape) sizes.push_back(extent.values[run]);
    program_.inputs[run].push_back(any_tensor(dtype, sizes));
  }
  return tensor;
}

void GraphWriter::line(const std::string& text) { body_ += std::string(4 * depth_, ' ') + text + "\n"; }

Term GraphWriter::named(Term term) {
  std::string name = str("v{}", names_++);
  line(str("{} = {}", name, term.text));
  term.text = name;
  return term;
}

std::string GraphWriter::scalar(DType dtype, int64_t value) {
  return str("R.const({}, \"{}\")", value, dtype_name(dtype));
}

std::string GraphWriter::nested_list(DType dtype, std::span<const Extent> shape) {
  if (shape.empty())
    return std::to_string(random_.between(is_float(dtype) || is_signed(dtype) ? -3 : 0, dtype == DType::Bool ? 1 : 3));
  Texts items;
  for (int64_t i = 0; i < shape[0].most(); ++i) items.push_back(nested_list(dtype, shape.subspan(1)));
  return "[" + join(items) + "]";
}

Term GraphWriter::source(DType dtype, const Extents& shape) {
  auto is_listable = [](const Extent& extent) { return extent.is_constant() && extent.most() > 0; };
  if (most_points(shape) <= 32 && std::ranges::all_of(shape, is_listable) && random_.one_in(2))
    return named({str("R.const({}, \"{}\")", nested_list(dtype, shape), dtype_name(dtype)), dtype, 3, shape});
  Extents nameable = shape;
  for (Extent& extent : nameable) extent = is_nameable({extent}) ? extent : Extent::of(1);
  Term tensor = parameter(dtype, nameable);
  if (nameable == shape) return tensor;
  return named({str("R.broadcast_to({}, {})", tensor.text, shape_text(shape)), dtype, tensor.bound, shape});
}

Term GraphWriter::any_value() { return random_.one_in(3) ? random_.pick(values_) : values_.back(); }

Term GraphWriter::partner(DType dtype, Extents shape) {
  for (const Term& value : random_.shuffled(values_)) {
    if (broadcasts_to(value.shape, shape) && !random_.one_in(3)) return as(dtype, value);
  }
  if (random_.one_in(3)) shape.erase(shape.begin(), shape.begin() + random_.between(0, std::ssize(shape)));
  for (Extent& extent : shape) extent = random_.one_in(5) ? Extent::of(1) : extent;
  return source(dtype, shape);
}

Term GraphWriter::within(const Term& x, double limit) {
  if (!is_float(x.dtype) || x.bound <= limit) return x;
  int64_t edge = std::min<int64_t>(static_cast<int64_t>(limit), 61);
  return named({str("R.clip({}, {}, {})", x.text, -edge, edge), x.dtype, static_cast<double>(edge), x.shape});
}

Term GraphWriter::as(DType dtype, Term x) {
  if (x.dtype == dtype) return x;
  if (is_float(dtype) && is_integer(x.dtype))
    x = named({str("R.floor_mod({}, {})", x.text, scalar(x.dtype, 11)), x.dtype, 11, x.shape});
  if (x.dtype == DType::Bool) x.bound = 1;
  x = within(x, exact_limit(dtype));
  return named({str("R.astype({}, \"{}\")", x.text, dtype_name(dtype)), dtype, x.bound, x.shape});
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): it has the signature of the operators beside it
Term GraphWriter::kernel_call(Term x) {
  bool in_place = random_.one_in(5);
  std::vector<Term> inputs = {x};
  while (inputs.size() < 3 && random_.one_in(2))
    inputs.push_back(random_.one_in(2) ? random_.pick(values_) : partner(random_.dtype(), x.shape));
  if (in_place && random_.one_in(2)) inputs[0] = binary(x);
  std::string name = str("kernel{}", names_++);
  RandomKernel kernel = random_kernel(random_, {name, inputs, in_place, program_.may_fail, 2 * most_points_});
  kernels_ += kernel.definition + "\n";
  Texts arguments;
  for (const Term& input : inputs) arguments.push_back(input.text);
  for (const std::string& value : kernel.scalars) arguments.push_back(str("R.prim_value({})", value));
  Texts types;
  Texts updated;
  for (const Term& output : kernel.outputs) {
    updated.emplace_back(types.empty() ? "0" : "-1");
    types.push_back(tensor_type(output));
  }
  Term results =
      named({str("R.call_tir{}(cls.{}, {}, {}out_sinfo=[{}])", in_place ? "_inplace" : "", name,
                 python_tuple(arguments), in_place ? str("inplace_indices=[{}], ", join(updated)) : "", join(types))});
  for (size_t i = 0; i < types.size(); ++i) {
    kernel.outputs[i].text = types.size() == 1 ? results.text : str("{}[{}]", results.text, i);
    if (i + 1 < types.size()) values_.push_back(kernel.outputs[i]);
  }
  return kernel.outputs.back();
}

Term GraphWriter::branch(Term x) {
  if (depth_ > 3) return x;
  std::string condition = !bound_symbols_.empty() && random_.one_in(2)
                              ? str("R.prim_value({} % 2 == 0)", random_.pick(bound_symbols_).text)
                              : as(DType::Bool, parameter(random_.one_in(2) ? DType::Bool : DType::Int32, {})).text;
  Term result{str("v{}", names_++), x.dtype, x.bound, x.shape};
  for (const std::string& header : {"if " + condition + ":", std::string("else:")}) {
    line(header);
    ++depth_;
    size_t known = values_.size();
    while (random_.one_in(2)) step();
    Term arm = random_.one_in(4) ? x : binary(x);
    line(str("{} = {}", result.text, arm.text));
    result.bound = std::max(result.bound, arm.bound);
    values_.resize(known);
    --depth_;
  }
  return result;
}

Term GraphWriter::loop(Term x) {
  if (depth_ > 2 || !is_nameable(x.shape)) return x;
  x = within(x, 61);
  std::string name = str("loop{}", names_++);
  Term state{str("v{}", names_++), x.dtype, 61, x.shape};
  line("@R.function");
  line(str("def {0}(turns: R.Tensor((), \"int32\"), {1}: {2}) -> {2}:", name, state.text, tensor_type(x)));
  ++depth_;
  line(str("if turns > {}:", scalar(DType::Int32, 0)));
  ++depth_;
  size_t known = values_.size();
  values_.push_back(state);
  while (random_.one_in(2)) step();
  Term next = within(binary(state), state.bound);
  line(str("last = {}(turns - {}, {})", name, scalar(DType::Int32, 1), next.text));
  values_.resize(known);
  --depth_;
  line("else:");
  line("    last = " + state.text);
  line("return last");
  --depth_;
  std::string turns = str("{} % {}", parameter(DType::Int32, {}).text, scalar(DType::Int32, 4));
  return named({str("{}({}, {})", name, turns, x.text), x.dtype, state.bound, x.shape});
}

void GraphWriter::step() {
  Term x = any_value();
  values_.push_back(random_.one_in(25)   ? branch(x)
                    : random_.one_in(40) ? loop(x)
                    : random_.one_in(4)  ? kernel_call(x)
                                         : random_operator(x));
}

RandomProgram random_program(uint64_t seed) { return GraphWriter(seed).write(); }

}  // namespace weft::testing
