// Random reductions and products, large and irregular enough to reach the edges of every tile.
#include "tests/random_programs/random_program.h"
#include "tests/support/tensors.h"

namespace weft::testing {
namespace {

// Sums of this many small products are exact in float32, and the interpreter takes a moment.
constexpr int64_t kMostPoints = 150000;

class FoldWriter {
 public:
  explicit FoldWriter(uint64_t seed)
      : random_(seed), dtype_(random_.word("float32 float32 float32 float16 int32 float64 int8")) {}

  RandomProgram run() {
    bool is_product = !random_.one_in(3);
    for (int64_t i = 0, count = random_.between(is_product ? 3 : 2, is_product ? 5 : 3); i < count; ++i) add_loop();
    loops_ = random_.shuffled(loops_);
    std::string declarations;
    for (const Loop& loop : loops_) {
      if (loop.extent[0] != 'n') continue;
      declarations += str("        {} = T.int64()\n", loop.extent);
      // Every size is an extent of some parameter.
      add_parameter("has_" + loop.extent, {&loop});
    }
    std::string kernel;
    std::string result = is_product ? write_product(declarations, kernel) : write_rows();
    program_.script = str("@I.ir_module\nclass Module:\n{}    @R.function\n    def main({}):\n{}        return {}\n",
                          kernel, join(parameters_), declarations, result);
    program_.exact = {true};
    return std::move(program_);
  }

 private:
  struct Loop {
    std::string var;
    std::string extent;
    std::array<int64_t, kRuns> sizes;
  };
  using Loops = std::vector<const Loop*>;

  void add_loop() {
    auto any_size = [&] {
      int64_t size =
          random_.pick<int64_t>({1, 2, 3, 4, 7, 8, 12, 13, 16, 18, 24, 32, 33, 40, 64, 70, 132, 260, 1030, 40000});
      return size * points_ <= kMostPoints ? size : random_.between(1, std::min<int64_t>(kMostPoints / points_, 40));
    };
    bool symbolic = random_.one_in(4);
    int64_t first = any_size();
    Loop loop{str("i{}", loops_.size()), symbolic ? str("n{}", loops_.size()) : str("{}", first), {first, first}};
    if (symbolic) loop.sizes[1] = any_size();
    points_ *= std::max(loop.sizes[0], loop.sizes[1]);
    loops_.push_back(loop);
  }

  static std::string shape_of(const Loops& loops, bool quoted = false) {
    return str("({})", join_each(
                           loops,
                           [&](const Loop* loop) {
                             return (quoted && loop->extent[0] == 'n' ? quote(loop->extent) : loop->extent) + ",";
                           },
                           " "));
  }

  void add_parameter(const std::string& name, const Loops& loops) {
    parameters_.push_back(str("{}: R.Tensor({}, '{}')", name, shape_of(loops, true), dtype_));
    for (int run = 0; run < kRuns; ++run) {
      std::vector<int64_t> shape;
      for (const Loop* loop : loops) shape.push_back(loop->sizes[run]);
      std::vector<double> values = values_of(random_tensor(DType::Int32, shape, -2, 3, random_.bits()));
      program_.inputs[run].push_back(make_tensor(*parse_dtype(dtype_), shape, values));
    }
  }

  std::string wide_type() const { return dtype_ == "float16" ? "float32" : dtype_ == "int8" ? "int32" : dtype_; }

  // Several passes over the rows of one tensor, or its axes in another order.
  std::string write_rows() {
    Loops all;
    Texts order;
    Texts reduced;
    for (const Loop& loop : loops_) {
      if (random_.one_in(2)) reduced.push_back(str("{}", all.size()));
      order.push_back(str("{}", all.size()));
      all.push_back(&loop);
    }
    add_parameter("x", all);
    std::string x = str("R.astype(x, '{}')", wide_type());
    std::string value = x;
    for (int64_t pass = reduced.empty() ? 0 : random_.between(0, 2); pass > 0; --pass)
      value = str("({} - R.{}({}, axis=[{}], keepdims=True))", x, random_.word("max min"), value, join(reduced));
    if (!reduced.empty() && random_.one_in(2)) return str("R.sum({}, axis=[{}])", value, join(reduced));
    return str("R.permute_dims({}, [{}])", value, join(random_.one_in(2) ? order : random_.shuffled(order)));
  }

