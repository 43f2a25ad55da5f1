#include "passes/schedule/row_forms.h"

#include <algorithm>
#include <numeric>

#include "ir/simplify.h"
#include "passes/schedule/cost.h"
#include "passes/schedule/flat_loops.h"
#include "passes/schedule/lanes.h"

namespace weft::passes {

using namespace ir;

namespace {

constexpr int64_t kTypicalExtent = 1024;
// Shorter runs fill neither a vector nor a sector of memory.
constexpr int64_t kShortRun = 8;

Axes all_axes(const RowProgram& program) {
  Axes axes = program.rows;
  append(axes, program.inner);
  return axes;
}

void merge(RowProgram& program, Axes& axes) {
  std::vector<Expr*> exprs = exprs_of(program);
  Sweep sweep{axes, {}};
  for (const Expr* expr : exprs) sweep.body.emplace_back(Evaluate{*expr});
  merge_axes(sweep);
  axes = sweep.axes;
  for (size_t i = 0; i < exprs.size(); ++i) *exprs[i] = sweep.body[i].as<Evaluate>()->value;
}

// An access at the points, and about how many elements it reaches.
struct Stream {
  Expr access;
  double elements = 1;
};

std::vector<Stream> streams_of(const RowProgram& program) {
  Exprs accesses;
  auto collect = [&](const Expr& expr) {
    for (const Expr& access : tensor_loads(expr)) add_once(accesses, access);
  };
  for (const RowPass& pass : program.passes) {
    for (const Fold& fold : pass.folds) collect(fold.term);
    for (const Stmt& stmt : pass.at_points) {
      for (const Expr* expr : own_exprs(stmt)) collect(*expr);
    }
  }
  std::vector<Stream> streams;
  for (const Expr& access : accesses) {
    Stream& stream = streams.emplace_back(Stream{access});
    for (const Axis& axis : all_axes(program))
      stream.elements *= uses(access, axis.var) ? static_cast<double>(planned(axis.extent)) : 1;
  }
  return streams;
}

// The elements read in runs along `axis`, less those read with a stride.
double contiguity(const std::vector<Stream>& streams, const Axis& axis) {
  double score = 0;
  for (const Stream& stream : streams) {
    std::optional<int64_t> stride = usual_stride(stream.access, axis.var);
    double run = static_cast<double>(std::min(planned(axis.extent), kShortRun)) / kShortRun;
    score += stream.elements * (stride == 0 ? 0 : stride == 1 ? run : stride == 2 ? run / 2 : -1);
  }
  return score;
}

// The last one wins a tie.
size_t most_contiguous(const std::vector<Stream>& streams, const Axes& axes) {
  size_t best = axes.size() - 1;
  for (size_t i = best; i-- > 0;) best = contiguity(streams, axes[i]) > contiguity(streams, axes[best]) ? i : best;
  return best;
}

void move_to_end(Axes& axes, size_t index) {
  auto place = axes.begin() + static_cast<ptrdiff_t>(index);
  std::rotate(place, place + 1, axes.end());
}

// Loads for each total, where one from a tensor small enough to stay in cache counts for less.
double price_tile(const RowProgram& program, const std::vector<Stream>& streams, const std::vector<int64_t>& tile) {
  constexpr double kRegisterPrice = 0.005;
  double largest = std::ranges::max(streams, {}, &Stream::elements).elements;
  double loads = 0;
  for (const Stream& stream : streams) {
    double count = stream.elements * 16 <= largest ? 0.25 : 1;
    for (size_t i = 0; i < tile.size(); ++i)
      count /= tile[i] == 1 || uses(stream.access, program.rows[i].var) ? 1 : static_cast<double>(tile[i]);
    loads += count;
  }
  for (size_t i = 0; i < tile.size(); ++i) {
    int64_t extent = std::max<int64_t>(planned(program.rows[i].extent), 1);
    int64_t computed = round_up(extent, tile[i]);
    loads *= static_cast<double>(computed) / static_cast<double>(extent);
  }
  return loads + kRegisterPrice * static_cast<double>(count_tile(tile));
}

// The nodes of `expr` that are evaluated whenever it is, from the top, until `stops`.
void walk_certain(const Expr& expr, const std::function<bool(const Expr&)>& stops) {
  if (!expr->loads || stops(expr)) return;
  for (size_t i = 0; i < (expr.is(Op::IfThenElse) ? 1 : expr->operands.size()); ++i) walk_certain(expr[i], stops);
}

std::vector<Expr*> point_values(RowPass& pass) {
  std::vector<Expr*> values;
  for (Stmt& stmt : pass.at_points) values.push_back(&stmt.as<Store>()->value);
  for (Fold& fold : pass.folds) values.push_back(&fold.term);
  return values;
}

Expr with_kept(const Expr& expr, const ExprMap<Expr>& kept, bool is_definition = false) {
  if (auto found = kept.find(expr); found != kept.end() && !is_definition) return found->second;
  Exprs operands;
  for (const Expr& operand : expr->operands) operands.push_back(operand->loads ? with_kept(operand, kept) : operand);
  return with_operands(expr, std::move(operands));
}

}  // namespace

void simplify_exprs(RowProgram& program) {
  Facts facts(program.rows);
  for (RowPass& pass : program.passes) {
    simplify(pass.at_end, facts);
    for (Fold& fold : pass.folds) fold.initial = simplify(fold.initial, facts);
    Facts::Scope scope(facts);
    for (const Axis& axis : program.inner) facts.enter_loop(axis);
    simplify(pass.at_points, facts);
    for (Fold& fold : pass.folds) fold.term = simplify(fold.term, facts);
  }
}

Expr add_flat_cell(RowProgram& program, std::string name, DType dtype) {
  return element(add_cell(program, std::move(name), dtype)->buffer, 0);
}

bool has_known_extents(const Node& node, const Exprs& known) {
  return std::ranges::all_of(stages_of(node), [&](const Node& member) {
    Exprs extents = extents_of(member.as<Stage>()->axes);
    append(extents, extents_of(member.as<Stage>()->reduction));
    return std::ranges::all_of(extents, [&](const Expr& extent) { return is_known(extent, known); });
  });
}

std::optional<RowProgram> flat_rows_of(const Node& node) {
  if (!has_known_extents(node, sizes_known_to(node))) return std::nullopt;
  std::optional<RowProgram> program = row_program_of(stages_of(node), node.outputs);
  return program ? std::optional(flattened(std::move(*program))) : std::nullopt;
}

RowProgram flattened(RowProgram program) {
  for (Expr* expr : exprs_of(program)) *expr = flatten_accesses(*expr);
  simplify_exprs(program);
  move_to_end(program.inner, most_contiguous(streams_of(program), program.inner));
  merge(program, program.rows);
  merge(program, program.inner);
  return program;
}

int64_t planned(const Expr& size) {
  long double most = Facts().range(size).high;
  return most < 0x1p40L ? static_cast<int64_t>(most) : kTypicalExtent;
}

Expr row_length(const RowProgram& program) {
  Expr length = 1;
  // The extent of a chunk is the lesser of its full length and what is left.
  for (const Axis& axis : program.inner) {
    bool varies = std::ranges::any_of(program.rows, [&](const Axis& row) { return uses(axis.extent, row.var); });
    length = length * (varies ? axis.extent[0] : axis.extent);
  }
  return simplify(length);
}

bool turn_across_rows(RowProgram& program) {
  std::vector<Stream> streams = streams_of(program);
  size_t best = most_contiguous(streams, program.rows);
  if (contiguity(streams, program.rows[best]) <= contiguity(streams, program.inner.back())) return false;
  if (contiguity(streams, program.rows[best]) <= 0) return planned(row_length(program)) < kShortRun;
  move_to_end(program.rows, best);
  return true;
}

int64_t count_tile(const std::vector<int64_t>& tile) {
  return std::accumulate(tile.begin(), tile.end(), int64_t{1}, std::multiplies());
}

std::vector<int64_t> choose_tile(const RowProgram& program, int64_t most_totals, bool across) {
  // A tile must save this share of the loads to pay for its larger code.
  constexpr double kLeastSaving = 0.1;
  constexpr int64_t kLargestTerm = 200;
  constexpr int64_t kSymbolicSide = 4;
  std::vector<int64_t> none(program.rows.size(), 1);
  const RowPass& pass = program.passes[0];
  std::vector<Stream> streams = streams_of(program);
  if (program.passes.size() > 1 || !pass.at_points.empty() || pass.folds.size() != 1 || streams.empty() ||
      pass.folds[0].term->size > kLargestTerm)
    return none;
  auto widest = [&](size_t axis) {
    bool shares =
        std::ranges::any_of(streams, [&](const Stream& s) { return !uses(s.access, program.rows[axis].var); });
    if (!shares || (across && axis + 1 == none.size())) return int64_t{1};
    return std::clamp<int64_t>(program.rows[axis].extent.as_int().value_or(kSymbolicSide), 1, most_totals);
  };
  std::vector<int64_t> best = none;
  double lowest = (1 - kLeastSaving) * price_tile(program, streams, none);
  for (size_t first = 0; first < none.size(); ++first) {
    for (size_t second = first; second < none.size(); ++second) {
      std::vector<int64_t> tile = none;
      for (int64_t a = 1, most_a = widest(first), most_b = widest(second); a <= most_a; ++a) {
        for (int64_t b = 1; b <= (first == second ? 1 : most_b) && a * b <= most_totals; ++b) {
          tile[second] = b;
          tile[first] = a;
          if (double price = price_tile(program, streams, tile); price < lowest) std::tie(best, lowest) = {tile, price};
        }
      }
    }
  }
  return best;
}

RowProgram tiled(const RowProgram& program, const std::vector<int64_t>& tile, bool spread) {
  if (count_tile(tile) == 1) return program;
  // The shorter side varies fastest, so that fewer loaded values are live at once.
  std::vector<size_t> order(tile.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t axis) { return tile[axis]; });
  RowProgram result{program.rows, program.inner, std::vector<RowPass>(program.passes.size()), {}};
  for (size_t i = 0; i < tile.size(); ++i) {
    if (tile[i] > 1) result.rows[i] = make_axis("tile", simplify(ceil_div(program.rows[i].extent, tile[i])));
  }
  for (int64_t member = 0; member < count_tile(tile); ++member) {
    ExprMap<Expr> point;
    int64_t rest = member;
    for (size_t axis : order) {
      if (tile[axis] == 1) continue;
      const Axis& tiles = result.rows[axis];
      bool is_apart = spread && simplify(floor_mod(program.rows[axis].extent, tile[axis])).is(0);
      Expr index =
          is_apart ? tiles.var + tiles.extent * (rest % tile[axis]) : tiles.var * tile[axis] + rest % tile[axis];
      rest /= tile[axis];
      // Past the end, a member repeats the last one, in the same thread.
      point[program.rows[axis].var] = minimum(index, program.rows[axis].extent - 1);
    }
    BufferMap cells;
    for (const Buffer& cell : program.cells) cells[cell] = add_cell(result, cell->name, cell->dtype)->buffer;
    for (size_t i = 0; i < program.passes.size(); ++i) {
      const RowPass& pass = program.passes[i];
      append(result.passes[i].at_points, instantiate(pass.at_points, point, cells));
      for (Fold fold : pass.folds) {
        for (Expr* expr : {&fold.total, &fold.initial, &fold.term})
          *expr = replace_buffers(substitute(*expr, point), cells);
        result.passes[i].folds.push_back(fold);
      }
      append(result.passes[i].at_end, instantiate(pass.at_end, point, cells));
    }
  }
  simplify_exprs(result);
  return result;
}

