#include "ir/loop_interpreter.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "ir/arithmetic.h"
#include "ir/atomics.h"
#include "ir/race_detector.h"
#include "ir/tensor_cores.h"
#include "vm/base/shape.h"

namespace weft::ir {
namespace {

// An expression with its variables and buffers resolved to slots.
struct Code {
  Expr expr;
  Op op = Op::Const;
  Scalar value;
  size_t slot = 0;
  Arithmetic arithmetic;
  std::vector<Code> operands;
};

struct Step {
  const Stmt* stmt = nullptr;
  size_t slot = 0;
  bool has_barrier = false;
  std::vector<Code> exprs;
  std::vector<std::vector<Step>> bodies;
};
using Steps = std::vector<Step>;

struct Array {
  BufferMemory memory;
  std::vector<int64_t> shape;
  std::vector<int64_t> storage;
  // One thread's own, which no other can race for.
  bool is_private = false;
  RaceDetector races;
};

// An element of a streaming store to shared memory. It lands as late as it may, so that reading it early shows.
struct Copy {
  const Code* target = nullptr;
  int64_t position = 0;
  Scalar value;
  int64_t batch = 0;
};

// What one thread sees.
struct Frame {
  std::vector<Scalar> vars;
  std::vector<std::shared_ptr<Array>> arrays;
  Actor actor;
  std::vector<Copy> copies;
  int64_t batch = 0;
};

enum class Flow : uint8_t { Next, Break, Continue };

class Interpreter {
 public:
  explicit Interpreter(const Bindings& bindings) : bindings_(bindings) {}

  void run(const Body& body) { execute(resolve(body), start_); }
  Scalar run(const Expr& expr) { return value_of(resolve(expr), start_); }

 private:
  size_t var_slot(const Expr& var, bool binds) {
    auto [entry, added] = var_slots_.try_emplace(var, start_.vars.size());
    if (added) start_.vars.resize(start_.vars.size() + var->lanes);
    if (added && !binds) {
      auto found = bindings_.scalars.find(var);
      if (found == bindings_.scalars.end()) broken_invariant(str("variable {} is not bound", var->text));
      start_.vars.back() = found->second;
    }
    return entry->second;
  }

  size_t array_slot(const Buffer& buffer, bool binds, bool needs_shape) {
    auto [entry, added] = array_slots_.try_emplace(buffer, start_.arrays.size());
    size_t slot = entry->second;
    if (added) start_.arrays.emplace_back();
    if (added && !binds) {
      auto found = bindings_.buffers.find(buffer);
      if (found == bindings_.buffers.end()) broken_invariant(str("buffer {} is not bound", buffer->name));
      start_.arrays[slot] = std::make_shared<Array>(Array{found->second});
    }
    if (start_.arrays[slot] && needs_shape && start_.arrays[slot]->shape.empty()) {
      for (const Expr& extent : buffer->shape) start_.arrays[slot]->shape.push_back(run(extent).bits);
    }
    return slot;
  }

  Code resolve(const Expr& expr) {
    Code code{expr, expr->op, expr->value};
    for (const Expr& operand : expr->operands) code.operands.push_back(resolve(operand));
    if (expr.is(Op::Const)) code.value = convert(expr->value, expr->dtype, expr->dtype);
    if (expr.is(Op::Var)) code.slot = var_slot(expr, false);
    if (expr->buffer) code.slot = array_slot(expr->buffer, false, expr.is(Op::Load) && !expr->access.flat);
    if (expr->op >= Op::Cast && expr->op <= Op::Math) code.arithmetic = Arithmetic(*expr.get());
    if (auto combiner = expr.is(Op::Load) ? atomic_combiner(expr) : std::nullopt)
      code.arithmetic = Arithmetic(*binary(*combiner, expr, expr).get());
    return code;
  }

  Steps resolve(const Body& body) {
    Steps steps;
    for (const Stmt& stmt : body) {
      Step& step = steps.emplace_back(Step{&stmt, 0, stmt.as<Barrier>() != nullptr || is_warp_op(stmt)});
      for (const Expr* expr : own_exprs(stmt)) step.exprs.push_back(resolve(*expr));
      if (const auto* loop = stmt.as<For>()) step.slot = var_slot(loop->axis.var, true);
      if (const auto* let = stmt.as<Let>()) step.slot = var_slot(let->var, true);
      if (const auto* allocate = stmt.as<Allocate>()) {
        for (const Expr& extent : allocate->buffer->shape) step.exprs.push_back(resolve(extent));
        step.slot = array_slot(allocate->buffer, true, false);
      }
      for (const Body* inner : own_bodies(stmt)) {
        step.bodies.push_back(resolve(*inner));
        step.has_barrier |= std::ranges::any_of(step.bodies.back(), &Step::has_barrier);
      }
    }
    return steps;
  }

