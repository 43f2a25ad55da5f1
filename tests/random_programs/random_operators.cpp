// Random calls of operators.
#include <algorithm>
#include <numeric>

#include "tests/random_programs/graph_writer.h"

namespace weft::testing {
namespace {

Extent combined(const Extent& a, char op, const Extent& b) {
  Extent result{str("({} {} {})", a.text, op, b.text)};
  for (int run = 0; run < kRuns; ++run)
    result.values[run] = op == '+' ? a.values[run] + b.values[run] : a.values[run] * b.values[run];
  return a.is_constant() && b.is_constant() ? Extent::of(result.values[0]) : result;
}

}  // namespace

Term GraphWriter::unary(Term x) {
  if (is_float(x.dtype) && !is_half(x.dtype) && random_.one_in(2)) {
    // At no whole number up to 4 is any of these near a tie, so its last bits do not matter.
    std::string function = random_.word("exp tanh sin cos erf sigmoid atan");
    return named(
        {str("R.round(R.{}({}) * {})", function, within(x, 4).text, scalar(x.dtype, 4)), x.dtype, 220, x.shape});
  }
  if (is_float(x.dtype) && random_.one_in(6))
    return named({str("R.{}({})", random_.word("isnan isinf isfinite"), x.text), DType::Bool, 1, x.shape});
  std::string function = x.dtype == DType::Bool ? "logical_not"
                         : is_float(x.dtype)    ? random_.word("abs negative sign floor round nn.relu nn.relu")
                                                : random_.word("abs negative sign square bitwise_not");
  return named({str("R.{}({})", function, x.text), x.dtype, std::max(x.bound, 1.0), x.shape});
}

Term GraphWriter::binary(Term x) {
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

Term GraphWriter::choice(Term x) {
  std::string function = random_.word("less less_equal greater greater_equal equal not_equal");
  Term mask = named({str("R.{}({}, {})", function, x.text, partner(x.dtype, x.shape).text), DType::Bool, 1, x.shape});
  if (random_.one_in(4)) return mask;
  Term a = partner(x.dtype, x.shape);
  Term b = partner(x.dtype, x.shape);
  return named({str("R.where({}, {}, {})", mask.text, a.text, b.text), x.dtype, std::max(a.bound, b.bound), x.shape});
}

Term GraphWriter::conversion(Term x) { return as(random_.dtype(), std::move(x)); }

Term GraphWriter::transposition(Term x) {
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

Term GraphWriter::reshape(Term x) {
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

Term GraphWriter::broadcast(Term x) {
  if (x.shape.size() >= 4) return x;
  int64_t axis = random_.between(0, std::ssize(x.shape));
  x.shape.insert(x.shape.begin() + axis, Extent::of(1));
  x = named({str("R.expand_dims({}, {})", x.text, axis), x.dtype, x.bound, x.shape});
  Extent extent = any_extent();
  if (most_points(x.shape) * extent.most() > 2 * most_points_) return x;
  x.shape[axis] = extent;
  return named({str("R.broadcast_to({}, {})", x.text, shape_text(x.shape)), x.dtype, x.bound, x.shape});
}

void GraphWriter::resize(Term& x, size_t axis, const std::function<int64_t(int64_t)>& size) {
  Extent& extent = x.shape[axis];
  extent = extent.is_constant()
               ? Extent::of(size(extent.most()))
               : Extent{str("{}.shape[{}]", x.text, axis), {size(extent.values[0]), size(extent.values[1])}};
}

Term GraphWriter::slice(Term x) {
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

Term GraphWriter::concatenation(Term x) {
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

Term GraphWriter::reduction(Term x) {
  Texts axes;
  Extents folded;
  Extents shape;
  bool keeps = random_.one_in(2);
  size_t surely = random_.below(std::max<size_t>(x.shape.size(), 1));
  for (size_t axis = 0; axis < x.shape.size(); ++axis) {
    bool reduced = axis == surely || random_.one_in(4);
    if (reduced) axes.push_back(std::to_string(axis));
    if (reduced) folded.push_back(x.shape[axis]);
    if (!reduced || keeps) shape.push_back(reduced ? Extent::of(1) : x.shape[axis]);
  }
  if (axes.empty() || x.dtype == DType::Bool) return x;
  std::string function = !has_elements(folded) || random_.one_in(2) ? "sum"
                         : axes.size() == 1 && random_.one_in(3)
                             ? random_.word("argmax argmin")
                             : random_.word(is_float(x.dtype) ? "max min" : "max min prod");
  auto terms = static_cast<double>(function == "sum" ? most_points(folded) : 1);
  x = within(x, exact_limit(x.dtype) / terms);
  return named({str("R.{}({}, {}, {})", function, x.text, axes.size() == 1 ? axes[0] : python_tuple(axes),
                    keeps ? "True" : "False"),
                function.starts_with("arg") ? DType::Int64 : x.dtype, x.bound * terms, shape});
}

Term GraphWriter::matmul(Term x) {
  if (x.shape.empty() || x.dtype == DType::Bool) return x;
  Extent columns = any_extent();
  if (most_points(x.shape) * columns.most() > 16 * most_points_) columns = Extent::of(3);
  Extents shape = x.shape;
  shape.back() = columns;
  if (most_points(shape) > 2 * most_points_) return x;
  bool transposed = random_.one_in(3);
  Term weight = source(x.dtype, transposed ? Extents{columns, x.shape.back()} : Extents{x.shape.back(), columns});
  double gain = weight.bound * static_cast<double>(most_points({x.shape.back()}));
  x = within(x, exact_limit(x.dtype) / gain);
  return named(
      {str("R.{}({}, {})", transposed ? "linear" : "matmul", x.text, weight.text), x.dtype, x.bound * gain, shape});
}

Term GraphWriter::scan(Term x) {
  if (x.shape.empty() || x.dtype == DType::Bool) return x;
  size_t axis = random_.below(x.shape.size());
  auto terms = static_cast<double>(most_points({x.shape[axis]}));
  x = within(x, exact_limit(x.dtype) / terms);
  return named({str("R.cumsum({}, {}, exclusive={})", x.text, axis, random_.word("False True")), x.dtype,
                x.bound * terms, x.shape});
}

Term GraphWriter::sort(Term x) {
  if (!sorts_quickly(x.shape)) return x;
  size_t axis = random_.below(x.shape.size());
  std::string order = random_.word("False True");
  if (random_.one_in(3)) return named({str("R.argsort({}, {}, {})", x.text, axis, order), DType::Int32, 0, x.shape});
  if (random_.one_in(2)) return named({str("R.sort({}, {}, {})", x.text, axis, order), x.dtype, x.bound, x.shape});
  int64_t kept = random_.between(1, 5);
  x = named({str("R.topk({}, {}, {}, \"values\", {})", x.text, kept, axis, order), x.dtype, x.bound, x.shape});
  resize(x, axis, [&](int64_t extent) { return std::min(extent, kept); });
  return x;
}

Term GraphWriter::positions(const Extents& shape, const Extent& extent) {
  Term any = source(DType::Int64, shape);
  any.text = str("R.floor_mod({}, {})", any.text, scalar(DType::Int64, extent.least()));
  return named(any);
}

Term GraphWriter::gather(Term x) {
  if (x.shape.empty() || !has_elements(x.shape)) return x;
  size_t axis = random_.below(x.shape.size());
  Extents shape = x.shape;
  shape[axis] = any_extent();
  if (most_points(shape) > 2 * most_points_) shape[axis] = Extent::of(1);
  std::string mode = random_.word("fast fast wrap clip elements");
  if (mode == "elements") {
    return named({str("R.gather_elements({}, {}, {})", x.text, positions(shape, x.shape[axis]).text, axis), x.dtype,
                  x.bound, shape});
  }
  Term indices = mode == "fast" ? positions({shape[axis]}, x.shape[axis]) : source(DType::Int32, {shape[axis]});
  return named({str("R.take({}, {}, {}, \"{}\")", x.text, indices.text, axis, mode), x.dtype, x.bound, shape});
}

Term GraphWriter::scatter(Term x) {
  if (x.shape.empty() || !has_elements(x.shape) || x.dtype == DType::Bool) return x;
  size_t axis = random_.below(x.shape.size());
  Extents shape = x.shape;
  shape[axis] = Extent::of(random_.between(1, 3));
  Term indices = positions(shape, x.shape[axis]);
  Term updates = source(x.dtype, shape);
  x = within(x, exact_limit(x.dtype) / 2);
  return named({str("R.scatter_elements({}, {}, {}, {}, \"{}\")", x.text, indices.text, updates.text, axis,
                    random_.word("update add max")),
                x.dtype, x.bound + 3 * updates.bound, x.shape});
}

Term GraphWriter::rearrangement(Term x) {
  if (x.shape.empty()) return x;
  size_t axis = random_.below(x.shape.size());
  if (x.shape.size() >= 2 && random_.one_in(3)) {
    x.text = str("R.{}({}, {})", random_.word("tril triu"), x.text, random_.between(-2, 2));
  } else if (most_points(x.shape) > most_points_ || random_.one_in(3)) {
    x.text = str("R.flip({}, {})", x.text, axis);
  } else {
    Texts repeats(x.shape.size(), "1");
    repeats[axis] = std::to_string(random_.between(2, 3));
    x.text = random_.one_in(2) ? str("R.repeat({}, {}, {})", x.text, repeats[axis], axis)
                               : str("R.tile({}, [{}])", x.text, join(repeats));
    x.shape[axis] = combined(x.shape[axis], '*', Extent::of(std::stoi(repeats[axis])));
  }
  return named(x);
}

Term GraphWriter::padding(Term x) {
  if (x.shape.empty() || most_points(x.shape) > most_points_) return x;
  std::string mode = has_elements(x.shape) ? random_.word("constant constant replicate circular reflect") : "constant";
  Texts widths;
  for (Extent& extent : x.shape) {
    int64_t widest = random_.one_in(2) ? 0 : mode == "reflect" ? std::min<int64_t>(extent.least() - 1, 2) : 2;
    std::array sides = {random_.between(0, widest), random_.between(0, widest)};
    widths.push_back(str("{}, {}", sides[0], sides[1]));
    if (sides[0] + sides[1] > 0) extent = combined(extent, '+', Extent::of(sides[0] + sides[1]));
  }
  return named(
      {str("R.nn.pad({}, [{}], \"{}\", 1)", x.text, join(widths), mode), x.dtype, std::max(x.bound, 1.0), x.shape});
}

Term GraphWriter::window(Term x) {
  if (x.dtype == DType::Bool || !has_elements(x.shape) || most_points(x.shape) > most_points_) return x;
  for (size_t rank = random_.between(3, 4); x.shape.size() < rank; x.shape.insert(x.shape.begin(), Extent::of(1)))
    x.text = str("R.expand_dims({}, 0)", x.text);
  size_t rank = x.shape.size() - 2;
  int64_t taps = random_.between(1, 3);
  int64_t stride = random_.between(1, 2);
  int64_t dilation = random_.one_in(4) ? 2 : 1;
  int64_t span = (taps - 1) * dilation + 1;
  bool fits = std::all_of(x.shape.begin() + 2, x.shape.end(), [&](const Extent& e) { return e.least() >= span; });
  int64_t pad = fits && random_.one_in(2) ? 0 : span / 2;
  std::string options = str("strides={}, padding={}, dilation={}", stride, pad, dilation);
  if (random_.one_in(3)) {
    // Padding is the lowest finite value.
    x.text = str("R.nn.max_pool{}d({}, {}, {})", rank, x.text, taps, options);
    x.bound = HUGE_VAL;
  } else {
    Extents filter(x.shape.size(), Extent::of(taps));
    filter[0] = Extent::of(random_.between(1, 3));
    filter[1] = x.shape[1];
    Term weight = source(x.dtype, filter);
    double gain = weight.bound * static_cast<double>(most_points(filter)) / static_cast<double>(filter[0].most());
    x = within(x, exact_limit(x.dtype) / gain);
    x.text = str("R.nn.conv{}d({}, {}, {})", rank, x.text, weight.text, options);
    x.bound *= gain;
    x.shape[1] = filter[0];
  }
  x = named(x);
  for (size_t axis = 2; axis < x.shape.size(); ++axis)
    resize(x, axis, [&](int64_t extent) { return (extent + 2 * pad - span) / stride + 1; });
  return within(x, exact_limit(x.dtype));
}

Term GraphWriter::rounded_result(Term x) {
  x = within(as(is_float(x.dtype) ? x.dtype : DType::Float32, x), 4);
  size_t axis = random_.below(x.shape.size());
  std::string function = random_.word("nn.softmax nn.softmax nn.log_softmax mean variance nn.layer_norm nn.rms_norm");
  if (!function.ends_with("norm")) return named({str("R.{}({}, {})", function, x.text, axis)});
  std::string weights = source(x.dtype, {x.shape[axis]}).text;
  if (function == "nn.layer_norm") weights += ", " + source(x.dtype, {x.shape[axis]}).text;
  return named({str("R.{}({}, {}, [{}])", function, x.text, weights, axis)});
}

Term GraphWriter::random_operator(Term x) {
  using G = GraphWriter;
  static const std::vector<Term (G::*)(Term)> kOperators = {
      &G::unary,     &G::unary,         &G::binary,        &G::binary,        &G::binary,    &G::binary,
      &G::choice,    &G::conversion,    &G::reshape,       &G::reshape,       &G::slice,     &G::slice,
      &G::broadcast, &G::transposition, &G::transposition, &G::concatenation, &G::reduction, &G::reduction,
      &G::reduction, &G::matmul,        &G::matmul,        &G::scan,          &G::sort,      &G::gather,
      &G::scatter,   &G::rearrangement, &G::padding,       &G::window};
  return (this->*random_.pick(kOperators))(std::move(x));
}

}  // namespace weft::testing