std::vector<Buffer> keep_between_passes(RowProgram& program, const std::function<bool(const Expr&)>& is_worth_keeping) {
  ExprMap<size_t> first_pass;
  ExprMap<Expr> kept;
  Exprs values;
  std::vector<Buffer> cells;
  for (size_t pass = 0; pass < program.passes.size(); ++pass) {
    for (const Expr* value : point_values(program.passes[pass])) {
      walk_certain(*value, [&](const Expr& node) {
        bool varies = std::ranges::any_of(program.inner, [&](const Axis& axis) { return uses(node, axis.var); });
        if (first_pass.try_emplace(node, pass).first->second == pass || !varies) return !varies;
        if (!kept.contains(node) && is_worth_keeping(node)) {
          cells.push_back((kept[node] = add_flat_cell(program, "kept", node->dtype))->buffer);
          values.push_back(node);
        }
        return kept.contains(node);
      });
    }
  }
  // An earlier pass may use a value under a condition, and must then compute it itself.
  std::vector<ExprMap<Expr>> ready(program.passes.size());
  for (size_t pass = 0; pass < ready.size(); ++pass) {
    for (const Expr& value : values) {
      if (first_pass[value] <= pass) ready[pass][value] = kept[value];
    }
    for (Expr* value : point_values(program.passes[pass])) *value = with_kept(*value, ready[pass]);
  }
  // The smallest come first, since they may be parts of others.
  std::ranges::stable_sort(values, std::greater(), [](const Expr& value) { return value->size; });
  for (const Expr& value : values) {
    Body& body = program.passes[first_pass[value]].at_points;
    body.insert(body.begin(), Store{kept[value], with_kept(value, ready[first_pass[value]], true)});
  }
  return cells;
}

Body with_cells_at(Body body, const std::function<Expr(const Buffer&)>& home) {
  rewrite(body, [&](const Expr& node) {
    bool is_cell = node.is(Op::Load) && node->buffer->scope == Scope::Local && node->buffer->shape.empty();
    return is_cell ? home(node->buffer) : node;
  });
  return body;
}

Expr with_initial(const Fold& fold, const Expr& terms) {
  return fold.initial == identity_of(fold.combiner, terms->dtype) ? terms : binary(fold.combiner, fold.initial, terms);
}

}  // namespace weft::passes
