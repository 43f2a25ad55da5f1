// Random programs of one kernel, in the patterns that the rules for nests match and close beside them: scatters,
// segments and recurrences.
#include "tests/random_programs/random_program.h"
#include "tests/support/tensors.h"

namespace weft::testing {
namespace {

class NestWriter {
 public:
  explicit NestWriter(uint64_t seed) : random_(seed) {
    dtype_ = random_.pick<DType>({DType::Float32, DType::Float32, DType::Float32, DType::Float64, DType::Int32,
                                  DType::Int32, DType::Int64, DType::UInt32, DType::Int8});
    index_type_ = random_.one_in(3) ? DType::Int64 : DType::Int32;
    program_.may_fail = random_.one_in(10);
  }

  RandomProgram write() {
    size_t kind = random_.below(7);
    kind < 3 ? write_scatter() : kind < 5 ? write_segments() : write_recurrence();
    std::string sizes;
    for (const std::string& symbol : symbols_) sizes += str("        {} = T.int64()\n", symbol);
    program_.script =
        str("@I.ir_module\nclass Module:\n    @T.prim_func(private=True)\n    def kernel({}):\n{}{}{}"
            "    @R.function\n    def main({}):\n{}        return R.call_tir(Module.kernel, {}, out_sinfo=[{}])\n",
            join(handles_), sizes, declarations_, body_, join(parameters_), sizes, python_tuple(arguments_),
            join(results_));
    program_.exact.assign(results_.size(), true);
    return program_;
  }

 private:
  Extent size(const std::string& name, const std::vector<int64_t>& choices) {
    if (!random_.one_in(3)) return Extent::of(random_.pick(choices));
    symbols_.push_back(name);
    return {name, {random_.pick(choices), random_.pick(choices)}};
  }

  static std::string type_of(DType dtype, const Extents& shape, bool quoted = false) {
    Texts sizes;
    for (const Extent& extent : shape)
      sizes.push_back(quoted && !extent.is_constant() ? quote(extent.text) : extent.text);
    return str("{}, \"{}\"", python_tuple(sizes), dtype_name(dtype));
  }

  void declare(const std::string& name, DType dtype, const Extents& shape) {
    handles_.push_back(name + "_handle: T.handle");
    declarations_ += str("        {0} = T.match_buffer({0}_handle, {1})\n", name, type_of(dtype, shape));
  }

  // `fill` is given the run, and the number of elements.
  void input(const std::string& name, DType dtype, const Extents& shape,
             const std::function<std::vector<int64_t>(int, int64_t)>& fill) {
    declare(name, dtype, shape);
    arguments_.push_back(name);
    parameters_.push_back(str("{}: R.Tensor({})", name, type_of(dtype, shape, true)));
    for (int run = 0; run < kRuns; ++run) {
      std::vector<int64_t> sizes;
      int64_t count = 1;
      for (const Extent& extent : shape) count *= sizes.emplace_back(extent.values[run]);
      std::vector<int64_t> values = fill(run, count);
      program_.inputs[run].push_back(make_tensor(dtype, sizes, {values.begin(), values.end()}));
    }
  }

  void numbers(const std::string& name, const Extents& shape) {
    input(name, dtype_, shape, [&](int, int64_t count) {
      std::vector<int64_t> values(count);
      for (int64_t& value : values) value = random_.between(dtype_ == DType::UInt32 ? 0 : -5, 5);
      return values;
    });
  }

  // Evenly spread, crowded at one place, or all equal.
  std::vector<int64_t> positions(int64_t count, int64_t limit) {
    int64_t crowded = random_.between(0, limit - 1);
    size_t one_spread_in = random_.pick<size_t>({1, 1, 2, 20, SIZE_MAX});
    std::vector<int64_t> values(count);
    for (int64_t& value : values) value = random_.one_in(one_spread_in) ? random_.between(0, limit - 1) : crowded;
    if (program_.may_fail && count > 0 && random_.one_in(2))
      values[random_.below(count)] = random_.one_in(2) ? -1 : limit + 1;
    return values;
  }

  void indices(const std::string& name, const Extents& shape, const Extent& limit) {
    input(name, index_type_, shape, [&](int run, int64_t count) { return positions(count, limit.values[run]); });
  }

  void output(const std::string& name, const Extents& shape) {
    declare(name, dtype_, shape);
    results_.push_back(str("R.Tensor({})", type_of(dtype_, shape)));
  }

  void line(const std::string& text) { body_ += std::string(4 * depth_, ' ') + text + "\n"; }
  void open(const std::string& text) {
    line(text + ":");
    ++depth_;
  }
  void loop(const std::string& name, const Extent& extent) { open(str("for {} in range({})", name, extent.text)); }
  std::string literal(int value) const { return str("T.{}({})", dtype_name(dtype_), value); }

