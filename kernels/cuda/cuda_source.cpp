#include "kernels/cuda/cuda_source.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "ir/atomics.h"
#include "ir/facts.h"
#include "ir/print_loops.h"
#include "ir/tensor_cores.h"
#include "ir/unfused.h"
#include "kernels/checks.h"
#include "kernels/cuda/prelude.h"
#include "kernels/cuda/tensor_core_prelude.h"
#include "kernels/llvm/vector_math.h"
#include "kernels/lower_arithmetic.h"

namespace weft::kernels {

using namespace ir;

namespace {

// Halves are held as their bits, and bools are stored as bytes.
std::string_view type_name(DType dtype, bool in_memory = false) {
  static constexpr std::array<std::string_view, kDTypeCount> kNames = {"bool", "i8",  "i16", "i32", "i64", "u8", "u16",
                                                                       "u32",  "u64", "u16", "u16", "f32", "f64"};
  return dtype == DType::Bool && in_memory ? "u8" : kNames[static_cast<size_t>(dtype)];
}

std::string literal(const Expr& constant) {
  DType dtype = constant->dtype;
  int64_t number = constant->value.bits;
  if (dtype == DType::Bool) return number != 0 ? "true" : "false";
  if (dtype == DType::Int64 && number > INT32_MIN && number <= INT32_MAX)
    return str(fmt::runtime(number < 0 ? "({}ll)" : "{}ll"), number);
  if (dtype == DType::UInt32) return str("{}u", number);
  if (!is_float(dtype) || is_half(dtype)) return str("{}({:#x}ull)", type_name(dtype), stored_bits(constant));
  Scalar value = round_float(dtype, constant->value.as_float());
  if (!std::isfinite(value.as_float())) {
    return str("bits_as<{}>({}({:#x}ull))", type_name(dtype), type_name(unsigned_type(dtype)), stored_bits(constant));
  }
  std::string digits = str("{}", value.as_float());
  if (dtype == DType::Float32) return str("({}f)", scalar_text(dtype, value));
  return str("({}{})", digits, digits.find_first_of(".e") == std::string::npos ? ".0" : "");
}

std::string_view symbol(Op op) {
  switch (op) {
    case Op::Add: return "+";
    case Op::Sub: return "-";
    case Op::Mul: return "*";
    case Op::Div: return "/";
    case Op::Rem: return "%";
    case Op::Eq: return "==";
    case Op::Ne: return "!=";
    case Op::Lt: return "<";
    case Op::Le: return "<=";
    case Op::And: return "&";
    case Op::Or: return "|";
    case Op::Xor: return "^";
    case Op::Shl: return "<<";
    case Op::Shr: return ">>";
    default: broken_invariant("an operation was not lowered");
  }
}

constexpr int64_t kLongestInLine = 24;

// Small index arithmetic is written in line, and cannot overflow.
bool is_plain_index(const Expr& expr) {
  return expr->is_index && expr->size <= kLongestInLine && !any_node(expr, [](const Expr& node) {
           return node.is(Op::Const) && (node->value.bits > (1 << 24) || node->value.bits < -(1 << 24));
         });
}

// One lane of an operation whose operands are all evaluated.
std::string operation(const Expr& expr, const std::vector<std::string>& in) {
  std::string_view type = type_name(expr->dtype);
  std::string_view suffix = expr->dtype == DType::Float32 ? "f" : "";
  int width = bits_of(expr->dtype);
  std::string_view bits_type = type_name(unsigned_type(expr->dtype));
  switch (expr->op) {
    case Op::Cast:
      if (expr->dtype == DType::Float16) return str("to_half({})", in[0]);
      return expr[0]->dtype == DType::Float16 ? str("from_half({})", in[0]) : str("{}({})", type, in[0]);
    case Op::Reinterpret: return str("bits_as<{}>({})", type, in[0]);
    case Op::Not: return expr->dtype == DType::Bool ? "!" + in[0] : str("{}(~{})", type, in[0]);
    case Op::Neg: return str("(-{})", in[0]);
    case Op::Abs: return str("fabs{}({})", suffix, in[0]);
    case Op::Popcount: return str("{}(__popcll({}({})))", type, bits_type, in[0]);
    case Op::LeadingZeros: return str("{}(__clzll({}({})) - {})", type, bits_type, in[0], 64 - width);
    case Op::Math: return str("{}{}({})", expr->text == "roundeven" ? "rint" : expr->text, suffix, join(in));
    case Op::Select: return str("({} ? {} : {})", in[0], in[1], in[2]);
    case Op::Exchange: return str("{}(__shfl_xor_sync(~0u, +{}, {}))", type, in[0], *expr[1].as_int());
    default: break;
  }
  if (is_unfused(expr))
    return str("__{}{}_rn({})", width == 32 ? 'f' : 'd', expr.is(Op::Add) ? "add" : "sub", join(in));
  // Signed overflow is undefined in C++, so arithmetic that may wrap is unsigned.
  bool may_wrap = is_integer(expr->dtype) && (expr->op <= Op::Mul || expr.is(Op::Shl)) && !is_plain_index(expr);
  if (may_wrap)
    return str("{0}({1}({2}) {3} {1}({4}))", type, width == 64 ? "u64" : "u32", in[0], symbol(expr->op), in[1]);
  return str("{}({} {} {})", width < 32 && !is_comparison(expr->op) ? type : "", in[0], symbol(expr->op), in[1]);
}

// CUDA's functions want 64-bit operands unsigned, unless the sign matters.
std::string atomic_call(Op combiner, const Expr& target, const std::string& address, const std::string& operand) {
  std::string_view bits = type_name(unsigned_type(target->dtype));
  if (is_float(target->dtype))
    return str("atomic_extreme<{}, i{}, {}>({}, {});", combiner == Op::Max, bits.substr(1), bits, address, operand);
  std::string_view type = combiner == Op::Min || combiner == Op::Max ? type_name(target->dtype) : bits;
  return str("atomic{0:c}{1}(({2}*)({3}), {2}({4}));", upper_case(target->text[0]), target->text.substr(1), type,
             address, operand);
}

// What the GPU can move from a tensor to shared memory without a thread's waiting for it.
bool is_background_copy(const Store& store) {
  const Expr& to = store.target;
  return to->access.streaming && to->access.aligned && to->buffer->scope == Scope::Shared &&
         to->lanes == lanes_in_vector(to->dtype) && store.value.is(Op::Load) && store.value->access.aligned;
}

// The compiler would put the call under a branch, where no later pass over the same scores could share its result.
bool masks_a_call(const Expr& expr) {
  return expr.is(Op::Select) && expr->dtype == DType::Float32 && !expr[0]->loads &&
         any_node(expr[1], [](const Expr& part) { return part.is(Op::Math); });
}

bool allocates_shared(const Stmt& stmt) {
  return stmt.as<Allocate>() && stmt.as<Allocate>()->buffer->scope == Scope::Shared;
}

// As many as an H100's multiprocessor has shared memory for, and registers for their totals.
int64_t resident_core_blocks(const LoopFunction& kernel) {
  constexpr int64_t kSharedKibibytes = 228;
  const int64_t registers_in_lane = 65536 / threads_in_block(kernel);
  // Scores that are masked one by one each have a test and an address.
  bool has_masks = false;
  visit(kernel.body, [&](const Expr& node) { has_masks |= masks_a_call(node); });
  const int64_t other_registers = has_masks ? 80 : 40;
  int64_t blocks = std::min<int64_t>(kSharedKibibytes / ((requested_shared_bytes(kernel) >> 10) + 1), 4);
  // The products in one loop hold their totals at the same time.
  for_each_stmt(kernel.body, [&](const Stmt& stmt) {
    bool is_loop = stmt.as<For>() && stmt.as<For>()->kind == LoopKind::Serial;
    if (!is_loop && !stmt.as<Evaluate>()) return;
    std::unordered_set<Buffer> totals;
    int64_t registers = 0;
    visit(Body{stmt}, [&](const Expr& node) {
      if (node.is(Op::StartProduct) && totals.insert(node->buffer).second)
        registers += slices_of(node).totals_in_thread();
    });
    if (registers > 0) blocks = std::min(blocks, registers_in_lane / (registers + other_registers));
  });
  return blocks;
}

// Left alone, the compiler saves registers by waiting for each load in turn. Threads that sum tiles in registers are
// few and have many loads each, so it is told that 512 on a multiprocessor will do, or fewer if the grid is small.
std::string launch_bounds(const LoopFunction& kernel) {
  constexpr int64_t kEnoughThreads = 512;
  constexpr int64_t kMultiprocessors = 132;
  constexpr int64_t kManyValues = 64;
  int64_t threads = threads_in_block(kernel);
  if (uses_tensor_cores(kernel.body)) return str("{}, {}", threads, resident_core_blocks(kernel));
  int64_t values = 0;
  bool cooperates = false;
  for_each_stmt(kernel.body, [&](const Stmt& stmt) {
    cooperates |= stmt.as<Barrier>() || is_warp_op(stmt);
    if (stmt.as<Allocate>() && stmt.as<Allocate>()->buffer->scope == Scope::Local)
      values += element_count(stmt.as<Allocate>()->buffer).as_int().value_or(0);
  });
  if (!cooperates || values < kManyValues) return std::to_string(threads);
  int64_t blocks = kernel.body[0].as<For>()->axis.extent.as_int().value_or(INT32_MAX);
  int64_t wanted =
      std::min((kEnoughThreads + threads - 1) / threads, (blocks + kMultiprocessors - 1) / kMultiprocessors);
  return str("{}, {}", threads, std::max<int64_t>(wanted, 1));
}

// A value is one piece of text for each lane.
using Lanes = std::vector<std::string>;

class KernelWriter {
 public:
  explicit KernelWriter(const LoopFunction& kernel)
      : kernel_(kernel), messages_(check_messages(kernel.body)), core_type_(type_on_tensor_cores(kernel.body)) {}

