// Random hand-written kernels: scalar expressions, and the loop nests around them.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "tests/random_programs/random_program.h"

namespace weft::testing {
namespace {

std::string converted(DType dtype, const std::string& value) {
  return str("T.Cast(\"{}\", {})", dtype_name(dtype), value);
}

std::string literal(DType dtype, int64_t value) { return str("T.{}({})", dtype_name(dtype), value); }

std::string element(const Term& buffer, const Texts& indices) {
  return str("{}[{}]", buffer.text, indices.empty() ? "()" : join(indices));
}

// A variable that lies in [0, extent).
struct Counter {
  std::string name;
  Extent extent;
};

// What an expression may use.
struct Scope {
  std::vector<Term> buffers;
  std::vector<Term> scalars;
  std::vector<Counter> counters;
  Texts sizes;
};

// Unless expressions may fail, no index is out of range and no divisor is zero.
class ExpressionWriter {
 protected:
  ExpressionWriter(Random& random, bool may_fail) : random_(random), may_fail_(may_fail) {}

  bool is_careless() { return may_fail_ && random_.one_in(4); }

  std::string spelled(const Extent& extent) const {
    auto found = std::ranges::find(symbols_, extent);
    return found == symbols_.end() ? extent.text : str("s{}", found - symbols_.begin());
  }

  // Arithmetic on counters and sizes, of any sign.
  std::string index(int depth) {
    if (depth <= 0) {
      if (!scope_.sizes.empty() && random_.one_in(6)) return random_.pick(scope_.sizes);
      if (scope_.counters.empty() || random_.one_in(8)) return literal(DType::Int32, random_.between(0, 5));
      return random_.pick(scope_.counters).name;
    }
    std::string a = index(depth - 1);
    int64_t step = random_.pick<int64_t>({1, 2, 2, 3, 4, 4, 5, 8, 16, -1, -2, -3});
    switch (random_.below(12)) {
      case 0:
      case 1: return str("({} + {})", a, random_.between(-4, 4));
      case 2: return str("({} * {} + {})", a, step, index(depth - 1));
      case 3: return str("({} {} {})", a, random_.word("+ - - *"), index(0));
      case 4:
      case 5: return str("({} {} {})", a, random_.word("// %"), step);
      case 6: return str("T.{}({}, {})", random_.word("min max"), a, index(depth - 1));
      case 7: return str("T.{}({}, {})", random_.word("truncdiv truncmod min max bitwise_and"), a, step);
      case 8: {
        std::string divisor = is_careless() ? index(0) : str("T.max({}, 1)", index(0));
        // Inside a loop, its extent is not zero.
        if (!scope_.counters.empty() && random_.one_in(2)) divisor = spelled(random_.pick(scope_.counters).extent);
        if (divisor == "0") divisor = "1";
        return str("({} {} {})", a, random_.word("// %"), divisor);
      }
      case 9: return str("({} {} {})", a, random_.word(">> << ^ |"), random_.between(0, 3));
      case 10:
        // A hash, which wraps.
        if (random_.one_in(3))
          return str("(({} * 6364136223846793005) {})", converted(DType::Int64, a),
                     random_.word(">>61 %7 //2305843009213693951"));
        return str("({0} // {1} * {1} + {0} % {2})", a, step, random_.one_in(3) ? 4 : step);
      default: return str("T.Select({}, {}, {})", index_test(depth - 1), a, index(0));
    }
  }

  std::string index_test(int depth) {
    std::string left = index(depth);
    std::string right = random_.one_in(2) ? index(depth - 1) : std::to_string(random_.between(-1, 9));
    return str("({} {} {})", left, random_.word("< < <= > >= == !="), right);
  }

