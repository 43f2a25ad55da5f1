#include "kernels/llvm/kernel_builder.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicsX86.h>
#include <llvm/IR/Module.h>

#include <map>

#include "ir/unfused.h"
#include "kernels/checks.h"
#include "kernels/llvm/endless_loops.h"
#include "kernels/llvm/vector_math.h"
#include "kernels/lower_arithmetic.h"
#include "vm/base/kernel_interface.h"

namespace weft::kernels {

using namespace ir;
using llvm::BasicBlock;
using llvm::Value;

namespace {

// Larger arrays come from the thread's workspace, since a worker's stack is finite.
constexpr int64_t kLargestStackBytes = 16 << 10;
constexpr int64_t kCacheLineBytes = 64;

// What the functions of one kernel share.
struct Kernel {
  llvm::Module& module;
  std::vector<std::string> messages;
  Exprs endless_counters;
  int64_t workspace_slots = 0;
};

// Builds one function: a kernel, or the body of one of its parallel loops.
class FunctionBuilder {
 public:
  explicit FunctionBuilder(Kernel& kernel) : kernel_(kernel), builder_(kernel.module.getContext()) {
    llvm::FastMathFlags flags;
    flags.setAllowContract();
    builder_.setFastMathFlags(flags);
  }

  // The function reads the buffers and scalars of `source` from an array of 8-byte slots. With `range`, it is a
  // ParallelBody that runs the body for each value of that counter; without, a CpuKernel.
  llvm::Function* build(const LoopFunction& source, const Expr& range) {
    std::vector<llvm::Type*> fixed = {builder_.getPtrTy()};
    if (range) fixed.resize(3, builder_.getInt64Ty());
    std::vector<llvm::Type*> slots(source.buffers.size(), builder_.getPtrTy());
    for (const Expr& scalar : source.scalars) slots.push_back(type_of(scalar));

    // The work is in an inner function, whose parameters can say that the buffers do not overlap.
    std::vector<llvm::Type*> parameters = slots;
    append(parameters, fixed);
    function_ = start_function(source.name + ".body", parameters, false);
    function_->addFnAttr(llvm::Attribute::AlwaysInline);
    unsigned next = 0;
    for (const Buffer& buffer : source.buffers) {
      function_->addParamAttr(next, llvm::Attribute::NoAlias);
      buffers_[buffer] = function_->getArg(next++);
    }
    for (const Expr& scalar : source.scalars) vars_[scalar] = function_->getArg(next++);
    context_ = function_->getArg(next);
    if (range) {
      emit_loop(range, function_->getArg(next + 1), function_->getArg(next + 2), source.body);
    } else {
      emit(source.body);
    }
    builder_.CreateRet(builder_.getInt32(0));

    fixed.insert(fixed.begin(), builder_.getPtrTy());
    llvm::Function* outer = start_function(source.name, fixed, !range);
    std::vector<Value*> arguments;
    for (size_t i = 0; i < slots.size(); ++i)
      arguments.push_back(builder_.CreateLoad(slots[i], at_offset(outer->getArg(0), 8 * i)));
    for (unsigned i = 1; i < fixed.size(); ++i) arguments.push_back(outer->getArg(i));
    builder_.CreateRet(builder_.CreateCall(function_, arguments));
    return outer;
  }

 private:
  struct Loop {
    BasicBlock* next_turn;
    BasicBlock* exit;
  };

  llvm::Function* start_function(const std::string& name, const std::vector<llvm::Type*>& parameters, bool exported) {
    auto* function = llvm::Function::Create(
        llvm::FunctionType::get(builder_.getInt32Ty(), parameters, false),
        exported ? llvm::Function::ExternalLinkage : llvm::Function::InternalLinkage, name, kernel_.module);
    function->setDoesNotThrow();
    // Otherwise LLVM would split 512-bit vectors in two.
    function->addFnAttr("min-legal-vector-width", "512");
    function->addFnAttr("tune-cpu", "generic");
    builder_.SetInsertPoint(BasicBlock::Create(builder_.getContext(), "entry", function));
    return function;
  }