  std::string run() {
    std::vector<Buffer> written = free_names(kernel_.body).written;
    std::vector<std::string> parameters;
    // With restricted pointers, loads take the read-only cache, and the compiler moves them past barriers.
    bool streams = false;
    visit(kernel_.body,
          [&](const Expr& node) { streams |= node->access.streaming && node->buffer->scope == Scope::Global; });
    // So what one thread writes before a barrier would not reach the others after it.
    const bool has_barriers = contains<Barrier>(kernel_.body);
    for (const Buffer& buffer : kernel_.buffers) {
      bool is_restricted = !streams && !(has_barriers && has(written, buffer));
      parameters.push_back(str("{}{}* {}{}", has(written, buffer) ? "" : "const ", type_name(buffer->dtype, true),
                               is_restricted ? "__restrict__ " : "", name(buffer)));
    }
    for (const Expr& scalar : kernel_.scalars)
      parameters.push_back(str("{} {}", type_name(scalar->dtype), name(scalar)));
    if (!messages_.empty()) append(parameters, {"FailureRecord* record", "i64 first_check"});
    Body body = kernel_.body;
    expand_erf_calls(body);
    lower_arithmetic(body);
    std::string head = str("extern \"C\" __global__ void __launch_bounds__({})\n{}({})", launch_bounds(kernel_),
                           kernel_.name, join(parameters));
    braces(head, [&] {
      line("if (!await_earlier_kernel()) return;");
      write(body);
    });
    return out_;
  }