  // An index that may be out of range adds the test that it is not to `guards`.
  std::string index_below(const Extent& extent, bool may_gather, Texts& guards, Texts& taken) {
    std::string size = spelled(extent);
    Texts fitting;
    for (const Counter& counter : scope_.counters) {
      if (counter.extent == extent && std::ranges::count(taken, counter.name) == 0) fitting.push_back(counter.name);
    }
    std::string at = index(static_cast<int>(random_.below(3)));
    if (!fitting.empty()) {
      at = taken.emplace_back(random_.one_in(4) ? fitting.back() : fitting[0]);
      if (!random_.one_in(3)) return random_.one_in(8) ? str("{} - 1 - {}", size, at) : at;
      at = str("({} + {})", at, random_.one_in(3) ? index(0) + " - 1" : std::to_string(random_.between(-2, 2)));
    }
    if (may_gather && random_.one_in(5)) {
      at = converted(DType::Int64, value(random_.pick<DType>({DType::Int8, DType::UInt8, DType::Int32}), 0).text);
    }
    if (is_careless()) return at;
    switch (extent.least() == 0 ? 0 : random_.below(6)) {
      case 0:
      case 1: guards.push_back(str("0 <= {0} and {0} < {1}", at, size)); return at;
      case 2: return str("{} % {}", at, size);
      case 3: return str("T.max(T.min({}, {} - 1), 0)", at, size);
      // In range, but not provably so.
      case 4: return str("({} % {}) ^ T.int64(0)", at, size);
      default: return std::to_string(random_.below(extent.least()));
    }
  }

  std::string access(const Term& buffer, bool may_gather, Texts& guards) {
    Texts indices;
    Texts taken;
    for (const Extent& extent : buffer.shape) indices.push_back(index_below(extent, may_gather, guards, taken));
    return element(buffer, indices);
  }

  Term within(Term term, double limit) {
    limit = std::floor(limit);
    if (!is_float(term.dtype) || term.bound <= limit) return term;
    int64_t edge = std::min<int64_t>(static_cast<int64_t>(limit), 61);
    std::string text = random_.one_in(2) && edge > 0 ? str("T.fmod({}, {})", term.text, literal(term.dtype, edge))
                                                     : str("T.min(T.max({}, {}), {})", term.text,
                                                           literal(term.dtype, -edge), literal(term.dtype, edge));
    return {text, term.dtype, static_cast<double>(edge)};
  }

  Term as(DType dtype, Term term) {
    if (term.dtype == dtype) return term;
    if (is_float(dtype) && is_integer(term.dtype)) term = {str("{} % {}", term.text, literal(term.dtype, 11)), {}, 11};
    if (term.dtype == DType::Bool) term.bound = 1;
    term = within(term, exact_limit(dtype));
    return {converted(dtype, term.text), dtype, term.bound};
  }

  Term value(DType dtype, int depth) {
    if (depth <= 0) return leaf(dtype);
    if (random_.one_in(7)) return as(dtype, value(random_.dtype(), depth - 1));
    if (dtype == DType::Bool) return {test(depth), dtype};
    Term a = value(dtype, depth - 1);
    Term b = value(dtype, static_cast<int>(random_.below(depth)));
    double larger = std::max(a.bound, b.bound);
    if (random_.one_in(6)) {
      return {str("T.{}({}, {}, {})", random_.word("Select if_then_else"), test(depth - 1), a.text, b.text), dtype,
              larger};
    }
    if (random_.one_in(6)) return {str("T.{}({}, {})", random_.word("min max"), a.text, b.text), dtype, larger};
    if (is_integer(dtype) && random_.one_in(10)) {
      // A cast that the program wrote rounds or saturates in the same way everywhere.
      auto through = static_cast<DType>(random_.between(1, kDTypeCount - 1));
      return {converted(dtype, converted(random_.one_in(2) ? dtype : DType::Int8, converted(through, a.text))), dtype};
    }
    if (random_.one_in(8)) return {str("{}({})", random_.word("- T.abs"), a.text), dtype, a.bound};
    return is_float(dtype) ? float_arithmetic(a, b) : Term{integer_arithmetic(a, b), dtype};
  }

  std::string test(int depth) {
    switch (random_.below(depth > 0 ? 6 : 3)) {
      case 0:
      case 1: return index_test(static_cast<int>(random_.below(3)));
      case 2:
      case 3: {
        DType dtype = random_.pick(scope_.buffers).dtype;
        if (dtype == DType::Bool) return leaf(dtype).text;
        std::string left = value(dtype, depth - 1).text;
        return str("({} {} {})", left, random_.word("< <= > >= == !="), leaf(dtype).text);
      }
      case 4: return str("(not {})", test(depth - 1));
      default: {
        std::string left = test(depth - 1);
        return str("({} {} {})", left, random_.word("and or"), test(depth - 1));
      }
    }
  }

  Random& random_;
  Scope scope_;
  Extents symbols_;