  // Halves are held as their bits.
  llvm::Type* type_of(DType dtype, int lanes) {
    llvm::Type* element = builder_.getIntNTy(dtype == DType::Bool ? 1 : bits_of(dtype));
    if (is_float(dtype) && !is_half(dtype))
      element = dtype == DType::Float32 ? builder_.getFloatTy() : builder_.getDoubleTy();
    return lanes == 1 ? element : llvm::FixedVectorType::get(element, lanes);
  }
  llvm::Type* type_of(const Expr& expr) { return type_of(expr->dtype, expr->lanes); }
  llvm::Type* stored_type(DType dtype, int lanes) {
    return type_of(dtype == DType::Bool ? DType::UInt8 : dtype, lanes);
  }

  BasicBlock* new_block(const char* name) { return BasicBlock::Create(builder_.getContext(), name, function_); }
  Value* at_offset(Value* base, size_t bytes) { return builder_.CreateConstGEP1_64(builder_.getInt8Ty(), base, bytes); }

  Value* on_stack(llvm::Type* type, int64_t count) {
    llvm::IRBuilder<> entry(&function_->getEntryBlock(), function_->getEntryBlock().begin());
    llvm::AllocaInst* memory = entry.CreateAlloca(llvm::ArrayType::get(type, count));
    if (count >= kCacheLineBytes) memory->setAlignment(llvm::Align(kCacheLineBytes));
    return memory;
  }

  Value* call_service(size_t offset, llvm::Type* result, std::vector<Value*> arguments) {
    arguments.insert(arguments.begin(), context_);
    std::vector<llvm::Type*> types;
    for (Value* argument : arguments) types.push_back(argument->getType());
    Value* service = builder_.CreateLoad(builder_.getPtrTy(), at_offset(context_, offset));
    return builder_.CreateCall(llvm::FunctionType::get(result, types, false), service, arguments);
  }

  // Goes on if `ok`; otherwise runs `before_leaving` and returns a failure.
  void leave_unless(Value* ok, const std::function<void()>& before_leaving = [] {}) {
    BasicBlock* passed = new_block("passed");
    BasicBlock* failed = new_block("failed");
    builder_.CreateCondBr(ok, passed, failed);
    builder_.SetInsertPoint(failed);
    auto known = values_;
    before_leaving();
    values_ = std::move(known);
    builder_.CreateRet(builder_.getInt32(1));
    builder_.SetInsertPoint(passed);
  }

  void report(int64_t check, const Expr& first, const Expr& second) {
    call_service(offsetof(KernelContext, report), builder_.getVoidTy(),
                 {builder_.getInt64(check), value(first), value(second)});
  }

  Value* address(const Expr& access, Value* index) {
    return builder_.CreateGEP(stored_type(access->dtype, 1), buffers_.at(access->buffer), index);
  }

  static bool is_contiguous(const Expr& access) {
    return access->lanes == 1 || (access[0].is(Op::Ramp) && access[0][1].is(1));
  }
  Value* first_address(const Expr& access) {
    return address(access, value(access->lanes == 1 ? access[0] : access[0][0]));
  }
  static llvm::Align alignment(const Expr& access) {
    return llvm::Align(access->access.aligned ? aligned_bytes(access) : bytes_of(access->dtype));
  }

  Value* load(const Expr& access) {
    llvm::Type* type = stored_type(access->dtype, access->lanes);
    Value* mask = access->access.masked ? value(access[1]) : nullptr;
    Value* loaded = llvm::Constant::getNullValue(type);
    if (is_contiguous(access)) {
      loaded = mask != nullptr ? static_cast<Value*>(builder_.CreateMaskedLoad(type, first_address(access),
                                                                               alignment(access), mask, loaded))
                               : builder_.CreateAlignedLoad(type, first_address(access), alignment(access));
    } else if (mask == nullptr && access[0].is(Op::Ramp) && access[0][1].is(2)) {
      // Two vectors, which overlap so as to end with the last element, hold every other one.
      Value* second = address(access, builder_.CreateAdd(value(access[0][0]), builder_.getInt64(access->lanes - 1)));
      std::vector<int> positions(access->lanes);
      for (int lane = 0; lane < access->lanes; ++lane) positions[lane] = 2 * lane + (2 * lane < access->lanes ? 0 : 1);
      loaded = builder_.CreateShuffleVector(builder_.CreateAlignedLoad(type, first_address(access), alignment(access)),
                                            builder_.CreateAlignedLoad(type, second, alignment(access)), positions);
    } else if (mask == nullptr && access[0].is(Op::Ramp)) {
      // A fixed stride needs no vector of addresses.
      for (int lane = 0; lane < access->lanes; ++lane) {
        Value* index =
            builder_.CreateAdd(value(access[0][0]), builder_.CreateMul(value(access[0][1]), builder_.getInt64(lane)));
        loaded = builder_.CreateInsertElement(loaded,
                                              builder_.CreateLoad(type->getScalarType(), address(access, index)), lane);
      }
    } else {
      loaded = builder_.CreateMaskedGather(type, address(access, value(access[0])), alignment(access), mask, loaded);
    }
    return access->dtype == DType::Bool ? builder_.CreateIsNotNull(loaded) : loaded;
  }

