#include "passes/schedule/least_work.h"

#include <algorithm>

#include "ir/simplify.h"
#include "ir/speculation.h"
#include "passes/schedule/cost.h"

namespace weft::passes {

using namespace ir;

namespace {

bool is_arithmetic(const Expr& expr) {
  return !expr->is_index && expr->dtype != DType::Bool &&
         ((expr->op >= Op::Add && expr->op <= Op::Max) || expr.is(Op::Neg) || expr.is(Op::Abs) || expr.is(Op::Math));
}

class Counter {
 public:
  explicit Counter(const Exprs& known) : known_(known) {}

  LeastWork run(const Body& body) {
    written_ = free_names(body).written;
    add_body(body);
    // Beside floats, integers are nearly always indices.
    const Polynomial& flops = float_nodes_ > 0 ? arithmetic_.floats : arithmetic_.integers;
    return {bytes(), flops.expr(), float64_nodes_ > float_nodes_ / 2, is_estimate_};
  }

 private:
  Expr bytes() const {
    Expr total = 0;
    for (const auto& [buffer, count] : accesses_) {
      Expr whole = with_safe_divisors(element_count(buffer));
      total = total + (is_known(whole, known_) ? minimum(whole, count.expr()) : count.expr()) * bytes_of(buffer->dtype);
    }
    return simplify(total);
  }

  // Bit n stands for the loop at depth n, and the last bit for all that are deeper too.
  using Loops = uint64_t;
  static constexpr Loops kAllLoops = ~Loops{0};
  static Loops loop_at(size_t depth) { return Loops{1} << std::min<size_t>(depth, 63); }

  struct Arithmetic {
    Polynomial floats;
    Polynomial integers;

    bool operator==(const Arithmetic&) const = default;
  };

  void add_body(const Body& body) {
    for (const Stmt& stmt : body) {
      seen_.clear();
      if (const auto* let = stmt.as<Let>()) {
        changes_with_[let->var] = add(let->value, true);
        continue;
      }
      if (const auto* allocate = stmt.as<Allocate>()) allocated_.push_back(allocate->buffer);
      Loops header = 0;
      for (const Expr* expr : own_exprs(stmt)) header |= add(*expr, stmt.as<Store>() != nullptr);
      if (const auto* branch = stmt.as<If>()) {
        add_either([&] { add_body(branch->then_body); }, [&] { add_body(branch->else_body); });
      } else if (const auto* loop = stmt.as<For>()) {
        std::optional<Polynomial> turns = most_turns(loop->axis.extent, facts_, known_);
        is_estimate_ |= !turns || !is_known(loop->axis.extent, known_);
        changes_with_[loop->axis.var] = header | loop_at(turns_.size());
        Facts::Scope scope(facts_);
        facts_.enter_loop(loop->axis);
        add_loop(loop->body, turns.value_or(kTypicalTurns));
      } else if (const auto* unbounded = stmt.as<While>()) {
        is_estimate_ = true;
        add_loop(unbounded->body, kTypicalTurns);
      }
    }
  }

  void add_loop(const Body& body, Polynomial turns) {
    turns_.push_back(std::move(turns));
    add_body(body);
    turns_.pop_back();
  }

  // Only one arm runs. The first that has any arithmetic stands for both.
  template <class First, class Second>
  void add_either(const First& first, const Second& second) {
    Arithmetic before = arithmetic_;
    first();
    Arithmetic after_first = arithmetic_;
    second();
    if (after_first.floats != before.floats) arithmetic_.floats = after_first.floats;
    if (after_first.integers != before.integers) arithmetic_.integers = after_first.integers;
    is_estimate_ |= arithmetic_ != before;
  }

  Polynomial turns_of(Loops loops) const {
    Polynomial turns = 1;
    for (size_t depth = 0; depth < turns_.size(); ++depth) {
      if ((loops & loop_at(depth)) != 0) turns = turns * turns_[depth];
    }
    return turns;
  }

  // Returns the loops that the value changes with. Addresses and conditions are not `counted` as arithmetic.
  Loops add(const Expr& expr, bool counted) {
    if (expr.is(Op::Var)) return changes_with_.contains(expr) ? changes_with_[expr] : 0;
    if (auto found = seen_.find(expr); found != seen_.end()) return found->second;
    Loops loops = 0;
    if (expr.is(Op::IfThenElse)) {
      loops = add(expr[0], false);
      add_either([&] { loops |= add(expr[1], counted); }, [&] { loops |= add(expr[2], counted); });
    } else {
      for (size_t i = 0; i < expr->operands.size(); ++i)
        loops |= add(expr[i], counted && !expr.is(Op::Load) && (!expr.is(Op::Check) || i == 1));
    }
    if (expr.is(Op::Load)) {
      add_access(expr->buffer, loops);
      if (expr->buffer->scope != Scope::Global || has(written_, expr->buffer) || is_private(expr->buffer))
        loops = kAllLoops;
    } else if (counted && is_arithmetic(expr)) {
      Polynomial& count = is_float(expr->dtype) ? arithmetic_.floats : arithmetic_.integers;
      count = count + turns_of(loops);
      float_nodes_ += is_float(expr->dtype) ? 1 : 0;
      float64_nodes_ += expr->dtype == DType::Float64 ? 1 : 0;
    }
    return seen_[expr] = loops;
  }

  void add_access(const Buffer& buffer, Loops loops) {
    if (buffer->scope != Scope::Global || is_private(buffer)) return;
    auto entry = std::ranges::find(accesses_, buffer, &std::pair<Buffer, Polynomial>::first);
    if (entry == accesses_.end()) entry = accesses_.insert(entry, {buffer, 0});
    entry->second = entry->second + turns_of(loops);
  }

  bool is_private(const Buffer& buffer) const { return has(allocated_, buffer); }

  const Exprs& known_;
  Facts facts_;
  std::vector<Buffer> written_;
  std::vector<Buffer> allocated_;
  std::vector<Polynomial> turns_;
  ExprMap<Loops> changes_with_;
  /// The parts of the present statement that have been counted.
  ExprMap<Loops> seen_;
  std::vector<std::pair<Buffer, Polynomial>> accesses_;
  Arithmetic arithmetic_;
  int float_nodes_ = 0;
  int float64_nodes_ = 0;
  bool is_estimate_ = false;
};

}  // namespace

LeastWork least_work_of(const Body& body, const Exprs& known) { return Counter(known).run(body); }

std::optional<Polynomial> most_turns(const Expr& extent, const Facts& facts, const Exprs& known) {
  std::optional<Polynomial> most = extent->is_index ? facts.bound(Polynomial::of(extent), true) : std::nullopt;
  if (!most || !is_known(most->expr(), known)) return std::nullopt;
  return Polynomial::of(simplify(maximum(with_safe_divisors(most->expr()), 0)));
}

}  // namespace weft::passes