  // The element that one lane of an access touches, or -1 if it is masked off.
  int64_t locate(const Code& access, Frame& frame, int lane, bool writes) {
    const ExprNode& node = *access.expr.get();
    Array& array = *frame.arrays[access.slot];
    if (node.access.masked && value_of(access.operands.back(), frame, lane).bits == 0) return -1;
    int64_t position = 0;
    for (size_t axis = 0; axis < (node.access.flat ? 1 : array.shape.size()); ++axis) {
      int64_t index = value_of(access.operands[axis], frame, lane).bits;
      int64_t extent = node.access.flat ? array.memory.elements : array.shape[axis];
      if (index < 0 || index >= extent) {
        fail_at(node.location, "{} is {} at index {} on axis {}, whose extent is {}", node.buffer->name,
                writes ? "written" : "read", index, axis, extent);
      }
      position = position * extent + index;
    }
    auto address = reinterpret_cast<intptr_t>(array.memory.data) + position * bytes_of(node.dtype);
    if (node.access.aligned && lane == 0 && address % aligned_bytes(access.expr) != 0) {
      fail("{} is accessed at element {} as if that were aligned", node.buffer->name, position);
    }
    Use use = !writes ? Use::Read : atomic_combiner(access.expr) ? Use::AtomicUpdate : Use::Write;
    check_races(access, frame, position, use);
    return position;
  }

  void check_races(const Code& access, Frame& frame, int64_t position, Use use) const {
    Array& array = *frame.arrays[access.slot];
    if (parallel_depth_ > 0 && !array.is_private && !array.races.access(position, frame.actor, use))
      fail("parallel iterations race for element {} of {}", position, access.expr->buffer->name);
  }

  Scalar value_of(const Code& code, Frame& frame, int lane = 0) {
    auto operand = [&](size_t index) { return value_of(code.operands[index], frame, lane); };
    switch (code.op) {
      case Op::Const: return code.value;
      case Op::Var: return frame.vars[code.slot + (code.expr->lanes > 1 ? lane : 0)];
      case Op::Load: {
        int64_t position = locate(code, frame, lane, false);
        return position < 0 ? Scalar{} : read_element(code.expr->dtype, frame.arrays[code.slot]->memory.data, position);
      }
      case Op::Select: {
        std::array<Scalar, 2> arms = {operand(2), operand(1)};
        return arms[operand(0).bits];
      }
      case Op::IfThenElse: return operand(operand(0).bits != 0 ? 1 : 2);
      case Op::Check:
        if (operand(0).bits == 0) throw FailedCheck(code.expr, operand(2).bits, operand(3).bits);
        return operand(1);
      case Op::Ramp: return wrap_integer(code.expr->dtype, operand(0).as_unsigned() + lane * operand(1).as_unsigned());
      case Op::Broadcast: return operand(0);
      case Op::Shuffle: {
        int position = static_cast<uint8_t>(code.expr->text[lane]);
        return value_of(code.operands[position / code.expr[0]->lanes], frame, position % code.expr[0]->lanes);
      }
      case Op::CopiesInBackground: return {bindings_.copies_in_background ? 1 : 0};
      case Op::StartProduct: multiply_slices(code, frame); [[fallthrough]];
      case Op::FinishProduct:
      case Op::Prefetch: return {};
      case Op::Exchange: broken_invariant("a warp's operation is not a statement of its own");
      case Op::IsAligned:
        return {reinterpret_cast<intptr_t>(frame.arrays[code.slot]->memory.data) % code.value.bits == 0 ? 1 : 0};
      default: {
        Scalar a = operand(0);
        Scalar b = code.operands.size() > 1 ? operand(1) : a;
        if (is_division(code.op) && b.bits == 0 && !is_float(code.expr->dtype))
          fail_at(code.expr->location, "integer division by zero");
        return code.arithmetic.apply(a, b);
      }
    }
  }

