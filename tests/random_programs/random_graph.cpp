// Random graph functions: operators, calls of random kernels, and branches.
#include <algorithm>
#include <functional>
#include <numeric>

#include "tests/random_programs/random_program.h"

namespace weft::testing {
namespace {

using Texts = std::vector<std::string>;

constexpr int kLargestInput = 7;

std::string shape_text(const Extents& shape, bool in_signature = false) {
  Texts sizes;
  for (const Extent& extent : shape)
    sizes.push_back(in_signature && !extent.is_constant() ? "\"" + extent.text + "\"" : extent.text);
  return python_tuple(sizes);
}

std::string tensor_type(const Term& tensor, bool in_signature = false) {
  return str("R.Tensor({}, \"{}\")", shape_text(tensor.shape, in_signature), dtype_name(tensor.dtype));
}

Extent combined(const Extent& a, char op, const Extent& b) {
  Extent result{str("({} {} {})", a.text, op, b.text)};
  for (int run = 0; run < kRuns; ++run)
    result.values[run] = op == '+' ? a.values[run] + b.values[run] : a.values[run] * b.values[run];
  return a.is_constant() && b.is_constant() ? Extent::of(result.values[0]) : result;
}

bool broadcasts_to(const Extents& from, const Extents& to) {
  return from.size() <= to.size() &&
         std::equal(from.rbegin(), from.rend(), to.rbegin(),
                    [](const Extent& a, const Extent& b) { return a == b || a.text == "1"; });
}

class GraphWriter {
 public:
  explicit GraphWriter(uint64_t seed) : random_(seed) {
    // A few programs are large enough to be shared among threads and blocks.
    most_points_ = random_.one_in(60) ? 70000 : random_.one_in(6) ? 3000 : 300;
    has_non_finite_ = random_.one_in(6);
    program_.may_fail = random_.one_in(8);
    if (random_.one_in(2)) return;
    for (const char* name : {"n", "m"}) symbols_.push_back({name, {any_size(), any_size()}});
  }

  RandomProgram write() {
    values_.push_back(parameter(random_.dtype(), any_shape()));
    for (int64_t left = random_.between(1, 7); left > 0; --left) step();
    Texts results = {values_.back().text};
    for (const Term& value : values_) {
      bool is_unused = body_.find(value.text + ",") == std::string::npos;
      if (value.text != results[0] && random_.one_in(is_unused ? 3 : 8)) results.push_back(value.text);
    }
    program_.exact.assign(results.size(), true);
    program_.script =
        str("@I.ir_module\nclass Module:\n{}    @R.function\n    def main({}):\n", kernels_, join(parameters_));
    for (const Extent& symbol : bound_symbols_) program_.script += str("        {} = T.int64()\n", symbol.text);
    program_.script += str("        cls = Module\n{}        return {}\n", body_, python_tuple(results));
    return program_;
  }

 private:
  int64_t any_size() {
    if (random_.one_in(25)) return 0;
    if (most_points_ > 300 && random_.one_in(2))
      return random_.pick<int64_t>({64, 100, 128, 129, 256, 257, 1024, 1031, most_points_ / 3});
    return random_.pick<int64_t>({1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 16, 17, 24, 32, 33, 67});
  }

  Extents any_shape() {
    Extents shape;
    for (int64_t tries = random_.one_in(20) ? 0 : random_.between(1, most_points_ > 300 ? 6 : 4); tries > 0; --tries) {
      Extent extent = !symbols_.empty() && random_.one_in(2) ? random_.pick(symbols_) : Extent::of(any_size());
      if (shape.size() < 4 && most_points(shape) * extent.most() <= most_points_) shape.push_back(extent);
    }
    return random_.shuffled(shape);
  }

