#include "passes/schedule/cpu_row_loops.h"

#include <algorithm>
#include <bit>

#include "ir/simplify.h"
#include "passes/schedule/cost.h"
#include "passes/schedule/cpu_loops.h"
#include "passes/schedule/flat_loops.h"
#include "passes/schedule/row_forms.h"

namespace weft::passes {

using namespace ir;

namespace {

// Two units that each take four cycles need eight independent totals.
constexpr int64_t kTotalsInFlight = 8;

// The statements of `pass` at one point, with fold i kept in `total(i)`.
Body fold_point(const RowPass& pass, const std::function<Expr(size_t)>& total, const Expr& counts = boolean(true)) {
  Body body = pass.at_points;
  for (size_t i = 0; i < pass.folds.size(); ++i) {
    const Fold& fold = pass.folds[i];
    Expr term = select(counts, fold.term, identity_of(fold.combiner, fold.term->dtype));
    body.emplace_back(Store{total(i), binary(fold.combiner, total(i), term)});
  }
  return share_loads(std::move(body));
}

int lanes_of(const RowPass& pass, const Problem& problem, const Expr& count) {
  return lanes_for(fold_point(pass, [&](size_t i) { return pass.folds[i].total; }), problem.vector_bytes, count);
}

// How many vectors to have in flight for each fold.
int64_t vectors_at_once(const RowPass& pass, int64_t whole_vectors) {
  bool heavy = std::ranges::any_of(pass.folds, [](const Fold& fold) { return calls_math(fold.term); });
  int64_t count = std::min(
      {kTotalsInFlight / std::max<int64_t>(std::ssize(pass.folds), 1), whole_vectors, heavy ? int64_t{2} : int64_t{4}});
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(count, 1))));
}

Body end_of(const RowPass& pass) {
  Body body;
  for (const Fold& fold : pass.folds) {
    if (Expr result = with_initial(fold, fold.total); result != fold.total)
      body.emplace_back(Store{fold.total, result});
  }
  append(body, pass.at_end);
  return body;
}

Expr operations_per_row(const RowProgram& program, const Problem& problem) {
  RowProgram longest = program;
  for (Axis& axis : longest.inner) axis.extent = &axis == &longest.inner.back() ? row_length(program) : 1;
  return count_operations(serial_sweep(longest).body, problem.known);
}

class AlongRows {
 public:
  AlongRows(RowProgram program, int64_t tile_rows, const Problem& problem)
      : program_(std::move(program)),
        tile_rows_(tile_rows),
        problem_(problem),
        last_(program_.inner.back()),
        others_(program_.inner.begin(), program_.inner.end() - 1) {}

  Body run() {
    Expr operations = operations_per_row(program_, problem_);
    for (const Fold& fold : program_.passes[0].folds) {
      for (const Expr& access : tensor_loads(fold.term)) {
        if (uses(access, program_.rows.back().var) && stride_along(access, last_.var) == 1) add_once(streams_, access);
      }
    }
    std::vector<Buffer> kept = keep_between_passes(program_, calls_math);
    return in_tasks(count_points(program_.rows), operations, [&](const Expr& position) {
      Body body = bind_point(program_.rows, position);
      for (const Buffer& cell : program_.cells) {
        if (has(kept, cell)) {
          kept_[cell] = add_array(body, cell->name, cell->dtype, row_length(program_));
        } else {
          body.emplace_back(Allocate{cell});
        }
      }
      for (const RowPass& pass : program_.passes) append(body, pass.folds.empty() ? store_row(pass) : fold_row(pass));
      return body;
    });
  }

 private:
  Body at(const Expr& position, Body body) const {
    body = with_cells_at(std::move(body), [&](const Buffer& cell) {
      auto array = kept_.find(cell);
      return array == kept_.end()
                 ? element(cell, 0)
                 : element(array->second, flatten_index(vars_of(program_.inner), extents_of(program_.inner)));
    });
    substitute(body, {{last_.var, position}});
    return body;
  }

  // The rows of a tile go one after another, since streaming stores should fill each line before the next.
  Body store_row(const RowPass& pass) const {
    Body out;
    int64_t each = std::ssize(pass.at_points) / tile_rows_;
    for (auto first = pass.at_points.begin(); first != pass.at_points.end(); first += each) {
      auto point = [&](const Expr& position) { return at(position, {first, first + each}); };
      append(out, nest_loops(others_, streamed_run_of(last_.extent, lanes_of(pass, problem_, last_.extent), point,
                                                      bytes_of_outputs(problem_.node), problem_.known)));
    }
    return out;
  }