  void store(const Store& stmt) {
    const Expr& target = stmt.target;
    invariant(is_contiguous(target), "a vector store is not contiguous");
    Value* stored = builder_.CreateZExtOrBitCast(value(stmt.value), stored_type(target->dtype, target->lanes));
    if (target->access.masked) {
      builder_.CreateMaskedStore(stored, first_address(target), alignment(target), value(target[1]));
      return;
    }
    llvm::StoreInst* instruction = builder_.CreateAlignedStore(stored, first_address(target), alignment(target));
    if (!target->access.streaming) return;
    instruction->setMetadata(
        llvm::LLVMContext::MD_nontemporal,
        llvm::MDNode::get(builder_.getContext(), llvm::ConstantAsMetadata::get(builder_.getInt32(1))));
  }

  Value* convert(const Expr& expr, Value* from) {
    llvm::Type* type = type_of(expr);
    llvm::Type* half = type->getWithNewType(builder_.getHalfTy());
    if (expr->dtype == DType::Float16) return builder_.CreateBitCast(builder_.CreateFPTrunc(from, half), type);
    if (expr[0]->dtype == DType::Float16) {
      // Without the fence LLVM narrows what follows to half arithmetic, which x86 does by lanes or by library calls.
      return builder_.CreateArithmeticFence(builder_.CreateFPExt(builder_.CreateBitCast(from, half), type), type);
    }
    return builder_.CreateCast(
        llvm::CastInst::getCastOpcode(from, is_signed(expr[0]->dtype), type, is_signed(expr->dtype)), from, type);
  }

  Value* call_math(const Expr& expr, const std::vector<Value*>& operands) {
    static const std::map<std::string_view, llvm::Intrinsic::ID> kInstructions = {
        {"sqrt", llvm::Intrinsic::sqrt},
        {"floor", llvm::Intrinsic::floor},
        {"ceil", llvm::Intrinsic::ceil},
        {"trunc", llvm::Intrinsic::trunc},
        {"roundeven", llvm::Intrinsic::roundeven}};
    if (auto found = kInstructions.find(expr->text); found != kInstructions.end())
      return builder_.CreateUnaryIntrinsic(found->second, operands[0]);
    llvm::Type* element = type_of(expr->dtype, 1);
    llvm::FunctionCallee callee = kernel_.module.getOrInsertFunction(
        expr->text + (expr->dtype == DType::Float32 ? "f" : ""),
        llvm::FunctionType::get(element, std::vector(operands.size(), element), false));
    auto* function = llvm::cast<llvm::Function>(callee.getCallee());
    function->setDoesNotAccessMemory();
    function->setDoesNotThrow();
    function->setWillReturn();
    // LLVM must not swap it for another function, which the runtime might not define.
    function->addFnAttr(llvm::Attribute::NoBuiltin);
    if (expr->lanes == 1) return builder_.CreateCall(callee, operands);
    Value* result = llvm::PoisonValue::get(type_of(expr));
    for (int lane = 0; lane < expr->lanes; ++lane) {
      std::vector<Value*> in;
      for (Value* operand : operands) in.push_back(builder_.CreateExtractElement(operand, lane));
      result = builder_.CreateInsertElement(result, builder_.CreateCall(callee, in), lane);
    }
    return result;
  }