  // One row or column of a slice.
  std::vector<double> read_line(const Code& first, Frame& frame, const CoreSlice& slice, int64_t index) {
    const BufferMemory& memory = frame.arrays[first.slot]->memory;
    int64_t start = locate(first, frame, 0, false);
    if (start * bytes_of(slice.dtype) % 1024 != 0 || start + slice.elements() > memory.elements)
      fail("no slice can start at element {}", start);
    std::vector<double> line(slice.depth());
    for (int64_t depth = 0; depth < slice.depth(); ++depth) {
      int64_t position = start + slice.place_of(index, depth);
      check_races(first, frame, position, Use::Read);
      line[depth] = read_element(first.expr->dtype, memory.data, position).as_float();
      if (slice.dtype == DType::Float32) line[depth] = round_to_tf32(static_cast<float>(line[depth]));
    }
    return line;
  }

  void multiply_slices(const Code& code, Frame& frame) {
    const SlicePair slices = slices_of(code.expr);
    auto* totals = static_cast<float*>(frame.arrays[code.slot]->memory.data);
    std::map<int64_t, std::vector<double>> rows;
    std::map<int64_t, std::vector<double>> columns;
    for (int64_t total = 0; total < slices.totals_in_thread(); ++total) {
      auto [row, column] = slices.point_of(frame.actor.thread, total);
      if (!rows.contains(row)) rows[row] = read_line(code.operands[0], frame, slices.left, row);
      if (!columns.contains(column)) columns[column] = read_line(code.operands[1], frame, slices.right, column);
      totals[total] = static_cast<float>(
          std::inner_product(rows[row].begin(), rows[row].end(), columns[column].begin(), double{totals[total]}));
    }
  }

  void store(const Step& step, Frame& frame) {
    const Code& target = step.exprs[1];
    // All lanes are computed before any is written.
    lanes_.clear();
    for (int lane = 0; lane < target.expr->lanes; ++lane) {
      Scalar value = value_of(step.exprs[0], frame, lane);
      lanes_.emplace_back(locate(target, frame, lane, true), value);
    }
    for (auto [position, value] : lanes_) {
      if (position < 0) continue;
      if (target.expr->access.streaming && target.expr->buffer->scope == Scope::Shared &&
          bindings_.copies_in_background) {
        frame.copies.push_back({&target, position, value, frame.batch});
        continue;
      }
      void* data = frame.arrays[target.slot]->memory.data;
      if (atomic_combiner(target.expr))
        value = target.arithmetic.apply(read_element(target.expr->dtype, data, position), value);
      write_element(target.expr->dtype, data, position, value);
    }
  }

  void allocate(const Step& step, Frame& frame, bool is_private) {
    const Buffer& buffer = step.stmt->as<Allocate>()->buffer;
    std::shared_ptr<Array>& array = frame.arrays[step.slot];
    if (!array || array.use_count() > 1) array = std::make_shared<Array>();
    array->shape.clear();
    for (const Code& extent : step.exprs) array->shape.push_back(value_of(extent, frame).bits);
    int64_t bytes = checked_size_bytes(buffer->dtype, array->shape);
    array->storage.assign(bytes / 8 + 1, 0);
    array->memory = {array->storage.data(), bytes / bytes_of(buffer->dtype)};
    array->is_private = is_private;
    array->races = {};
  }

  void run_parallel_loop(const Step& step, Frame& frame, int64_t turns) {
    LoopKind kind = step.stmt->as<For>()->kind;
    bool outermost = parallel_depth_++ == 0;
    if (kind == LoopKind::Threads && step.has_barrier) {
      std::vector<Frame> threads(turns, frame);
      for (int32_t thread = 0; thread < turns; ++thread)
        threads[thread].vars[step.slot] = {threads[thread].actor.thread = thread};
      execute_together(step.bodies[0], threads);
    } else {
      for (int64_t turn = 0; turn < turns; ++turn) {
        frame.vars[step.slot] = {turn};
        if (kind == LoopKind::Threads) frame.actor.thread = static_cast<int32_t>(turn);
        if (outermost) frame.actor = {turn};
        execute(step.bodies[0], frame);
      }
    }
    if (--parallel_depth_ > 0) return;
    for (const std::shared_ptr<Array>& array : frame.arrays) {
      if (array) array->races = {};
    }
  }