  Tensor any_tensor(DType dtype, const std::vector<int64_t>& shape) {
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

  Term parameter(DType dtype, const Extents& shape) {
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

  void line(const std::string& text) { body_ += std::string(4 * depth_, ' ') + text + "\n"; }

  // Gives the value of an expression a name.
  Term named(Term term) {
    std::string name = str("v{}", names_++);
    line(str("{} = {}", name, term.text));
    term.text = name;
    return term;
  }

  static std::string scalar(DType dtype, int64_t value) { return str("R.const({}, \"{}\")", value, dtype_name(dtype)); }

  std::string nested_list(DType dtype, std::span<const Extent> shape) {
    if (shape.empty())
      return std::to_string(
          random_.between(is_float(dtype) || is_signed(dtype) ? -3 : 0, dtype == DType::Bool ? 1 : 3));
    Texts items;
    for (int64_t i = 0; i < shape[0].most(); ++i) items.push_back(nested_list(dtype, shape.subspan(1)));
    return "[" + join(items) + "]";
  }

  // A new parameter or constant.
  Term source(DType dtype, const Extents& shape) {
    auto is_listable = [](const Extent& extent) { return extent.is_constant() && extent.most() > 0; };
    if (most_points(shape) <= 32 && std::ranges::all_of(shape, is_listable) && random_.one_in(2))
      return named({str("R.const({}, \"{}\")", nested_list(dtype, shape), dtype_name(dtype)), dtype, 3, shape});
    // A signature cannot speak of the shape of a later value.
    Extents nameable = shape;
    for (Extent& extent : nameable) extent = extent.text.find(".shape") == std::string::npos ? extent : Extent::of(1);
    Term tensor = parameter(dtype, nameable);
    if (nameable == shape) return tensor;
    return named({str("R.broadcast_to({}, {})", tensor.text, shape_text(shape)), dtype, tensor.bound, shape});
  }

  Term any_value() { return random_.one_in(3) ? random_.pick(values_) : values_.back(); }

  // A tensor that broadcasts to `shape`.
  Term partner(DType dtype, Extents shape) {
    for (const Term& value : random_.shuffled(values_)) {
      if (broadcasts_to(value.shape, shape) && !random_.one_in(3)) return as(dtype, value);
    }
    if (random_.one_in(3)) shape.erase(shape.begin(), shape.begin() + random_.between(0, std::ssize(shape)));
    for (Extent& extent : shape) extent = random_.one_in(5) ? Extent::of(1) : extent;
    return source(dtype, shape);
  }

  Term within(const Term& x, double limit) {
    if (!is_float(x.dtype) || x.bound <= limit) return x;
    int64_t edge = std::min<int64_t>(static_cast<int64_t>(limit), 61);
    return named({str("R.clip({}, {}, {})", x.text, -edge, edge), x.dtype, static_cast<double>(edge), x.shape});
  }

  Term as(DType dtype, Term x) {
    if (x.dtype == dtype) return x;
    if (is_float(dtype) && is_integer(x.dtype))
      x = named({str("R.floor_mod({}, {})", x.text, scalar(x.dtype, 11)), x.dtype, 11, x.shape});
    if (x.dtype == DType::Bool) x.bound = 1;
    x = within(x, exact_limit(dtype));
    return named({str("R.astype({}, \"{}\")", x.text, dtype_name(dtype)), dtype, x.bound, x.shape});
  }

  Term unary(Term x) {
    if (is_float(x.dtype) && !is_half(x.dtype) && random_.one_in(2)) {
      // At no whole number up to 4 is any of these near a tie, so its last bits do not matter.
      std::string function = random_.word("exp tanh sin cos erf sigmoid atan");
      return named(
          {str("R.round(R.{}({}) * {})", function, within(x, 4).text, scalar(x.dtype, 4)), x.dtype, 220, x.shape});
    }
    if (is_float(x.dtype) && random_.one_in(6))
      return named({str("R.{}({})", random_.word("isnan isinf isfinite"), x.text), DType::Bool, 1, x.shape});
    std::string function = x.dtype == DType::Bool ? "logical_not"
                           : is_float(x.dtype)    ? random_.word("abs negative sign floor round")
                                                  : random_.word("abs negative sign square bitwise_not");
    return named({str("R.{}({})", function, x.text), x.dtype, std::max(x.bound, 1.0), x.shape});
  }

  // The result has the type of `x`.
  Term binary(Term x) {
    Term y = partner(x.dtype, x.shape);
    std::string function = x.dtype == DType::Bool ? random_.word("logical_and logical_or logical_xor")
                           : is_float(x.dtype) || random_.one_in(2)
                               ? random_.word("add add subtract multiply multiply maximum minimum")
                               : random_.word(
                                     "bitwise_and bitwise_or bitwise_xor left_shift right_shift divide mod "
                                     "floor_divide floor_mod");
    if (function.ends_with("divide") || function.ends_with("mod"))
      y.text = str("R.bitwise_or({}, {})", y.text, scalar(y.dtype, 1));
    double limit = function == "multiply" ? std::sqrt(exact_limit(x.dtype)) : exact_limit(x.dtype) / 2;
    x = within(x, limit);
    y = within(y, limit);
    if (!function.ends_with("divide") && !function.ends_with("mod") && random_.one_in(2)) std::swap(x.text, y.text);
    return named({str("R.{}({}, {})", function, x.text, y.text), x.dtype,
                  function == "multiply" ? x.bound * y.bound : x.bound + y.bound, x.shape});
  }

  Term choice(Term x) {
    std::string function = random_.word("less less_equal greater greater_equal equal not_equal");
    Term mask = named({str("R.{}({}, {})", function, x.text, partner(x.dtype, x.shape).text), DType::Bool, 1, x.shape});
    if (random_.one_in(4)) return mask;
    Term a = partner(x.dtype, x.shape);
    Term b = partner(x.dtype, x.shape);
    return named({str("R.where({}, {}, {})", mask.text, a.text, b.text), x.dtype, std::max(a.bound, b.bound), x.shape});
  }

  Term conversion(Term x) { return as(random_.dtype(), x); }

  Term transposition(Term x) {
    std::vector<size_t> order(x.shape.size());
    std::iota(order.begin(), order.end(), 0);
    Texts axes;
    Extents shape;
    for (size_t axis : random_.shuffled(order)) {
      axes.push_back(std::to_string(axis));
      shape.push_back(x.shape[axis]);
    }
    return named({str("R.permute_dims({}, [{}])", x.text, join(axes)), x.dtype, x.bound, shape});
  }

  // Takes the extents apart into factors, and deals those out again.
  Term reshape(Term x) {
    Extents factors;
    for (Extent extent : x.shape) {
      // In R.reshape an extent of 0 has a meaning of its own.
      if (extent.text == "0") return x;
      for (int64_t prime : {2, 2, 3, 2, 5}) {
        if (!extent.is_constant() || extent.most() % prime != 0) continue;
        factors.push_back(Extent::of(prime));
        extent = Extent::of(extent.most() / prime);
      }
      factors.push_back(extent);
    }
    Extents shape;
    for (const Extent& factor : random_.one_in(2) ? random_.shuffled(factors) : factors) {
      bool joins = shape.size() == 4 || (!shape.empty() && random_.one_in(2));
      joins ? shape.back() = combined(shape.back(), '*', factor) : shape.emplace_back(factor);
    }
    return named({str("R.reshape({}, R.shape([{}]))", x.text, join_each(shape, [](const Extent& e) { return e.text; })),
                  x.dtype, x.bound, shape});
  }

  Term broadcast(Term x) {
    if (x.shape.size() >= 4) return x;
    int64_t axis = random_.between(0, std::ssize(x.shape));
    x.shape.insert(x.shape.begin() + axis, Extent::of(1));
    x = named({str("R.expand_dims({}, {})", x.text, axis), x.dtype, x.bound, x.shape});
    Extent extent =
        !bound_symbols_.empty() && random_.one_in(2) ? random_.pick(bound_symbols_) : Extent::of(any_size());
    if (most_points(x.shape) * extent.most() > 2 * most_points_) return x;
    x.shape[axis] = extent;
    return named({str("R.broadcast_to({}, {})", x.text, shape_text(x.shape)), x.dtype, x.bound, x.shape});
  }

  // Sets an extent that is awkward to spell, from its value in each run.
  static void resize(Term& x, size_t axis, const std::function<int64_t(int64_t)>& size) {
    Extent& extent = x.shape[axis];
    extent = extent.is_constant()
                 ? Extent::of(size(extent.most()))
                 : Extent{str("{}.shape[{}]", x.text, axis), {size(extent.values[0]), size(extent.values[1])}};
  }

  Term slice(Term x) {
    if (x.shape.empty()) return x;
    size_t axis = random_.below(x.shape.size());
    int64_t stride = random_.pick<int64_t>({1, 1, 1, 2, 3, -1, -2});
    int64_t begin = random_.pick<int64_t>({0, 0, 1, 1, 2, 4, -3, -100000});
    int64_t end = random_.pick<int64_t>({-1, -1, -2, 5, 16, 100000, 100000});
    if (stride < 0) std::swap(begin, end);
    x.text = str("R.strided_slice({}, [{}], [{}], [{}], [{}])", x.text, axis, begin, end, stride);
    x = named(x);
    resize(x, axis, [&](int64_t extent) {
      int64_t lowest = stride < 0 ? -1 : 0;
      auto point = [&](int64_t at) { return std::clamp(at < 0 ? at + extent : at, lowest, extent + lowest); };
      int64_t span = stride > 0 ? point(end) - point(begin) : point(begin) - point(end);
      return span <= 0 ? 0 : (span - 1) / std::abs(stride) + 1;
    });
    return x;
  }

  Term concatenation(Term x) {
    if (x.shape.empty() || most_points(x.shape) > most_points_) return x;
    size_t axis = random_.below(x.shape.size());
    Texts parts = {x.text};
    Term whole = x;
    for (int64_t left = random_.between(1, 2); left > 0; --left) {
      Extents shape = x.shape;
      shape[axis] = Extent::of(random_.between(0, 4));
      Term part = random_.one_in(2) ? source(x.dtype, shape) : random_.one_in(2) ? binary(x) : x;
      parts.push_back(part.text);
      whole.shape[axis] = combined(whole.shape[axis], '+', part.shape[axis]);
      whole.bound = std::max(whole.bound, part.bound);
    }
    whole.text = str("R.concat({}, axis={})", python_tuple(random_.shuffled(parts)), axis);
    return named(whole);
  }

  Term kernel_call(Term x) {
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
    Term results = named(
        {str("R.call_tir{}(cls.{}, {}, {}out_sinfo=[{}])", in_place ? "_inplace" : "", name, python_tuple(arguments),
             in_place ? str("inplace_indices=[{}], ", join(updated)) : "", join(types))});
    for (size_t i = 0; i < types.size(); ++i) {
      kernel.outputs[i].text = types.size() == 1 ? results.text : str("{}[{}]", results.text, i);
      if (i + 1 < types.size()) values_.push_back(kernel.outputs[i]);
    }
    return kernel.outputs.back();
  }

  Term branch(Term x) {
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

  void step() {
    using G = GraphWriter;
    static const std::vector<Term (G::*)(Term)> kSteps = {
        &G::unary,       &G::binary,      &G::binary,      &G::binary,        &G::choice,     &G::conversion,
        &G::reshape,     &G::slice,       &G::broadcast,   &G::transposition, &G::branch,     &G::concatenation,
        &G::kernel_call, &G::kernel_call, &G::kernel_call, &G::kernel_call,   &G::kernel_call};
    auto make = random_.pick(kSteps);
    Term made = (this->*make)(any_value());
    values_.push_back(made);
  }

  Random random_;
  int64_t most_points_;
  bool has_non_finite_;
  Extents symbols_;
  Extents bound_symbols_;
  std::vector<Term> values_;
  RandomProgram program_;
  Texts parameters_;
  std::string kernels_;
  std::string body_;
  size_t depth_ = 2;
  int names_ = 0;
};

}  // namespace

RandomProgram random_program(uint64_t seed) { return GraphWriter(seed).write(); }

}  // namespace weft::testing
