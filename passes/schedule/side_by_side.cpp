#include "passes/schedule/side_by_side.h"

#include "ir/simplify.h"
#include "ir/tensor_cores.h"

namespace weft::passes {

using namespace ir;

namespace {

// Such a kernel's blocks hold one shared array, and then their threads.
Step one_launch(Step first, Step second) {
  For& blocks = *first.body[0].as<For>();
  For& others = *second.body[0].as<For>();
  Buffer& array = blocks.body[0].as<Allocate>()->buffer;
  const Buffer other_array = others.body[0].as<Allocate>()->buffer;
  For& threads = *blocks.body[1].as<For>();
  For& other_threads = *others.body[1].as<For>();
  Buffer larger = element_count(array).as_int() < element_count(other_array).as_int() ? other_array : array;
  Body rest = {Let{others.axis.var, maximum(blocks.axis.var - blocks.axis.extent, 0)}};
  append(rest, instantiate(std::move(other_threads.body), {{other_threads.axis.var, threads.axis.var}}, {}));
  threads.body = {If{blocks.axis.var < blocks.axis.extent, std::move(threads.body), std::move(rest)}};
  replace_buffers(threads.body, {{array, larger}, {other_array, larger}});
  array = larger;
  blocks.axis.extent = simplify(blocks.axis.extent + others.axis.extent);
  first.cost = {first.cost.bytes + second.cost.bytes, first.cost.operations + second.cost.operations,
                maximum(first.cost.serial_steps, second.cost.serial_steps)};
  return first;
}

bool can_share_a_launch(const Step& first, const Step& second) {
  auto threads_of = [](const Step& step) { return step.body[0].as<For>()->body[1].as<For>()->axis.extent; };
  return uses_tensor_cores(first.body) && type_on_tensor_cores(first.body) == type_on_tensor_cores(second.body) &&
         threads_of(first) == threads_of(second);
}

}  // namespace

std::vector<Step> side_by_side(std::vector<Step> first, std::vector<Step> second) {
  size_t shared = 0;
  for (; shared < std::min(first.size(), second.size()); ++shared) {
    Step& a = first[shared];
    Step& b = second[shared];
    if (a.repeat && b.repeat && a.repeat->extent == b.repeat->extent && a.repeat->extent.is(Op::Select)) {
      a.steps = side_by_side(std::move(a.steps), std::move(b.steps));
    } else if (can_share_a_launch(a, b)) {
      a = one_launch(std::move(a), std::move(b));
    } else {
      break;
    }
  }
  first.insert(first.end(), second.begin() + static_cast<ptrdiff_t>(shared), second.end());
  return first;
}

}  // namespace weft::passes