 private:
  Term constant(DType dtype) {
    if (is_integer(dtype) && random_.one_in(8))
      return {str("T.{}_value(\"{}\")", random_.word("min max"), dtype_name(dtype)), dtype};
    int64_t number = random_.between(is_signed(dtype) || is_float(dtype) ? -3 : 0, dtype == DType::Bool ? 1 : 4);
    return {literal(dtype, number), dtype, std::fabs(number)};
  }

  Term leaf(DType dtype) {
    if (random_.one_in(7)) return constant(dtype);
    if (random_.one_in(7)) {
      DType counting = random_.one_in(3) ? DType::Int32 : DType::Int64;
      return as(dtype, {converted(counting, index(static_cast<int>(random_.below(4)))), counting});
    }
    if (!scope_.scalars.empty() && random_.one_in(3)) return as(dtype, random_.pick(scope_.scalars));
    Term buffer = random_.one_in(2) ? scope_.buffers.back() : random_.pick(scope_.buffers);
    Texts guards;
    bool was_gathering = std::exchange(gathering_, true);
    std::string text = access(buffer, !was_gathering, guards);
    gathering_ = was_gathering;
    Term padding = constant(buffer.dtype);
    if (guards.empty()) return as(dtype, {text, buffer.dtype, buffer.bound});
    return as(dtype, {str("T.if_then_else({}, {}, {})", join(guards, " and "), text, padding.text), buffer.dtype,
                      std::max(buffer.bound, padding.bound)});
  }

  Term float_arithmetic(Term a, Term b) {
    DType dtype = a.dtype;
    double limit = exact_limit(dtype);
    if (random_.one_in(6) && !is_half(dtype)) {
      // At no whole number up to 4 is any of these near a tie, so its last bits do not matter.
      std::string function = random_.word("exp tanh sin cos erf sigmoid atan");
      return {str("T.round(T.{}({}) * {})", function, within(a, 4).text, literal(dtype, 4)), dtype, 220};
    }
    if (random_.one_in(8)) {
      std::string function = random_.word("floor ceil trunc round");
      return {str("T.{}({} / {})", function, a.text, literal(dtype, random_.pick<int64_t>({2, 4, -2}))), dtype,
              a.bound};
    }
    bool multiplies = random_.one_in(3);
    if ((multiplies ? a.bound * b.bound : a.bound + b.bound) > limit) {
      a = within(a, multiplies ? std::sqrt(limit) : limit / 2);
      b = within(b, multiplies ? std::sqrt(limit) : limit / 2);
    }
    return {str("({} {} {})", a.text, multiplies ? "*" : random_.word("+ -"), b.text), dtype,
            multiplies ? a.bound * b.bound : a.bound + b.bound};
  }

  std::string integer_arithmetic(const Term& a, const Term& b) {
    std::string divisor = random_.one_in(2) ? str("({} | {})", b.text, literal(a.dtype, 1))
                                            : literal(a.dtype, random_.pick<int64_t>({1, 2, 3, 4, 7, 8}));
    if (is_careless()) divisor = b.text;
    if (is_signed(a.dtype) && random_.one_in(6)) divisor = literal(a.dtype, random_.between(-4, -1));
    switch (random_.below(10)) {
      case 0: return str("({} {} {})", a.text, random_.word("// %"), divisor);
      case 1: return str("T.{}({}, {})", random_.word("truncdiv truncmod"), a.text, divisor);
      case 2: return str("({} {} {})", a.text, random_.word("<< >>"), b.text);
      case 3: return str("({} {} {})", a.text, random_.word("& | ^"), b.text);
      case 4: return str("T.{}({})", random_.word("bitwise_not popcount leading_zeros"), a.text);
      default: return str("({} {} {})", a.text, random_.word("+ - *"), b.text);
    }
  }

  bool may_fail_;
  bool gathering_ = false;
};

class KernelWriter : ExpressionWriter {
 public:
  KernelWriter(Random& random, const KernelOrder& order) : ExpressionWriter(random, order.may_fail), order_(order) {}

  RandomKernel write() {
    for (const Term& input : order_.inputs) take_input(input);
    take_scalars();
    if (order_.in_place) update(scope_.buffers[0]);
    if (order_.in_place) kernel_.outputs.push_back(scope_.buffers[0]);
    for (int64_t left = random_.pick<int64_t>({1, 1, 1, 2, 2, 3}) - (order_.in_place ? 1 : 0); left > 0; --left) {
      is_output_ = left == 1 || random_.one_in(3);
      size_t first = scope_.buffers.size();
      random_.one_in(6) ? write_rows() : random_.one_in(2) ? write_map() : write_reduction();
      if (random_.one_in(3)) update(scope_.buffers[first]);
      for (size_t i = first; i < scope_.buffers.size(); ++i) declare(scope_.buffers[i]);
    }
    kernel_.definition = str("    @T.prim_func(private=True)\n    def {}({}):\n", order_.name, join(parameters_));
    for (const Extent& symbol : symbols_) kernel_.definition += str("        {} = T.int64()\n", spelled(symbol));
    kernel_.definition += declarations_ + body_;
    return kernel_;
  }