 private:
  // The underscore keeps users' names apart from keywords, macros and temporaries.
  template <class Named>
  std::string name(const Named& named) {
    return names_.of(named) + "_";
  }

  void line(std::string_view text) { out_ += str("{:{}}{}\n", "", 2 * depth_, text); }

  std::string temporary(std::string_view type, const std::string& value) {
    std::string id = str("t{}", ++temporaries_);
    line(str("{} {}{};", type, id, value.empty() ? "" : " = " + value));
    return id;
  }

  template <class Write>
  void braces(std::string_view head, const Write& write) {
    auto known = values_;
    line(str("{} {{", head));
    ++depth_;
    write();
    --depth_;
    line("}");
    values_ = std::move(known);
  }

  void write_block(std::string_view head, const Body& body) {
    braces(head, [&] { write(body); });
  }

  static std::string wide_type(const Expr& access) {
    return str("Wide<{}, {}>", type_name(access->dtype, true), access->lanes);
  }

  // The mask of an aligned access is the same in every lane.
  Lanes load(const Expr& access) {
    Lanes lanes;
    if (access->access.aligned) {
      // Narrow elements are loaded as words, so that taking them apart does not come under the mask.
      int bytes = access->lanes * bytes_of(access->dtype);
      bool as_words = access->access.masked && bytes_of(access->dtype) < 4 && bytes >= 4;
      std::string type = as_words ? str("Wide<u32, {}>", bytes / 4) : wide_type(access);
      std::string there = str("*(const {}*)({})", type, address_of(access));
      std::string whole = temporary(type, access->access.masked ? "{}" : there);
      if (access->access.masked) line(str("if ({}) {} = {};", scalar(access[1]), whole, there));
      if (as_words) whole = temporary("const auto", str("bits_as<{}>({})", wide_type(access), whole));
      for (int lane = 0; lane < access->lanes; ++lane)
        lanes.push_back(str("{}({}.lane[{}])", type_name(access->dtype), whole, lane));
      return lanes;
    }
    Lanes index = index_of(access);
    Lanes mask = access->access.masked ? value(access[1]) : Lanes();
    for (int lane = 0; lane < access->lanes; ++lane) {
      std::string element = str("{}[{}]", name(access->buffer), index[lane]);
      lanes.push_back(temporary(str("const {}", type_name(access->dtype)),
                                mask.empty() ? element : str("{} ? {} : 0", mask[lane], element)));
    }
    return lanes;
  }

