#include "compiler/dot_graph.h"

#include <algorithm>

#include "ir/print_loops.h"
#include "passes/place.h"
#include "vm/base/encoding.h"

namespace weft::compiler {

using namespace ir;

namespace {

constexpr int kThreads = 16;
constexpr double kTypicalSize = 1024;

// Lines as one quoted string. Graphviz gives a meaning to backslashes and to HTML's entities.
std::string label(const std::vector<std::string>& lines) {
  std::string out;
  for (char character : as_utf8(join(lines, "\n"))) {
    bool is_control = static_cast<unsigned char>(character) < ' ';
    out += character == '\n'                       ? "\\n"
           : character == '&'                      ? "&amp;"
           : character == '"' || character == '\\' ? std::string{'\\', character}
                                                   : std::string(1, is_control ? ' ' : character);
  }
  return "label=\"" + out + "\"";
}

std::string_view colour_of(DeviceKind device) { return device == DeviceKind::Cpu ? "#cfe2f7" : "#cdeab8"; }

class Painter {
 public:
  Painter(const Module& module, const passes::Placed& placed, std::optional<size_t> plan)
      : module_(module), placed_(placed), plan_(plan) {}

  std::string run() {
    for (const GraphFunction& function : module_.functions) {
      is_loop_ = !function.is_public;
      in_cluster("function " + function.name, [&] {
        for (const Buffer& parameter : function.parameters)
          makers_[parameter] = {{add_box({parameter->name}, "shape=ellipse")}};
        paint(function.body);
        int end = add_box({"return"}, "shape=ellipse");
        for (const Buffer& result : function.body.results)
          connect(result, {end, is_loop_ ? std::nullopt : std::optional(DeviceKind::Cpu)});
      });
    }
    std::vector<std::string> key = {
        "Blue runs on the CPU and green on the GPU; a red edge is a copy. A loop is drawn once its data has settled.",
        str("Times are for the default machine, with inputs and results on the host and symbolic sizes at {}.",
            kTypicalSize)};
    return str("digraph weft {{\n{}\nnode [shape=box]\n{}{}}}\n", label(key), boxes_, edges_);
  }

 private:
  struct Box {
    int number = 0;
    /// Empty for what is no kernel.
    std::optional<DeviceKind> device;
  };

  void in_cluster(const std::string& title, const std::function<void()>& contents) {
    boxes_ += str("subgraph cluster{} {{\n{}\n", next_number_++, label({title}));
    contents();
    boxes_ += "}\n";
  }

  int add_box(const std::vector<std::string>& lines, std::string_view style) {
    boxes_ += str("n{} [{} {}]\n", next_number_, label(lines), style);
    return next_number_++;
  }

  void connect(Buffer tensor, Box reader, std::optional<bool> is_copied = {}) {
    std::string text = str("{}: {}", tensor->name, type_text(tensor));
    while (!makers_.contains(tensor)) tensor = viewed_.at(tensor);
    const std::vector<Box>& makers = makers_[tensor];
    const Box& maker = makers.back().device == reader.device ? makers.back() : makers.front();
    bool crosses = is_copied.value_or(maker.device == DeviceKind::Cuda && reader.device == DeviceKind::Cpu);
    edges_ +=
        str("n{} -> n{} [{}{}]\n", maker.number, reader.number, label({text}), crosses ? " color=red penwidth=2" : "");
  }