  Value* operate(const Expr& expr, const std::vector<Value*>& in) {
    using Binary = llvm::Instruction;
    using Compare = llvm::CmpInst;
    DType dtype = expr[0]->dtype;
    llvm::IRBuilderBase::FastMathFlagGuard restore_flags(builder_);
    if (is_unfused(expr)) builder_.clearFastMathFlags();
    auto by_type = [&](auto floats, auto with_sign, auto without) {
      return is_float(dtype) ? floats : is_signed(dtype) ? with_sign : without;
    };
    auto binary = [&](Binary::BinaryOps op) { return builder_.CreateBinOp(op, in[0], in[1]); };
    auto compare = [&](Compare::Predicate op) { return builder_.CreateCmp(op, in[0], in[1]); };
    switch (expr->op) {
      case Op::Cast: return convert(expr, in[0]);
      case Op::Reinterpret: return builder_.CreateBitCast(in[0], type_of(expr));
      case Op::Add: return binary(by_type(Binary::FAdd, Binary::Add, Binary::Add));
      case Op::Sub: return binary(by_type(Binary::FSub, Binary::Sub, Binary::Sub));
      case Op::Mul: return binary(by_type(Binary::FMul, Binary::Mul, Binary::Mul));
      case Op::Div: return binary(by_type(Binary::FDiv, Binary::SDiv, Binary::UDiv));
      case Op::Rem: return binary(is_signed(dtype) ? Binary::SRem : Binary::URem);
      case Op::Eq: return compare(by_type(Compare::FCMP_OEQ, Compare::ICMP_EQ, Compare::ICMP_EQ));
      case Op::Ne: return compare(by_type(Compare::FCMP_UNE, Compare::ICMP_NE, Compare::ICMP_NE));
      case Op::Lt: return compare(by_type(Compare::FCMP_OLT, Compare::ICMP_SLT, Compare::ICMP_ULT));
      case Op::Le: return compare(by_type(Compare::FCMP_OLE, Compare::ICMP_SLE, Compare::ICMP_ULE));
      case Op::And: return binary(Binary::And);
      case Op::Or: return binary(Binary::Or);
      case Op::Xor: return binary(Binary::Xor);
      case Op::Shl: return binary(Binary::Shl);
      case Op::Shr: return binary(is_signed(dtype) ? Binary::AShr : Binary::LShr);
      case Op::Not: return builder_.CreateNot(in[0]);
      case Op::Neg: return builder_.CreateFNeg(in[0]);
      case Op::Abs: return builder_.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, in[0]);
      case Op::Popcount: return builder_.CreateUnaryIntrinsic(llvm::Intrinsic::ctpop, in[0]);
      case Op::LeadingZeros: return builder_.CreateBinaryIntrinsic(llvm::Intrinsic::ctlz, in[0], builder_.getFalse());
      case Op::Math: return call_math(expr, in);
      case Op::Select: return builder_.CreateSelect(in[0], in[1], in[2]);
      case Op::Broadcast: return builder_.CreateVectorSplat(expr->lanes, in[0]);
      case Op::Shuffle: {
        std::vector<int> positions;
        for (char position : expr->text) positions.push_back(static_cast<uint8_t>(position));
        Value* picked = builder_.CreateShuffleVector(in[0], in[1], positions);
        return expr->lanes > 1 ? picked : builder_.CreateExtractElement(picked, uint64_t{0});
      }
      case Op::Ramp: {
        Value* offsets = builder_.CreateMul(builder_.CreateStepVector(type_of(expr)),
                                            builder_.CreateVectorSplat(expr->lanes, in[1]));
        return builder_.CreateAdd(builder_.CreateVectorSplat(expr->lanes, in[0]), offsets);
      }
      default: broken_invariant("an operation was not lowered");
    }
  }

  // Runs `arm(true)` or `arm(false)`, and joins up again.
  void branch(Value* condition, const std::function<void(bool)>& arm) {
    std::array blocks = {new_block("then"), new_block("else")};
    BasicBlock* join = new_block("join");
    builder_.CreateCondBr(condition, blocks[0], blocks[1]);
    for (BasicBlock* block : blocks) {
      auto known = values_;
      builder_.SetInsertPoint(block);
      arm(block == blocks[0]);
      builder_.CreateBr(join);
      values_ = std::move(known);
    }
    builder_.SetInsertPoint(join);
  }