  std::string address_of(const Expr& access) { return str("{} + {}", name(access->buffer), index_of(access)[0]); }

  void write_product(const Expr& start) {
    auto [left, right] = slices_of(start);
    line(str("{}Slice<{}, {}>, Slice<{}, {}>>({}, {}, {});",
             is_half(left.dtype) ? str("start_product<{}, ", left.dtype == DType::BFloat16) : "add_tf32_product<",
             left.length, left.along_depth, right.length, right.along_depth, name(start->buffer), address_of(start[0]),
             address_of(start[1])));
  }

  Lanes lazy_choice(const Expr& expr) {
    std::string condition = scalar(expr[0]);
    Lanes result;
    for (int lane = 0; lane < expr->lanes; ++lane) result.push_back(temporary(type_name(expr->dtype), ""));
    for (size_t arm : {1, 2}) {
      braces(arm == 1 ? str("if ({})", condition) : "else", [&] {
        Lanes taken = value(expr[arm]);
        for (int lane = 0; lane < expr->lanes; ++lane) line(str("{} = {};", result[lane], taken[lane]));
      });
    }
    return result;
  }

  // The GPU has no 64-bit integer arithmetic of its own, so an int64 that is sure to be small is computed as an int.
  bool is_small(const Expr& expr) {
    constexpr Interval kSmall = {-0x1p30L, 0x1p30L};
    if (expr->dtype != DType::Int64 || expr->lanes != 1) return false;
    if (expr.is(Op::Var)) return small_vars_.contains(expr.get());
    if (auto found = smallness_.find(expr.get()); found != smallness_.end()) return found->second;
    bool operands_fit = expr.is(Op::Const) || expr.is(Op::Cast);
    if (expr.is(Op::Add) || expr.is(Op::Sub) || expr.is(Op::Mul) || expr.is(Op::Select))
      operands_fit = is_small(expr->operands.back()) && is_small(expr[expr.is(Op::Select) ? 1 : 0]);
    return smallness_[expr.get()] = operands_fit && ranges_.range(expr).within(kSmall);
  }

  // Its text has the type int if it is small, and otherwise its own.
  Lanes least(const Expr& expr) {
    if (auto found = values_.find(expr); found != values_.end()) return found->second;
    Lanes lanes = is_small(expr) ? Lanes{compute_small(expr)} : compute(expr);
    return values_[expr] = lanes;
  }

  std::string compute_small(const Expr& expr) {
    if (expr.is(Op::Var)) return name(expr);
    if (auto number = expr.as_int()) return str(fmt::runtime(*number < 0 ? "({})" : "{}"), *number);
    std::vector<std::string> in;
    for (const Expr& operand : expr->operands) in.push_back(least(operand)[0]);
    if (expr.is(Op::Cast)) return str("i32({})", in[0]);
    if (expr.is(Op::Select)) return temporary("const i32", operation(expr, in));
    std::string text = str("({} {} {})", in[0], symbol(expr->op), in[1]);
    return expr->size <= kLongestInLine ? text : temporary("const i32", text);
  }