  void paint(const passes::Region& region) {
    vm::MachineProfile machine;
    vm::PricedRegion work = passes::estimate_work(region, [](const Expr&) { return kTypicalSize; });
    vm::predict_kernels(machine, kThreads, work);
    for (vm::PricedValue& input : std::span(work.values).first(region.input_count))
      input.is_on[DeviceKind::Cuda] = is_loop_ && !input.is(vm::kSteers);
    auto predict = [&](size_t plan) {
      const std::vector<vm::PlacedJob>& steps = region.plans[plan].steps;
      bool stays = is_loop_ && std::ranges::count(steps, DeviceKind::Cuda, &vm::PlacedJob::device) > 0;
      DeviceKind home = stays ? DeviceKind::Cuda : DeviceKind::Cpu;
      return vm::predict_plan(machine, work, steps, {home, home});
    };
    std::vector<std::pair<bool, double>> ranks;
    for (size_t i = 0; i < region.plans.size(); ++i)
      ranks.emplace_back(breaks_pins(region, region.plans[i]), predict(i).total_us);
    size_t chosen = plan_ && *plan_ < ranks.size() ? *plan_ : std::ranges::min_element(ranks) - ranks.begin();
    vm::Prediction prediction = predict(chosen);
    for (const Node* node : region.nodes) {
      if (node->as<View>()) viewed_[node->outputs[0]] = node->inputs[0];
    }
    in_cluster(str("plan {}: {:.2f} us", chosen, prediction.total_us), [&] {
      for (vm::PlacedJob step : region.plans[chosen].steps) {
        const passes::Job& job = region.jobs[step.job];
        std::string where =
            str("{}{}, {:.2f} us", step.device == DeviceKind::Cpu ? "cpu" : "cuda",
                job.pin == step.device ? ", pinned" : "", vm::job_us(machine, work.jobs[step.job], step.device));
        Box box{add_box({job.node->name, module_.source.place(job.node->location), where},
                        str("style=filled fillcolor=\"{}\"", colour_of(step.device))),
                step.device};
        for (const Buffer& input : tensors_read(*job.node)) {
          connect(input, box, std::ranges::any_of(prediction.copies, [&](const vm::PricedCopy& copy) {
                    return copy.value == region.value_of.at(input) && copy.to == step.device && !copy.is_later &&
                           !copy.is_argument;
                  }));
        }
        for (const Buffer& output : job.node->outputs) makers_[output].push_back(box);
      }
    });
  }

  void paint(const Node& node) {
    if (node.as<Require>()) return;
    if (node.as<View>() || node.as<Match>()) {
      viewed_[node.outputs[0]] = node.inputs[0];
      return;
    }
    const auto* branch = node.as<Branch>();
    std::string title = node.as<Constant>() ? "constant"
                        : node.as<Read>()   ? "read " + size_text(node.as<Read>()->var)
                        : node.as<Pack>()   ? "sizes"
                        : branch != nullptr ? "if " + size_text(branch->condition)
                                            : "call " + node.name;
    Box box{add_box({title}, "style=rounded")};
    if (node.as<Read>() || node.as<HostCall>()) box.device = DeviceKind::Cpu;
    for (const Buffer& input : node.inputs) connect(input, box);
    for (const Block* arm :
         branch != nullptr ? std::vector{&branch->then_block, &branch->else_block} : std::vector<const Block*>()) {
      in_cluster(arm == &branch->then_block ? "then" : "else", [&] { paint(*arm); });
      for (const Buffer& result : arm->results) connect(result, box);
    }
    for (const Buffer& output : node.outputs) makers_[output] = {box};
  }

  void paint(const Block& block) {
    for (size_t next = 0; next < block.nodes.size();) {
      auto region = placed_.regions.find(&block.nodes[next]);
      region != placed_.regions.end() ? paint(region->second) : paint(block.nodes[next]);
      next += region != placed_.regions.end() ? region->second.nodes.size() : 1;
    }
  }

  const Module& module_;
  const passes::Placed& placed_;
  std::optional<size_t> plan_;
  /// Two for a kernel that runs on both devices.
  std::unordered_map<Buffer, std::vector<Box>> makers_;
  BufferMap viewed_;
  bool is_loop_ = false;
  int next_number_ = 0;
  std::string boxes_;
  /// They come last, since an edge inside a cluster would pull both its ends into it.
  std::string edges_;
};

}  // namespace

std::string dot_graph(Module module, const passes::Targets& targets, std::optional<size_t> plan) {
  passes::Placed placed = passes::place(module, targets);
  size_t most_plans = 1;
  for (const auto& [first_node, region] : placed.regions) most_plans = std::max(most_plans, region.plans.size());
  if (plan && *plan >= most_plans) fail("expected a plan from 0 to {}, found {}", most_plans - 1, *plan);
  return Painter(module, placed, plan).run();
}

}  // namespace weft::compiler