  Value* compute(const Expr& expr) {
    switch (expr->op) {
      case Op::Const: {
        Value* bits = builder_.getIntN(expr->dtype == DType::Bool ? 1 : bits_of(expr->dtype), stored_bits(expr));
        return builder_.CreateBitCast(bits, type_of(expr));
      }
      case Op::Var: return vars_.at(expr);
      case Op::Load: return load(expr);
      case Op::IsAligned: {
        Value* start = builder_.CreatePtrToInt(buffers_.at(expr->buffer), builder_.getInt64Ty());
        return builder_.CreateIsNull(builder_.CreateAnd(start, expr->value.bits - 1));
      }
      case Op::Prefetch: {
        // For reading, into the second-level cache, as data.
        Value* place =
            builder_.CreateGEP(stored_type(expr->buffer->dtype, 1), buffers_.at(expr->buffer), value(expr[0]));
        return builder_.CreateIntrinsic(llvm::Intrinsic::prefetch, {builder_.getPtrTy()},
                                        {place, builder_.getInt32(0), builder_.getInt32(2), builder_.getInt32(1)});
      }
      case Op::Check:
        leave_unless(value(expr[0]), [&] { report(check_number(kernel_.messages, expr), expr[2], expr[3]); });
        return value(expr[1]);
      case Op::IfThenElse: {
        Value* result = on_stack(type_of(expr), 1);
        branch(value(expr[0]), [&](bool taken) { builder_.CreateStore(value(expr[taken ? 1 : 2]), result); });
        return builder_.CreateLoad(type_of(expr), result);
      }
      default: {
        std::vector<Value*> operands;
        for (const Expr& operand : expr->operands) operands.push_back(value(operand));
        return operate(expr, operands);
      }
    }
  }

  Value* value(const Expr& expr) {
    if (expr->operands.empty()) return compute(expr);
    if (auto found = values_.find(expr.get()); found != values_.end()) return found->second;
    Value* computed = compute(expr);
    return values_[expr.get()] = computed;
  }

  // Returns the jump back to the top.
  llvm::BranchInst* emit_while(const std::function<Value*()>& condition, const Body& body,
                               const std::function<void()>& between_turns) {
    BasicBlock* top = new_block("loop");
    BasicBlock* inside = new_block("body");
    loops_.push_back({new_block("next"), new_block("exit")});
    builder_.CreateBr(top);
    builder_.SetInsertPoint(top);
    Value* goes_on = condition();
    builder_.CreateCondBr(goes_on, inside, loops_.back().exit);
    builder_.SetInsertPoint(inside);
    emit(body);
    builder_.CreateBr(loops_.back().next_turn);
    builder_.SetInsertPoint(loops_.back().next_turn);
    between_turns();
    llvm::BranchInst* back = builder_.CreateBr(top);
    builder_.SetInsertPoint(loops_.back().exit);
    loops_.pop_back();
    return back;
  }

  void emit_loop(const Expr& var, Value* begin, Value* end, const Body& body, bool unrolled = false,
                 bool is_watched = false) {
    Value* counter = on_stack(builder_.getInt64Ty(), 1);
    builder_.CreateStore(begin, counter);
    llvm::BranchInst* back = emit_while(
        [&] {
          return builder_.CreateICmpSLT(vars_[var] = builder_.CreateLoad(builder_.getInt64Ty(), counter, var->text),
                                        end);
        },
        body,
        [&] {
          builder_.CreateStore(builder_.CreateNSWAdd(vars_[var], builder_.getInt64(1)), counter);
          if (is_watched) stop_if_cancelled();
        });
    if (!unrolled) return;
    llvm::LLVMContext& context = builder_.getContext();
    llvm::MDNode* hints = llvm::MDNode::getDistinct(
        context, {nullptr, llvm::MDNode::get(context, llvm::MDString::get(context, "llvm.loop.unroll.full"))});
    hints->replaceOperandWith(0, hints);
    back->setMetadata(llvm::LLVMContext::MD_loop, hints);
  }

  void emit_parallel_loop(const For& loop) {
    FreeNames names = free_names(loop.body);
    std::erase(names.vars, loop.axis.var);
    LoopFunction outlined{function_->getName().str() + ".task", names.buffers, names.vars, loop.body};
    llvm::Function* task = FunctionBuilder(kernel_).build(outlined, loop.axis.var);
    Value* captures = on_stack(builder_.getInt64Ty(), std::ssize(names.buffers) + std::ssize(names.vars));
    size_t slot = 0;
    for (const Buffer& buffer : names.buffers)
      builder_.CreateStore(buffers_.at(buffer), at_offset(captures, 8 * slot++));
    for (const Expr& var : names.vars) builder_.CreateStore(vars_.at(var), at_offset(captures, 8 * slot++));
    Value* count = value(loop.axis.extent);
    branch(builder_.CreateICmpSGT(count, builder_.getInt64(1)), [&](bool several) {
      Value* status =
          several ? call_service(offsetof(KernelContext, parallel_for), builder_.getInt32Ty(), {task, captures, count})
                  : builder_.CreateCall(task, {captures, context_, builder_.getInt64(0), count});
      leave_unless(builder_.CreateIsNull(status));
    });
  }