 private:
  // Closes the loops, and forgets the names, that were opened while it lived.
  struct Nested {
    explicit Nested(KernelWriter& outer) : writer(outer), scope(outer.scope_), depth(outer.depth_) {}
    ~Nested() {
      writer.scope_ = scope;
      writer.depth_ = depth;
    }

    KernelWriter& writer;
    Scope scope;
    size_t depth;
  };

  void line(const std::string& text) { body_ += std::string(4 * depth_, ' ') + text + "\n"; }
  void open(const std::string& text) {
    line(text + ":");
    ++depth_;
  }
  std::string fresh(std::string_view stem) { return str("{}{}", stem, names_++); }

  std::string type_of(const Term& buffer) const {
    Texts sizes;
    for (const Extent& extent : buffer.shape) sizes.push_back(spelled(extent));
    return str("{}, \"{}\"", python_tuple(sizes), dtype_name(buffer.dtype));
  }

  void add_parameter(const Term& buffer) {
    parameters_.push_back(str("{}_handle: T.handle", buffer.text));
    declarations_ += str("        {0} = T.match_buffer({0}_handle, {1})\n", buffer.text, type_of(buffer));
  }

  void take_input(Term input) {
    for (const Extent& extent : input.shape) {
      extents_.push_back(extent);
      if (extent.is_constant() || std::ranges::count(symbols_, extent) > 0) continue;
      symbols_.push_back(extent);
      scope_.sizes.push_back(spelled(extent));
    }
    input.text = fresh("A");
    add_parameter(scope_.buffers.emplace_back(input));
  }

  void take_scalars() {
    if (random_.one_in(6)) {
      parameters_.push_back(scope_.sizes.emplace_back(fresh("p")) + ": T.int64");
      bool is_size = !symbols_.empty() && random_.one_in(2);
      kernel_.scalars.push_back(is_size ? symbols_[0].text + " - 2" : std::to_string(random_.between(-3, 6)));
    }
    if (random_.one_in(8)) {
      parameters_.push_back(scope_.scalars.emplace_back(Term{fresh("p"), DType::Float32, 3}).text + ": T.float32");
      kernel_.scalars.push_back(literal(DType::Float32, random_.between(-3, 3)));
    }
  }

  void declare(const Term& buffer) {
    if (!is_output_) {
      declarations_ += str("        {} = T.alloc_buffer({})\n", buffer.text, type_of(buffer));
      return;
    }
    add_parameter(buffer);
    kernel_.outputs.push_back(buffer);
  }

  Extent any_extent() {
    return extents_.empty() || random_.one_in(3) ? Extent::of(random_.pick<int64_t>({1, 2, 3, 3, 4, 5, 8, 17}))
                                                 : random_.pick(extents_);
  }

  // Mostly that of a buffer, so that most accesses are plain ones.
  Extents domain() {
    Extents shape = random_.one_in(2) ? scope_.buffers.back().shape : random_.pick(scope_.buffers).shape;
    if (random_.one_in(4)) shape = random_.shuffled(shape);
    if (random_.one_in(5) && !shape.empty()) shape.pop_back();
    Extent more = any_extent();
    if (random_.one_in(4) && shape.size() < 4 && most_points(shape) * more.most() <= order_.most_turns)
      shape.insert(shape.begin() + random_.between(0, std::ssize(shape)), more);
    return shape;
  }

  DType any_dtype() { return random_.one_in(4) ? random_.dtype() : random_.pick(scope_.buffers).dtype; }