  // `out` starts as zeros, a constant or a copy of `start`.
  void start(const Extents& shape) {
    if (random_.one_in(3)) return;
    loop("i", shape[0]);
    if (shape.size() > 1) loop("j", shape[1]);
    std::string at = shape.size() > 1 ? "i, j" : "i";
    line(str("out[{}] = {}", at, random_.one_in(2) ? literal(2) : str("start[{}]", at)));
    depth_ = kDepth;
  }

  void update(const std::string& cell, const std::string& value) {
    size_t kind = random_.below(is_float(dtype_) ? 9 : 11);
    if (kind == 0) open(str("if {} {} {}", value, random_.word("< > >="), cell));
    std::string stored = kind <= 1   ? value
                         : kind == 2 ? str("T.{}({}, {})", random_.word("min max"), cell, value)
                         : kind == 3 ? str("{} + {}", value, cell)
                         : kind == 4 ? str("{} - {} + {}", cell, value, literal(1))
                         : kind == 5 ? str("{} - {}", value, cell)
                         : kind < 9  ? str("{} + {}", cell, value)
                                     : str("{} {} ({})", cell, random_.word("^ | & *"), value);
    line(str("{} = {}", cell, stored));
    depth_ -= kind == 0 ? 1 : 0;
  }

  void write_scatter() {
    bool large = random_.one_in(6);
    size_t layout = random_.below(5);
    Extent entries = layout == 0 && large ? size("E", {3000, 70001})
                     : large              ? size("E", {1100, 4100})
                                          : size("E", {0, 1, 7, 33, 100, 300});
    Extent rows = size("D", {1, 2, 7, 40, 256, 257, large ? 2500 : 3, layout == 0 ? 8200 : 1025});
    Extent columns = layout == 0 ? Extent::of(1)
                     : large     ? size("F", {16, 19, 33})
                                 : size("F", {0, 1, 2, 3, 8, 13, 40, 131});
    bool by_element = layout != 0 && random_.one_in(6);
    Extents shape = layout == 0 ? Extents{rows} : layout == 1 ? Extents{columns, rows} : Extents{rows, columns};
    indices("index", by_element ? Extents{entries, columns} : Extents{entries}, rows);
    indices("source", {entries}, rows);
    numbers("weight", {entries});
    numbers("items", {entries, columns});
    numbers("table", {rows, columns});
    numbers("start", shape);
    output("out", shape);
    start(shape);

    bool columns_first = layout != 0 && (by_element || random_.one_in(4));
    if (columns_first) loop("f", columns);
    loop("e", entries);
    std::string row = by_element ? "index[e, f]" : "index[e]";
    if (random_.one_in(3)) line("d = " + std::exchange(row, "d"));
    if (random_.one_in(4)) {
      open(str("if {}", random_.pick<std::string>({str("0 <= {0} and {0} < {1}", row, rows.text), row + " != 1",
                                                   "e % 3 > 0", "weight[e] > " + literal(1)})));
    }
    if (random_.one_in(4)) {
      output("count", {rows});
      update(str("count[{}]", row), literal(1));
    }
    if (layout != 0 && !columns_first) open(str("for f in range({}{})", columns.text, random_.one_in(8) ? " - 1" : ""));
    std::string column = layout == 0 ? "0" : "f";
    std::string value = random_.pick<std::string>(
        {str("items[e, {}]", column), str("weight[e] * table[source[e], {}]", column), literal(1)});
    // Reading another row makes it no scatter at all.
    if (layout == 0 && random_.one_in(10)) value = str("T.min(T.max(out[source[e]], {}), {})", literal(0), literal(3));
    update(layout == 0 ? str("out[{}]", row) : layout == 1 ? str("out[f, {}]", row) : str("out[{}, f]", row), value);
  }

