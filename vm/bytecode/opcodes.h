// The instruction set, described once. This table drives encoding, verification and disassembly.
//
// Code is a sequence of 32-bit words: an opcode, then its operands. A frame has scalar registers (int64, or the bits
// of a float64) and tensor registers. An operand is one word; `*` marks a list, which is a count and then its items.
//
//   s S  scalar register, read or written     t T  tensor register, read or written
//   x    tensor register, emptied             a    kernel argument (see ArgumentKind)
//   i    immediate, or kAny                   y    DType         Y  DType, or kAny      d  DeviceKind
//   j    position in the code                 m    string        c  constant            f  function
//   r    region of this function              l    launch
//
// Opcodes are stored in files: new ones go at the end.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace weft::bytecode {

// clang-format off
#define WEFT_OPCODES(X)                                                                                              \
  /* Size arithmetic. Overflow and division by zero are errors. */                                                   \
  X(Add,         "add",          "Sss")                                                                              \
  X(Subtract,    "subtract",     "Sss")                                                                              \
  X(Multiply,    "multiply",     "Sss")                                                                              \
  X(FloorDivide, "floor_divide", "Sss")                                                                              \
  X(FloorModulo, "floor_modulo", "Sss")                                                                              \
  X(Minimum,     "minimum",      "Sss")                                                                              \
  X(Maximum,     "maximum",      "Sss")                                                                              \
  X(Less,        "less",         "Sss")                                                                              \
  X(Equal,       "equal",        "Sss")                                                                              \
  X(Select,      "select",       "Ssss")                                                                             \
  X(Extent,      "extent",       "Sti")     /* of a tensor along an axis */                                          \
  /* Checks, each with its message. */                                                                               \
  X(CheckType,   "check_type",   "tYim")    /* dtype and rank */                                                     \
  X(CheckExtent, "check_extent", "tism")                                                                             \
  X(Require,     "require",      "smss")    /* a condition, and two values for the message */                        \
  /* Tensors. */                                                                                                     \
  X(Read,        "read",         "Sti")     /* one element, waiting for the GPU if need be */                        \
  X(Pack,        "pack",         "Tyi*s")   /* scalars into a host tensor of rank 0 or 1 */                          \
  X(Constant,    "constant",     "Tc")                                                                               \
  X(Share,       "share",        "Tt")                                                                               \
  X(View,        "view",         "Tty*s")   /* the same bytes under another type and shape */                        \
  X(Allocate,    "allocate",     "Tdyi*s")  /* the immediate says which result it will be */                         \
  X(AllocatePinned, "allocate_pinned", "Ty*s") /* on the host, for a value that will be sent to the GPU */           \
  X(AllocateFor, "allocate_for", "Tmy*s")   /* on the device of the registered function */                           \
  X(EnsureOn,    "ensure_on",    "td")      /* copies at most once */                                                \
  X(Send,        "send",         "d*t")     /* they will be needed there; the copies may start now */                \
  X(SendResults, "send_results", "*t")      /* the same, to where the caller wants the results */                    \
  X(SendFor,     "send_for",     "mt")      /* the same, to the device of the registered function */                 \
  X(Claim,       "claim",        "td")      /* `ensure_on`, for a kernel that writes over it */                      \
  X(IsExpendable,"is_expendable", "Sti")     /* nobody else sees it, or it is that result's buffer */                \
  X(TakeOver,    "take_over",    "Ttd")     /* `claim`, and then `share`, in place of a copy */                      \
  X(Unpack,      "unpack",       "St*S")    /* whether it is on the host, and if so its bytes */                     \
  X(Release,     "release",      "x")                                                                                \
  /* Regions. `enter_region` jumps to the plan chosen before for these sizes and locations. Failing that, the code   \
     after it computes the region's costs, and `choose_plan` prices the plans and jumps to the cheapest. */          \
  X(EnterRegion, "enter_region", "r")                                                                                \
  X(ChoosePlan,  "choose_plan",  "r")                                                                                \
  X(LeaveRegion, "leave_region", "j")       /* until here, a region may start again on the CPU */                     \
  X(RunOnCpu,    "run_on_cpu",   "l*a")                                                                              \
  X(RunOnGpu,    "run_on_gpu",   "ls*a")    /* with a number of blocks; none is no launch */                         \
  /* Control. */                                                                                                     \
  X(Jump,        "jump",         "j")                                                                                \
  X(JumpUnless,  "jump_unless",  "sj")                                                                               \
  X(Call,        "call",         "f*t*T")                                                                            \
  X(TailCall,    "tail_call",    "f*t")                                                                              \
  X(CallHost,    "call_host",    "mm*i*t*T")/* its name, the place, and each argument's Passing */                   \
  X(Return,      "return",       "*t")
// clang-format on

enum class Opcode : uint8_t {
#define WEFT_OPCODE_NAME(name, mnemonic, operands) name,
  WEFT_OPCODES(WEFT_OPCODE_NAME)
#undef WEFT_OPCODE_NAME
};

constexpr uint32_t kAny = UINT32_MAX;
/// CUDA allows a kernel 4 KiB of parameters, and two words are kept for reporting failures.
constexpr size_t kMaxKernelArguments = 510;

/// The low bits of a kernel argument; the rest is a register, or an index among the plan's temporaries.
/// `TensorOnGpu` is null for a tensor on the host, whose bytes `unpack` has put among the arguments.
enum class ArgumentKind : uint8_t { Scalar, Tensor, Temporary, TensorOnGpu };

constexpr uint32_t make_argument(ArgumentKind kind, uint32_t index) { return index << 2 | static_cast<uint32_t>(kind); }
constexpr ArgumentKind argument_kind(uint32_t argument) { return static_cast<ArgumentKind>(argument & 3); }
constexpr uint32_t argument_index(uint32_t argument) { return argument >> 2; }

/// How a registered function takes an argument.
enum class Passing : uint8_t { Reads, OnHost, Fills };

struct Operand {
  char kind = 0;
  bool is_list = false;
  std::span<const uint32_t> words;
};

struct Instruction {
  Opcode opcode{};
  size_t position = 0;
  size_t next = 0;
  std::vector<Operand> operands;

  uint32_t word(size_t operand) const { return operands[operand].words[0]; }
};

std::string_view mnemonic(Opcode opcode);

/// Appends an instruction. Each operand is one word, or the items of a list.
void encode(std::vector<uint32_t>& code, Opcode opcode, const std::vector<std::vector<uint32_t>>& operands);

/// Throws if an opcode is unknown or an instruction runs past the end.
std::vector<Instruction> decode(std::span<const uint32_t> code);
/// The same for one instruction. It uses the memory that `into` has.
void decode_at(std::span<const uint32_t> code, size_t position, Instruction& into);

}  // namespace weft::bytecode