  // Opens loops that visit each point of `shape` once, provided that `guards` hold, and returns its indices.
  Texts open_loops(const Extents& shape, Texts& guards) {
    Texts indices(shape.size());
    std::vector<size_t> order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    if (random_.one_in(4)) order = random_.shuffled(order);
    for (size_t i = 0; i < order.size(); ++i) {
      std::string size = spelled(shape[order[i]]);
      if (shape[order[i]].is_constant() && random_.one_in(2)) size = str("T.int64({})", size);
      std::string& at = indices[order[i]];
      std::string name = at = fresh("i");
      int64_t factor = random_.pick<int64_t>({2, 3, 4, 8});
      size_t style = random_.below(14);
      if (style < 2 && i + 1 < order.size()) {
        std::string inner = spelled(shape[order[++i]]);
        open(str("for {} in range({} * {})", name, size, inner));
        at = str("({} // T.max({}, 1))", name, inner);
        if (shape[order[i]].least() > 0) at = str("({} // {})", name, inner);
        indices[order[i]] = str("({} - {} * {})", name, at, inner);
        if (shape[order[i]].least() > 0) indices[order[i]] = str("({} % {})", name, inner);
      } else if (style < 4) {
        open(str("for {0}_0, {0}_1 in T.grid(({1} + {2}) // {3}, {3})", name, size, factor - 1, factor));
        at = str("({0}_0 * {1} + {0}_1)", name, factor);
        if (!shape[order[i]].is_constant() || shape[order[i]].most() % factor != 0)
          guards.push_back(str("{} < {}", at, size));
      } else if (style == 4) {
        open(str("for {} in range({}, {} + {})", name, factor, size, factor));
        at = str("({} - {})", name, factor);
      } else {
        open(str("for {} in {}({})", name, random_.word("range range T.serial T.grid"), size));
      }
    }
    return indices;
  }

  // Makes the indices counters: a block's axes, of which the last `reduced` are reduction axes, or as they are.
  Texts enter(const Extents& shape, Texts indices, const Texts& guards, bool as_block, size_t reduced = 0) {
    if (as_block) open(str("with T.block(\"{}\")", fresh("block")));
    for (size_t i = 0; i < shape.size(); ++i) {
      if (as_block) {
        std::string name = fresh("v");
        line(str("{} = T.axis.{}({}, {})", name, i + reduced < shape.size() ? "spatial" : "reduce", spelled(shape[i]),
                 indices[i]));
        indices[i] = name;
      }
      scope_.counters.push_back({indices[i], shape[i]});
    }
    if (!guards.empty() && as_block) line(str("T.where({})", join(guards, " and ")));
    if (!guards.empty() && !as_block) open("if " + join(guards, " and "));
    return indices;
  }

  Texts sweep(const Extents& shape, bool as_block) {
    Texts guards;
    Texts indices = open_loops(shape, guards);
    return enter(shape, indices, guards, as_block);
  }

  void bind_some() {
    while (random_.one_in(5)) {
      Term bound = value(any_dtype(), 1);
      std::string name = fresh("t");
      line(str("{} = {}", name, std::exchange(bound.text, name)));
      scope_.scalars.push_back(bound);
    }
  }

  int any_depth() { return static_cast<int>(random_.below(4)); }

  void store(Term& buffer, const Texts& at) {
    Term stored = value(buffer.dtype, any_depth());
    buffer.bound = std::max(buffer.bound, stored.bound);
    line(str("{} = {}", element(buffer, at), stored.text));
  }

  void write_map() {
    Extents shape = domain();
    std::vector<Term> made(random_.one_in(6) ? 2 : 1);
    {
      Nested nest(*this);
      Texts at = sweep(shape, random_.one_in(2));
      bind_some();
      for (Term& buffer : made) {
        Nested branch(*this);
        buffer = {fresh("B"), any_dtype(), 0, shape};
        if (random_.one_in(6)) {
          open("if " + test(1));
          store(buffer, at);
          // An output starts as zeros, but a kernel's own buffer has to be written all over.
          if (is_output_ && random_.one_in(2)) continue;
          --depth_;
          open("else");
        }
        store(buffer, at);
      }
    }
    for (const Term& buffer : made) scope_.buffers.push_back(buffer);
  }

  // An imperfect nest, like a softmax: each row makes arrays and totals of its own before it is written.
  void write_rows() {
    Term made{fresh("B"), any_dtype(), 0, domain()};
    {
      Nested nest(*this);
      auto cut = made.shape.begin() + std::max<int64_t>(std::ssize(made.shape) - random_.between(1, 2), 0);
      Extents row(cut, made.shape.end());
      Texts at = sweep({made.shape.begin(), cut}, false);
      for (int64_t left = random_.between(1, 2); left > 0; --left) {
        bind_some();
        random_.one_in(2) ? write_local_array(row) : write_local_total(row);
      }
      for (const std::string& index : sweep(row, random_.one_in(2))) at.push_back(index);
      store(made, at);
    }
    scope_.buffers.push_back(made);
  }