  Lanes compute(const Expr& expr) {
    Lanes lanes;
    switch (expr->op) {
      case Op::Const: return {literal(expr)};
      case Op::Var:
        for (int lane = 0; lane < expr->lanes; ++lane)
          lanes.push_back(expr->lanes > 1 ? str("{}[{}]", name(expr), lane) : name(expr));
        return lanes;
      case Op::Load: return load(expr);
      case Op::IfThenElse: return lazy_choice(expr);
      case Op::CopiesInBackground: return {"kCopiesInBackground"};
      case Op::StartProduct: write_product(expr); return {};
      case Op::FinishProduct:
        if (core_type_ != DType::Float32) line(str("finish_product({});", name(expr->buffer)));
        return {};
      case Op::Prefetch: line(str("prefetch({} + {});", name(expr->buffer), scalar(expr[0]))); return {};
      case Op::Broadcast: lanes.assign(expr->lanes, scalar(expr[0])); return lanes;
      case Op::Ramp:
        for (int lane = 0; lane < expr->lanes; ++lane)
          lanes.push_back(str("({} + {} * {})", scalar(expr[0]), lane, scalar(expr[1])));
        return lanes;
      case Op::IsAligned: return {str("(u64({}) % {} == 0)", name(expr->buffer), expr->value.bits)};
      case Op::Shuffle: {
        Lanes both = value(expr[0]);
        append(both, value(expr[1]));
        for (char position : expr->text) lanes.push_back(both[static_cast<uint8_t>(position)]);
        return lanes;
      }
      case Op::Check:
        braces(str("if (!{})", scalar(expr[0])), [&] {
          line(str("return report(record, first_check + {}, {}, {});", check_number(messages_, expr), scalar(expr[2]),
                   scalar(expr[3])));
        });
        return value(expr[1]);
      default: break;
    }
    std::vector<Lanes> operands;
    bool needs_no_width = is_comparison(expr->op) || expr.is(Op::Cast);
    for (const Expr& operand : expr->operands) operands.push_back(needs_no_width ? least(operand) : value(operand));
    for (int lane = 0; lane < expr->lanes; ++lane) {
      std::vector<std::string> in;
      for (const Lanes& operand : operands) in.push_back(operand[operand.size() > 1 ? lane : 0]);
      std::string text = core_type_ && masks_a_call(expr) ? str("choose({})", join(in)) : operation(expr, in);
      // What is made of a few small numbers reads better in line.
      bool is_brief = expr->size <= kLongestInLine / 2 && expr->lanes == 1 && !expr->loads && !is_float(expr->dtype) &&
                      !expr.is(Op::Exchange);
      lanes.push_back(is_plain_index(expr) || is_brief ? text
                                                       : temporary(str("const {}", type_name(expr->dtype)), text));
    }
    return lanes;
  }

  Lanes value(const Expr& expr) {
    if (!is_small(expr)) return least(expr);
    return {expr.is(Op::Const) ? literal(expr) : str("i64({})", least(expr)[0])};
  }

  Lanes index_of(const Expr& access) {
    const Expr& index = access[0];
    if (!index.is(Op::Ramp) || !index[1].is(1)) return least(index);
    Lanes lanes = least(index[0]);
    for (int lane = 1; lane < index->lanes; ++lane) lanes.push_back(str("{} + {}", lanes[0], lane));
    return lanes;
  }

  std::string scalar(const Expr& expr) { return value(expr)[0]; }

  void write_store(const Store& store) {
    const Expr& target = store.target;
    if (is_background_copy(store)) {
      const Expr& from = store.value;
      std::vector<std::string> arguments = {address_of(target), address_of(from),
                                            from->access.masked ? scalar(from[1]) : "true"};
      return line(str("start_copy({});", join(arguments)));
    }
    Lanes lanes = value(store.value);
    if (auto combiner = atomic_combiner(target))
      return line(atomic_call(*combiner, target, address_of(target), lanes[0]));
    if (target->access.aligned)
      return line(str("*({0}*)({1}) = {0}{{{{{2}}}}};", wide_type(target), address_of(target), join(lanes)));
    Lanes index = index_of(target);
    Lanes mask = target->access.masked ? value(target[1]) : Lanes();
    for (int lane = 0; lane < target->lanes; ++lane) {
      line(str("{}{}[{}] = {};", mask.empty() ? "" : str("if ({}) ", mask[lane]), name(target->buffer), index[lane],
               lanes[lane]));
    }
  }