  void write_segments() {
    Extent entries = size("E", {0, 5, 60, 300, 2100});
    Extent rows = size("N", {1, 2, 9, 70});
    Extent sources = size("D", {1, 5, 33, 1030});
    bool has_columns = !random_.one_in(4);
    Extent columns = has_columns ? size("F", {0, 1, 2, 3, 8, 13, 70}) : Extent::of(1);
    input("spans", index_type_, {rows, Extent::of(2)}, [&](int run, int64_t count) {
      std::vector<int64_t> ends = positions(count, entries.values[run] + 1);
      if (!random_.one_in(5)) std::ranges::sort(ends);
      return ends;
    });
    indices("source", {entries}, sources);
    numbers("weight", {entries});
    numbers("items", {entries, columns});
    numbers("table", {sources, columns});
    numbers("turned", {columns, sources});
    Extents shape = has_columns ? Extents{rows, columns} : Extents{rows};
    numbers("start", shape);
    output("out", shape);
    start(shape);

    std::string value = random_.pick<std::string>(
        {"items[e, f]", "weight[e] * table[source[e], f]", "turned[f, source[e]] * weight[e]"});
    std::string segment = random_.one_in(6) ? str("for e in range(T.min(r * 9, {}))", entries.text)
                                            : "for e in range(spans[r, 0], spans[r, 1])";
    std::string cell = has_columns ? "out[r, f]" : "out[r]";
    bool columns_inside = has_columns && random_.one_in(2);
    bool columns_first = !columns_inside && random_.one_in(3);
    if (columns_first) loop("f", columns);
    loop("r", rows);
    if (!columns_inside && !columns_first) loop("f", columns);
    size_t depth = depth_;
    auto for_columns = [&](const std::string& statement) {
      if (columns_inside) loop("f", columns);
      line(statement);
      depth_ = depth;
    };
    std::string total = cell;
    if (random_.one_in(3)) {
      total = columns_inside ? "total[f]" : "total[0]";
      line(str("total = T.alloc_buffer({}, scope=\"local\")",
               type_of(dtype_, {columns_inside ? columns : Extent::of(1)})));
    }
    if (total != cell || random_.one_in(2)) for_columns(str("{} = {}", total, literal(1)));
    open(segment);
    if (random_.one_in(5)) open("if weight[e] > " + literal(0));
    if (columns_inside) loop("f", columns);
    update(total, value);
    depth_ = depth;
    if (total != cell || random_.one_in(4)) for_columns(str("{} = {} * {}", cell, total, literal(2)));
  }

  // Each element comes from some near it, which may be before or after it along either axis.
  void write_recurrence() {
    Extents shape = {size("N", {2, 3, 9, 70}), size("M", {2, 3, 17, 67, 200})};
    numbers("start", shape);
    output("out", shape);
    if (random_.one_in(2)) start(shape);
    bool across = random_.one_in(2);
    const Extent& steps = shape[across ? 1 : 0];
    const Extent& width = shape[across ? 0 : 1];
    auto at = [&](const std::string& step, const std::string& place) {
      return across ? place + ", " + step : step + ", " + place;
    };
    bool alternates = random_.one_in(5);
    bool backward = random_.one_in(4);
    auto row = [&](int later) {
      return alternates ? str("(t + {}) % 2", later)
             : backward ? str("{} - 1 - t - {}", steps.text, later)
                        : str("t + {}", later);
    };
    bool narrow = random_.one_in(2);
    std::string places = str("for p in range({}{})", narrow ? "1, " : "", width.text + (narrow ? " - 1" : ""));
    std::string first = backward ? steps.text + " - 1" : "0";
    bool places_first = random_.one_in(2);
    open(places);
    line(str("out[{0}] = start[{0}]", at(first, "p")));
    if (!places_first) depth_ = kDepth;
    open(str("for t in range({} - {})", steps.text, random_.one_in(8) ? 2 : 1));
    if (!places_first) open(places);
    Texts terms = {str("start[{}]", at(row(1), "p"))};
    for (int64_t left = random_.between(1, 3); left > 0; --left)
      terms.push_back(str("out[{}]", at(row(random_.one_in(6) ? 1 : 0), narrow ? random_.word("p p-1 p+1") : "p")));
    std::string result = str("out[{}]", at(row(1), "p"));
    bool has_second = random_.one_in(4);
    if (has_second) output("other", shape);
    if (has_second && random_.one_in(2)) {
      line(str("other[{0}] = start[{0}] * {1}", at(row(1), "p"), literal(2)));
      terms.push_back(str("other[{}]", at(random_.one_in(4) ? first : row(static_cast<int>(random_.below(2))), "p")));
      has_second = false;
    }
    line(str("{} = {}", result,
             is_float(dtype_) ? str("T.fmod({}, {})", join(terms, " + "), literal(61)) : join(terms, " + ")));
    if (has_second) line(str("other[{}] = {}", at(row(0), "p"), random_.pick(terms)));
  }

  static constexpr size_t kDepth = 2;

  Random random_;
  DType dtype_;
  DType index_type_;
  RandomProgram program_;
  Texts symbols_;
  Texts handles_;
  Texts parameters_;
  Texts arguments_;
  Texts results_;
  std::string declarations_;
  std::string body_;
  size_t depth_ = kDepth;
};

}  // namespace

RandomProgram random_nest(uint64_t seed) { return NestWriter(seed).write(); }

}  // namespace weft::testing