  void allocate(const Buffer& buffer) {
    Expr count = element_count(buffer);
    if (count.as_int().value_or(INT64_MAX) <= kLargestStackBytes / bytes_of(buffer->dtype)) {
      buffers_[buffer] = on_stack(stored_type(buffer->dtype, 1), std::max<int64_t>(*count.as_int(), 1));
      return;
    }
    Body size = {Evaluate{maximum(count, 0) * bytes_of(buffer->dtype)}};
    lower_arithmetic(size);
    buffers_[buffer] =
        call_service(offsetof(KernelContext, workspace), builder_.getPtrTy(),
                     {builder_.getInt64(kernel_.workspace_slots++), value(size[0].as<Evaluate>()->value)});
    leave_unless(builder_.CreateIsNotNull(buffers_[buffer]));
  }

  void stop_if_cancelled() {
    llvm::LoadInst* flag = builder_.CreateAlignedLoad(
        builder_.getInt64Ty(), at_offset(context_, offsetof(KernelContext, cancelled)), llvm::Align(8));
    flag->setAtomic(llvm::AtomicOrdering::Monotonic);
    leave_unless(builder_.CreateIsNull(flag), [&] { report(KernelFailure::kCancelled, 0, 0); });
  }

  void emit(const Stmt& stmt) {
    if (const auto* loop = stmt.as<For>()) {
      if (loop->kind == LoopKind::Parallel) return emit_parallel_loop(*loop);
      emit_loop(loop->axis.var, builder_.getInt64(0), value(loop->axis.extent), loop->body,
                loop->kind == LoopKind::Unrolled, has(kernel_.endless_counters, loop->axis.var));
    } else if (const auto* repeat = stmt.as<While>()) {
      emit_while([&] { return value(repeat->condition); }, repeat->body, [&] { stop_if_cancelled(); });
    } else if (const auto* choice = stmt.as<If>()) {
      branch(value(choice->condition), [&](bool taken) { emit(taken ? choice->then_body : choice->else_body); });
    } else if (const auto* let = stmt.as<Let>()) {
      Value* bound = value(let->value);
      vars_[let->var] = bound;
    } else if (const auto* assignment = stmt.as<Store>()) {
      store(*assignment);
    } else if (const auto* allocation = stmt.as<Allocate>()) {
      allocate(allocation->buffer);
    } else if (const auto* evaluate = stmt.as<Evaluate>()) {
      value(evaluate->value);
    } else if (stmt.as<Barrier>()) {
      builder_.CreateIntrinsic(llvm::Intrinsic::x86_sse_sfence, {}, {});
    } else {
      builder_.CreateBr(stmt.as<Break>() ? loops_.back().exit : loops_.back().next_turn);
      builder_.SetInsertPoint(new_block("unreachable"));
    }
  }

  void emit(const Body& body) {
    for (const Stmt& stmt : body) {
      // A load is good for one statement: the next may have changed the memory.
      values_.clear();
      emit(stmt);
    }
  }

  Kernel& kernel_;
  llvm::IRBuilder<> builder_;
  llvm::Function* function_ = nullptr;
  Value* context_ = nullptr;
  ExprMap<Value*> vars_;
  std::unordered_map<Buffer, Value*> buffers_;
  std::unordered_map<const ExprNode*, Value*> values_;
  std::vector<Loop> loops_;
};

}  // namespace

void build_kernel(const LoopFunction& kernel, llvm::Module& module) {
  Kernel shared{module, check_messages(kernel.body), counters_of_endless_loops(kernel.body)};
  LoopFunction lowered = kernel;
  expand_vector_math(lowered.body);
  lower_arithmetic(lowered.body);
  FunctionBuilder(shared).build(lowered, {});
}

}  // namespace weft::kernels