  void write_local_array(const Extents& shape) {
    Term array{fresh("L"), any_dtype(), 0, shape};
    line(str("{} = T.alloc_buffer({}{})", array.text, type_of(array), random_.one_in(2) ? ", scope=\"local\"" : ""));
    {
      Nested nest(*this);
      store(array, sweep(shape, false));
    }
    if (random_.one_in(3)) update(array, shape);
    scope_.buffers.push_back(array);
  }

  void write_local_total(const Extents& shape) {
    std::vector<Term> total = {{fresh("total"), any_dtype()}};
    start_fold(total, {total[0].text});
    {
      Nested nest(*this);
      sweep(shape, false);
      fold(total, {total[0].text}, most_points(shape), {});
    }
    scope_.scalars.push_back(total[0]);
  }

  // One turn of a fold into `cells`. With two, the second tracks where the first was found.
  void fold(std::vector<Term>& made, const Texts& cells, int64_t turns, const std::string& position) {
    DType dtype = made[0].dtype;
    Term item = value(dtype, static_cast<int>(random_.below(3)));
    const std::string& total = cells[0];
    if (cells.size() == 2) {
      std::string wins = fresh("t");
      line(str("{} = {} {} {}", wins, item.text, random_.word("< > <= >="), total));
      line(str("{0} = T.Select({1}, T.Cast(\"int32\", {2}), {0})", cells[1], wins, position));
      line(str("{0} = T.Select({1}, {2}, {0})", total, wins, item.text));
    } else if (dtype == DType::Bool) {
      line(str("{0} = {0} {1} {2}", total, random_.word("and or !="), item.text));
    } else if (random_.one_in(4)) {
      line(str("{0} = T.{1}({0}, {2})", total, random_.word("min max"), item.text));
    } else if (is_float(dtype)) {
      item = within(item, (exact_limit(dtype) - kLargestStart) / static_cast<double>(turns));
      line(str("{0} = {0} {1} {2}", total, random_.word("+ + + -"), item.text));
      item.bound *= static_cast<double>(turns);
    } else if (random_.one_in(4)) {
      line(str("{0} = {1} - {0} * {2}", total, item.text, literal(dtype, random_.between(1, 3))));
    } else {
      line(str("{0} = {0} {1} {2}", total, random_.word("+ + + - * ^ | &"), item.text));
    }
    made[0].bound = std::min(item.bound + kLargestStart, exact_limit(dtype));
  }

  void start_fold(const std::vector<Term>& made, const Texts& cells) {
    for (size_t i = 0; i < made.size(); ++i) {
      DType dtype = made[i].dtype;
      std::string first =
          random_.one_in(5) ? within(value(dtype, 0), kLargestStart).text : literal(dtype, random_.one_in(3) ? 1 : 0);
      line(str("{} = {}", cells[i], first));
    }
  }

  void write_reduction() {
    Extents shape = domain();
    Extents folded;
    while (!shape.empty() && (folded.empty() || random_.one_in(4))) {
      auto axis = shape.begin() +
                  (random_.one_in(2) ? std::ssize(shape) - 1 : static_cast<ptrdiff_t>(random_.below(shape.size())));
      folded.push_back(*axis);
      shape.erase(axis);
    }
    if (folded.empty()) folded.push_back(any_extent());
    std::vector<Term> made = {{fresh("B"), any_dtype(), 0, shape}};
    if (made[0].dtype != DType::Bool && random_.one_in(6)) made.push_back({fresh("B"), DType::Int32, 0, shape});
    // T.init never runs if there is no turn.
    (is_output_ || has_elements(folded)) && random_.one_in(2) ? reduce_in_block(made, folded)
                                                              : reduce_in_loops(made, folded);
    for (const Term& buffer : made) scope_.buffers.push_back(buffer);
  }

  void reduce_in_block(std::vector<Term>& made, const Extents& folded) {
    Nested nest(*this);
    Extents all = made[0].shape;
    all.insert(all.end(), folded.begin(), folded.end());
    Texts guards;
    Texts indices = open_loops(all, guards);
    Texts at = enter(all, indices, guards, true, folded.size());
    Texts cells;
    for (const Term& buffer : made) cells.push_back(element(buffer, {at.begin(), at.end() - std::ssize(folded)}));
    {
      Nested init(*this);
      scope_.counters.resize(made[0].shape.size());
      open("with T.init()");
      start_fold(made, cells);
    }
    bind_some();
    fold(made, cells, most_points(folded), at.back());
  }