  Flow execute(const Step& step, Frame& frame) {
    const Stmt& stmt = *step.stmt;
    if (stmt.as<Store>()) {
      store(step, frame);
    } else if (const auto* let = stmt.as<Let>()) {
      for (int lane = 0; lane < let->var->lanes; ++lane)
        frame.vars[step.slot + lane] = value_of(step.exprs[0], frame, lane);
    } else if (const auto* loop = stmt.as<For>()) {
      int64_t turns = value_of(step.exprs[0], frame).bits;
      if (loop->kind >= LoopKind::Parallel) {
        run_parallel_loop(step, frame, turns);
        return Flow::Next;
      }
      for (int64_t turn = 0; turn < turns; ++turn) {
        frame.vars[step.slot] = {turn};
        if (execute(step.bodies[0], frame) == Flow::Break) break;
      }
    } else if (stmt.as<If>()) {
      return execute(step.bodies[value_of(step.exprs[0], frame).bits != 0 ? 0 : 1], frame);
    } else if (stmt.as<While>()) {
      while (value_of(step.exprs[0], frame).bits != 0 && execute(step.bodies[0], frame) != Flow::Break) {
      }
    } else if (const auto* made = stmt.as<Allocate>()) {
      allocate(step, frame, parallel_depth_ > 0 && made->buffer->scope != Scope::Shared);
    } else if (stmt.as<Evaluate>()) {
      value_of(step.exprs[0], frame);
    }
    return stmt.as<Break>() ? Flow::Break : stmt.as<Continue>() ? Flow::Continue : Flow::Next;
  }

  Flow execute(const Steps& steps, Frame& frame) {
    for (const Step& step : steps) {
      if (Flow flow = execute(step, frame); flow != Flow::Next) return flow;
    }
    return Flow::Next;
  }

  int64_t uniform_value(const Code& code, std::vector<Frame>& threads) {
    int64_t value = value_of(code, threads[0]).bits;
    for (Frame& thread : threads) {
      if (value_of(code, thread).bits != value) fail("a barrier is not reached by every thread of its block");
    }
    return value;
  }

  void exchange_values(const Step& step, std::vector<Frame>& threads) {
    const Code& code = step.exprs[0];
    for (size_t thread = 0; thread < threads.size(); ++thread)
      threads[thread].vars[step.slot] = value_of(code.operands[0], threads.at(thread ^ code.operands[1].value.bits));
  }

  void land_copies(Frame& thread, int batches_in_flight) const {
    ++thread.batch;
    std::erase_if(thread.copies, [&](const Copy& copy) {
      if (copy.batch >= thread.batch - batches_in_flight) return false;
      check_races(*copy.target, thread, copy.position, Use::Write);
      write_element(copy.target->expr->dtype, thread.arrays[copy.target->slot]->memory.data, copy.position, copy.value);
      return true;
    });
  }

  // A block's threads go through the statements that hold a barrier in step, and through the others one by one.
  void execute_together(const Steps& steps, std::vector<Frame>& threads) {
    for (const Step& step : steps) {
      if (!step.has_barrier) {
        for (Frame& thread : threads) {
          if (execute(step, thread) != Flow::Next) fail("a barrier is not reached by every thread of its block");
        }
      } else if (step.stmt->as<For>()) {
        for (int64_t turn = 0, turns = uniform_value(step.exprs[0], threads); turn < turns; ++turn) {
          for (Frame& thread : threads) thread.vars[step.slot] = {turn};
          execute_together(step.bodies[0], threads);
        }
      } else if (step.stmt->as<While>()) {
        while (uniform_value(step.exprs[0], threads) != 0) execute_together(step.bodies[0], threads);
      } else if (step.stmt->as<If>()) {
        execute_together(step.bodies[uniform_value(step.exprs[0], threads) != 0 ? 0 : 1], threads);
      } else if (const auto* barrier = step.stmt->as<Barrier>()) {
        for (Frame& thread : threads) {
          if (barrier->batches_in_flight) land_copies(thread, *barrier->batches_in_flight);
          ++thread.actor.phase;
        }
      } else {
        exchange_values(step, threads);
      }
    }
  }

  const Bindings& bindings_;
  ExprMap<size_t> var_slots_;
  std::unordered_map<Buffer, size_t> array_slots_;
  Frame start_;
  int parallel_depth_ = 0;
  std::vector<std::pair<int64_t, Scalar>> lanes_;
};

}  // namespace

FailedCheck::FailedCheck(Expr node, int64_t first_value, int64_t second_value)
    : Error(fill_values(node->text, std::to_string(first_value), std::to_string(second_value))),
      check(std::move(node)),
      first(first_value),
      second(second_value) {}

void interpret(const Body& body, const Bindings& bindings) { Interpreter(bindings).run(body); }

Scalar evaluate(const Expr& expr, const Bindings& bindings) { return Interpreter(bindings).run(expr); }

}  // namespace weft::ir