  // The second pass finds its row in cache, so it has a later one fetched meanwhile, if that fits beside it.
  Body prefetch_ahead(const RowPass& pass, const Expr& position, int64_t count) const {
    constexpr int64_t kLeastDistance = 1024;
    constexpr int64_t kLongestRow = 1 << 16;
    constexpr int64_t kCachedPoints = 1 << 18;
    const Axis& row = program_.rows.back();
    int64_t length = std::max<int64_t>(planned(row_length(program_)), 1);
    bool is_second = program_.passes.size() > 1 && &pass == &program_.passes[1];
    if (!is_second || length > kLongestRow || planned(count_points(program_.rows)) * length < kCachedPoints) return {};
    return prefetch_lines(streams_, {{row.var, row.var + divide_up(kLeastDistance, length)}, {last_.var, position}},
                          count);
  }

  // Halves the lanes until one is left.
  static Expr combine_lanes(Op combiner, Expr vector, Body& out) {
    while (vector->lanes > 1) {
      Expr whole = data_var("part", vector->dtype, vector->lanes);
      out.emplace_back(Let{whole, vector});
      int half = vector->lanes / 2;
      vector = binary(combiner, some_lanes(whole, 0, half), some_lanes(whole, half, half));
    }
    return vector;
  }

  Body fold_row(const RowPass& pass) const {
    const Expr& length = last_.extent;
    const int lanes = lanes_of(pass, problem_, length);
    const int64_t at_once = vectors_at_once(pass, planned(length) / lanes);
    Body out;
    std::vector<Buffer> totals;
    for (const Fold& fold : pass.folds) {
      Expr identity = identity_of(fold.combiner, fold.total->dtype);
      totals.push_back(add_array(out, "totals", identity->dtype, at_once * lanes));
      for (int64_t i = 0; i < at_once; ++i)
        out.emplace_back(Store{element(totals.back(), i * lanes, lanes), broadcast(identity, lanes)});
      out.emplace_back(Store{fold.total, identity});
    }
    auto vector = [&](const Expr& first, int64_t count, const Expr& skipped, int64_t slot = 0) {
      return in_lanes(static_cast<int>(count), [&](const Expr& lane) {
        Expr counts = skipped.is(0) ? boolean(true) : cast(DType::Int32, skipped) <= cast(DType::Int32, lane);
        return at(first + lane, fold_point(pass, [&](size_t i) { return element(totals[i], lane + slot); }, counts));
      });
    };
    Expr groups = floor_div(length, at_once * lanes);
    Body vectors = {loop("group", groups, [&](const Expr& group) {
      Body body = prefetch_ahead(pass, group * at_once * lanes, at_once * lanes);
      if (&pass == program_.passes.data() && planned(length) >= kLongRow) {
        for (int64_t i = 0; i < at_once; ++i)
          body.emplace_back(vector((i * groups + group) * lanes, lanes, 0, i * lanes));
        return body;
      }
      // One long vector has its parts' instructions interleaved, which a loop over short ones would not.
      body.emplace_back(vector(group * at_once * lanes, at_once * lanes, 0));
      return body;
    })};
    // The last vector steps back to end with the row, and leaves out the lanes that were counted before.
    vectors.emplace_back(loop("rest", ceil_div(floor_mod(length, at_once * lanes), lanes), [&](const Expr& i) {
      Expr first = (groups * at_once + i) * lanes;
      Expr back = simplify(floor_mod(length, lanes)).is(0) ? 0 : maximum(first + lanes - length, 0);
      return Body{vector(first - back, lanes, back)};
    }));
    For singly = loop("point", length, [&](const Expr& position) {
      return at(position, fold_point(pass, [&](size_t i) { return pass.folds[i].total; }));
    });
    append(out, nest_loops(others_, {If{lanes <= length, split_interior(std::move(vectors)), {std::move(singly)}}}));
    for (size_t i = 0; i < totals.size(); ++i) {
      const Fold& fold = pass.folds[i];
      Expr all = element(totals[i], 0, lanes);
      for (int64_t j = 1; j < at_once; ++j) all = binary(fold.combiner, all, element(totals[i], j * lanes, lanes));
      all = combine_lanes(fold.combiner, all, out);
      out.emplace_back(Store{fold.total, length.as_int() >= lanes ? all : binary(fold.combiner, fold.total, all)});
    }
    append(out, end_of(pass));
    return out;
  }