  // Returns the variable's type.
  std::string_view declare(const Expr& var, bool holds_small) {
    small_vars_.erase(var.get());
    if (holds_small) small_vars_.insert(var.get());
    return holds_small ? "i32" : type_name(var->dtype);
  }

  void write_loop(const For& loop) {
    std::string var = name(loop.axis.var);
    bool counts_small = is_small(loop.axis.extent);
    std::string extent = loop.kind >= LoopKind::Blocks ? "" : least(loop.axis.extent)[0];
    Facts::Scope scope(ranges_);
    ranges_.bind({loop.axis.var, minimum(size_var("counter"), maximum(loop.axis.extent - 1, 0))});
    std::string_view type = declare(loop.axis.var, counts_small);
    if (loop.kind == LoopKind::Blocks || loop.kind == LoopKind::Threads) {
      line(str("const {} {} = {}.x;", type, var, loop.kind == LoopKind::Blocks ? "blockIdx" : "threadIdx"));
      invariant(loop.kind == LoopKind::Blocks || !any_stmt(loop.body, allocates_shared),
                "a thread's own array is in shared memory");
      return write(loop.body);
    }
    if (loop.kind == LoopKind::Unrolled) line("#pragma unroll");
    write_block(str("for ({2} {0} = 0; {0} < {1}; ++{0})", var, extent, type), loop.body);
  }

  void write(const Stmt& stmt) {
    if (const auto* loop = stmt.as<For>()) return write_loop(*loop);
    if (const auto* store = stmt.as<Store>()) return write_store(*store);
    if (const auto* loop = stmt.as<While>()) {
      return braces("while (true)", [&] {
        line(str("if (!{}) break;", scalar(loop->condition)));
        write(loop->body);
      });
    }
    if (const auto* branch = stmt.as<If>()) {
      write_block(str("if ({})", scalar(branch->condition)), branch->then_body);
      if (!branch->else_body.empty()) write_block("else", branch->else_body);
    } else if (const auto* let = stmt.as<Let>()) {
      Lanes lanes = least(let->value);
      ranges_.bind(*let);
      line(str("const {} {}{};", declare(let->var, is_small(let->value)), name(let->var),
               lanes.size() > 1 ? "[] = {" + join(lanes) + "}" : " = " + lanes[0]));
    } else if (const auto* allocate = stmt.as<Allocate>()) {
      const Buffer& buffer = allocate->buffer;
      if (buffer->scope == Scope::Shared && core_type_)
        return line(str("auto* const {} = requested_shared<{}>();", name(buffer), type_name(buffer->dtype)));
      line(str("{}{} {}[{}];", buffer->scope == Scope::Shared ? "__shared__ __align__(16) " : "",
               type_name(buffer->dtype, true), name(buffer),
               std::max<int64_t>(element_count(buffer).as_int().value_or(1), 1)));
    } else if (const auto* evaluate = stmt.as<Evaluate>()) {
      value(evaluate->value);
    } else if (const auto* barrier = stmt.as<Barrier>()) {
      if (barrier->batches_in_flight) line(str("wait_for_copies<{}>();", *barrier->batches_in_flight));
      line("__syncthreads();");
    } else {
      line(stmt.as<Break>() ? "break;" : "continue;");
    }
  }

  void write(const Body& body) {
    Facts::Scope scope(ranges_);
    for (const Stmt& stmt : body) {
      // A load is good for one statement: the next may have changed the memory.
      values_.clear();
      smallness_.clear();
      write(stmt);
    }
  }

  const LoopFunction& kernel_;
  std::vector<std::string> messages_;
  std::optional<DType> core_type_;
  Names names_;
  ExprMap<Lanes> values_;
  /// Of loops and bindings alone. What a branch would add need not hold where the compiler hoists a value to.
  Facts ranges_;
  std::unordered_set<const ExprNode*> small_vars_;
  std::unordered_map<const ExprNode*, bool> smallness_;
  int temporaries_ = 0;
  int depth_ = 0;
  std::string out_;
};

}  // namespace

std::string cuda_source(const std::vector<const LoopFunction*>& kernels) {
  std::string source(kPrelude);
  source += tensor_core_prelude(kernels);
  for (const LoopFunction* kernel : kernels) source += "\n" + KernelWriter(*kernel).run();
  return source;
}

}  // namespace weft::kernels