  // `sliding`, if any, is added to the index of one axis, which then needs a guard.
  std::string read(const std::string& name, const Loops& loops, const Loop* sliding, std::string& guard) {
    Texts indices;
    for (const Loop* loop : loops) indices.push_back(loop->var);
    if (sliding != nullptr && !loops.empty()) {
      size_t axis = random_.below(loops.size());
      indices[axis] +=
          str(" {} {} - {}", random_.word("+ + + -"), sliding->var + random_.pick<std::string>({"", "", "", " * 2"}),
              random_.pick<int>({0, 1, 4}));
      guard = str("0 <= {0} and {0} < {1}", indices[axis], loops[axis]->extent);
    }
    return str("T.Cast('{}', {}[{}])", wide_type(), name, indices.empty() ? "()" : join(indices));
  }

  std::string write_product(const std::string& declarations, std::string& kernel) {
    // The left factor, the right one and the result.
    std::array<Loops, 3> axes;
    const Loop* sliding = random_.one_in(2) ? &loops_.back() : nullptr;
    for (const Loop& loop : loops_) {
      auto place = static_cast<size_t>(&loop - loops_.data());
      // The first three are depth, rows and columns, unless the columns slide along the rows.
      std::string users = place == 0 ? "ab" : place == 1 ? "ac" : place == 2 ? "bc" : random_.word("ab ac bc abc abc");
      if (sliding != nullptr && place == 1 && random_.one_in(2)) users = "abc";
      if (&loop == sliding) users = random_.word("c c a");
      for (char user : users) axes[user - 'a'].push_back(&loop);
    }
    for (Loops& loops : axes) loops = random_.shuffled(loops);
    add_parameter("a", axes[0]);
    add_parameter("b", axes[1]);
    std::string guard;
    std::string left = read("a", axes[0], nullptr, guard);
    std::string right = read("b", axes[1], sliding, guard);
    std::string target = str("c[{}]", join_each(axes[2], [](const Loop* loop) { return loop->var; }));
    std::string statement = str("{} += {} * {}", target, left, right);
    if (!guard.empty()) {
      statement = random_.one_in(3)
                      ? str("if {}:\n                {}", guard, statement)
                      : str("{} += T.if_then_else({}, {}, T.{}(0)) * {}", target, guard, right, wide_type(), left);
    }
    std::string matches;
    for (size_t i = 0; i < axes.size(); ++i)
      matches += str("        {0} = T.match_buffer({0}_, {1}, '{2}')\n", "abc"[i], shape_of(axes[i]),
                     i < 2 ? dtype_ : wide_type());
    std::vector<Loop> nest = random_.shuffled(loops_);
    kernel =
        str("    @T.prim_func(private=True)\n    def kernel(a_: T.handle, b_: T.handle, c_: T.handle):\n{}{}"
            "        for {} in T.grid({}):\n            {}\n",
            declarations, matches, join_each(nest, [](const Loop& loop) { return loop.var; }),
            join_each(nest, [](const Loop& loop) { return loop.extent; }), statement);
    std::string call =
        str("R.call_tir(Module.kernel, (a, b), out_sinfo=R.Tensor({}, '{}'))", shape_of(axes[2]), wide_type());
    return random_.one_in(2) ? call : str("R.astype(R.nn.relu({}), 'float64')", call);
  }

  Random random_;
  std::string dtype_;
  std::vector<Loop> loops_;
  int64_t points_ = 1;
  Texts parameters_;
  RandomProgram program_;
};

}  // namespace

RandomProgram random_fold(uint64_t seed) { return FoldWriter(seed).run(); }

}  // namespace weft::testing