  void reduce_in_loops(std::vector<Term>& made, const Extents& folded) {
    Nested nest(*this);
    Texts at = sweep(made[0].shape, false);
    size_t style = random_.below(3);
    Texts cells;
    for (const Term& buffer : made) {
      std::string name = fresh("total");
      if (style == 1) line(str("{} = T.alloc_buffer((1,), \"{}\", scope=\"local\")", name, dtype_name(buffer.dtype)));
      cells.push_back(style == 0 ? element(buffer, at) : style == 1 ? name + "[0]" : name);
    }
    start_fold(made, cells);
    {
      Nested inner(*this);
      std::string position = random_.one_in(3) ? open_irregular_loop(folded[0]) : sweep(folded, false).back();
      bind_some();
      if (random_.one_in(6)) open("if " + test(1));
      fold(made, cells, most_points(folded), position);
    }
    for (size_t i = 0; i < made.size(); ++i) {
      bool finishes = made[i].dtype != DType::Bool && random_.one_in(4);
      if (finishes || style != 0) line(str("{} = {}{}", element(made[i], at), finishes ? "-" : "", cells[i]));
    }
  }

  // Visits some of [0, extent): its bounds depend on counters or on data, or it is left early.
  std::string open_irregular_loop(const Extent& extent) {
    std::string name = fresh("k");
    std::string size = spelled(extent);
    std::string limit = random_.one_in(3) ? converted(DType::Int32, value(DType::Int8, 0).text) : index(1);
    switch (random_.below(5)) {
      case 0: open(str("for {} in range(T.min({}, {}))", name, limit, size)); break;
      case 1: open(str("for {} in range(T.max({}, 0), {})", name, limit, size)); break;
      case 2: open(str("for {} in range({} - 1, -1, {})", name, size, random_.between(-2, -1))); break;
      case 3:
        line(str("{} = T.int64(-1)", name));
        open(str("while {} + 1 < {}", name, size));
        line(str("{0} = {0} + 1", name));
        break;
      default: open(str("for {} in range({})", name, size));
    }
    scope_.counters.push_back({name, extent});
    if (random_.one_in(2)) {
      Nested jump(*this);
      open("if " + test(1));
      line(random_.word("break continue"));
    }
    return name;
  }

  // Stores anywhere in a buffer that the values may read too: recurrences, scatters and histograms.
  void update(Term& buffer) { update(buffer, random_.one_in(4) ? domain() : buffer.shape); }

  void update(Term& buffer, const Extents& shape) {
    buffer.bound = std::max(buffer.bound, 16.0);
    Term target = buffer;
    Nested nest(*this);

    scope_.buffers.push_back(target);
    sweep(shape, random_.one_in(4));
    for (int64_t left = random_.one_in(3) ? 2 : 1; left > 0; --left) {
      Nested statement(*this);
      Extent inner = any_extent();
      if (random_.one_in(4) && most_points(shape) * inner.most() <= order_.most_turns) open_irregular_loop(inner);
      bind_some();
      Texts guards;
      std::string cell = access(target, true, guards);
      if (random_.one_in(5)) guards.push_back(test(1));
      if (!guards.empty()) open("if " + join(guards, " and "));
      Term stored = value(target.dtype, static_cast<int>(random_.below(3)));
      if (target.dtype != DType::Bool && random_.one_in(2))
        stored = {str("T.max({}, {})", cell, stored.text), target.dtype, std::max(target.bound, stored.bound)};
      if (is_integer(target.dtype) && random_.one_in(2)) stored.text = str("{} + {}", cell, stored.text);
      line(str("{} = {}", cell, within(stored, target.bound).text));
    }
  }

  static constexpr double kLargestStart = 8;

  const KernelOrder& order_;
  RandomKernel kernel_;
  Extents extents_;
  Texts parameters_;
  std::string declarations_;
  std::string body_;
  size_t depth_ = 2;
  int names_ = 0;
  bool is_output_ = true;
};

}  // namespace

RandomKernel random_kernel(Random& random, const KernelOrder& order) { return KernelWriter(random, order).write(); }

}  // namespace weft::testing