  RowProgram program_;
  int64_t tile_rows_;
  const Problem& problem_;
  Axis last_;
  Axes others_;
  BufferMap kept_;
  /// What the first pass reads from memory, in order.
  Exprs streams_;
};

class AcrossRows {
 public:
  AcrossRows(RowProgram program, const Problem& problem)
      : program_(std::move(program)), problem_(problem), last_(program_.rows.back()) {
    // Totals may fill this much of the second-level cache. Long panels make long runs for the prefetcher.
    constexpr int64_t kPanelBytes = 64 << 10;
    constexpr int64_t kLongestPanel = 4096;
    // Every pass after the first reads the panel's points again, so those have to fit in cache too.
    constexpr int64_t kLongestRereadPanel = 256;
    const RowPass& first = program_.passes[0];
    int64_t lanes = lanes_of(first, problem_, last_.extent);
    // A symbolic row has a variant for when it is shorter than this, so it should be short.
    width_ = static_cast<int>(lanes * vectors_at_once(first, last_.extent.as_int().value_or(8 * lanes) / (4 * lanes)));
    int64_t most = kPanelBytes / (std::max<int64_t>(std::ssize(program_.cells), 1) * 4);
    most = std::min(most, program_.passes.size() > 1 ? kLongestRereadPanel : kLongestPanel);
    panel_ = std::max<int64_t>(static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most))), width_);
    outer_.assign(program_.rows.begin(), program_.rows.end() - 1);
    // The last panel takes the remainder too, so that none is narrower than a vector.
    outer_.push_back(make_axis("panel", simplify(maximum(floor_div(last_.extent, panel_), 1))));
  }

  Panels panels() const {
    return {simplify(width_ <= last_.extent), count_points(outer_), std::min(panel_, planned(last_.extent))};
  }

  Body run() {
    Expr operations = operations_per_row(program_, problem_) * minimum(last_.extent, panel_);
    return in_tasks(count_points(outer_), operations, [&](const Expr& position) {
      Body body = bind_point(outer_, position);
      const Axis& panel = outer_.back();
      begin_ = panel.var * panel_;
      bool even = panel.extent.is(1) || simplify(floor_mod(last_.extent, panel_)).is(0);
      count_ = even && last_.extent.is(Op::Const)
                   ? simplify(floor_div(last_.extent, panel.extent))
                   : named(body, "count", select(panel.var + 1 < panel.extent, panel_, last_.extent - begin_));
      for (const Buffer& cell : program_.cells)
        arrays_[cell] =
            add_array(body, cell->name, cell->dtype, round_up(count_.as_int().value_or(2 * panel_), width_));
      for (const RowPass& pass : program_.passes) append(body, write_pass(pass));
      return body;
    });
  }

 private:
  // The last vector overlaps the one before it, but has cells of its own.
  For in_rows(const Expr& vector, const BodyAt& body) const {
    bool whole = simplify(floor_mod(last_.extent, width_)).is(0);
    Expr first = begin_ + (whole ? vector * width_ : minimum(vector * width_, count_ - width_));
    return in_lanes(width_, [&](const Expr& lane) {
      Body rows = with_cells_at(body(lane),
                                [&](const Buffer& cell) { return element(arrays_.at(cell), vector * width_ + lane); });
      substitute(rows, {{last_.var, first + lane}});
      return rows;
    });
  }

  For each_vector(const BodyAt& body) const { return loop("vector", ceil_div(count_, width_), body); }
  For each_row(const Body& body) const {
    return each_vector([&](const Expr& vector) { return Body{in_rows(vector, [&](const Expr&) { return body; })}; });
  }

  // Operands that all the lanes share are copied side by side. Where they lie, they may all fall in one cache set.
  void stage_scalars(RowPass& pass, const Axis& turn, int64_t most_turns, Body& out) const {
    Exprs scalars;
    for (const Fold& fold : pass.folds) {
      if (program_.inner.size() > 1 || any_node(fold.term, [](const Expr& node) { return node.is(Op::IfThenElse); }))
        return;
      for (const Expr& access : tensor_loads(fold.term)) {
        if (!uses(access, last_.var) && !access[0]->loads && access->dtype == fold.term->dtype)
          add_once(scalars, access);
      }
    }
    if (scalars.size() < 4 ||
        !std::ranges::all_of(scalars, [&](const Expr& s) { return s->dtype == scalars[0]->dtype; }))
      return;
    Buffer staged = add_array(out, "scalars", scalars[0]->dtype, most_turns * std::ssize(scalars));
    auto place = [&](const Expr& scalar) {
      return element(staged, turn.var * std::ssize(scalars) + (std::ranges::find(scalars, scalar) - scalars.begin()));
    };
    Body copies;
    for (const Expr& scalar : scalars) copies.emplace_back(Store{place(scalar), scalar});
    out.emplace_back(For{turn, std::move(copies)});
    for (Fold& fold : pass.folds)
      fold.term = rewrite(fold.term, [&](const Expr& node) { return has(scalars, node) ? place(node) : node; });
  }

  // The totals of one vector stay in registers for a block of points. Each point of it is a stream for the prefetcher.
  Body write_block(RowPass pass, const Expr& block, int64_t turns) const {
    constexpr int64_t kShortRun = 512;
    Axes inner = program_.inner;
    Expr whole = inner[0].extent;
    inner[0] =
        make_axis("turn", simplify(floor_mod(whole, turns)).is(0) ? turns : minimum(turns, whole - block * turns));
    // Short rows lie in one stream if they are neighbours, so a block takes them from far apart.
    bool spreads = pass.folds.size() == 1 && inner[0].extent.is(Op::Const) && planned(last_.extent) < kShortRun;
    ExprMap<Expr> point = {{program_.inner[0].var,
                            spreads ? block + floor_div(whole, turns) * inner[0].var : block * turns + inner[0].var}};
    substitute(pass.at_points, point);
    for (Fold& fold : pass.folds) fold.term = substitute(fold.term, point);
    Body out;
    stage_scalars(pass, inner[0], turns, out);
    out.emplace_back(each_vector([&](const Expr& vector) {
      Body body;
      std::vector<Buffer> totals;
      for (const Fold& fold : pass.folds) totals.push_back(add_array(body, "totals", fold.total->dtype, width_));
      auto copy = [&](bool to_registers) {
        return in_rows(vector, [&](const Expr& lane) {
          Body copies;
          for (size_t i = 0; i < totals.size(); ++i) {
            std::array places = {element(totals[i], lane), pass.folds[i].total};
            copies.emplace_back(Store{places[to_registers ? 0 : 1], places[to_registers ? 1 : 0]});
          }
          return copies;
        });
      };
      body.emplace_back(copy(true));
      append(body, split_interior(nest_loops(inner, {in_rows(vector, [&](const Expr& lane) {
                                               return fold_point(pass,
                                                                 [&](size_t i) { return element(totals[i], lane); });
                                             })})));
      body.emplace_back(copy(false));
      return body;
    }));
    return out;
  }

  Body write_pass(const RowPass& pass) const {
    constexpr int64_t kStreams = 8;
    constexpr int64_t kOneBlock = 32;
    int64_t length = planned(row_length(program_));
    int64_t outermost = std::max<int64_t>(planned(program_.inner[0].extent), 1);
    int64_t turns = length <= kOneBlock ? outermost : std::max<int64_t>(kStreams * outermost / length, 1);
    Body start;
    for (const Fold& fold : pass.folds)
      start.emplace_back(Store{fold.total, identity_of(fold.combiner, fold.total->dtype)});
    return {each_row(start),
            loop("block", ceil_div(program_.inner[0].extent, turns),
                 [&](const Expr& block) { return write_block(pass, block, turns); }),
            each_row(end_of(pass))};
  }

  RowProgram program_;
  const Problem& problem_;
  Axis last_;
  Axes outer_;
  int width_ = 1;
  int64_t panel_ = 1;
  Expr begin_;
  Expr count_;
  BufferMap arrays_;
};

}  // namespace

bool calls_math(const Expr& expr) {
  return any_node(expr, [](const Expr& node) { return node.is(Op::Math); });
}

Body along_rows(const RowProgram& program, int64_t tile_rows, const Problem& problem) {
  return AlongRows(program, tile_rows, problem).run();
}

Body across_rows(const RowProgram& program, const Problem& problem) { return AcrossRows(program, problem).run(); }

Panels panels_of(const RowProgram& program, const Problem& problem) { return AcrossRows(program, problem).panels(); }

}  // namespace weft::passes
