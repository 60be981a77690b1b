#include "import/hf/choice.h"

#include "ops/arithmetic.h"
#include "ops/elementwise.h"
#include "ops/random.h"
#include "ops/reduce.h"
#include "ops/search.h"
#include "ops/views.h"

namespace snugrt::hf {
namespace {

using ops::Expr;
using ops::kInfinity;
using ops::Op;
using ops::Point;
using ops::Scalar;
using ops::Value;

enum Setting : std::uint8_t { kTemperature, kTopK, kTopP, kMinP, kSettings };

Expr row_at(Point& point, Value list, Value matrix) {
  return point.clamped_index(point.load(list, {point.at()[0]}), matrix.dim(0));
}

Value log_normalizer(Value logits) {
  ir::GraphBuilder& graph = logits.graph();
  const Value peak = ops::reduce(Op::Max, logits, {1}, false);
  const Value total = ops::map_reduce(graph, DType::F32, peak.shape(), Op::Add, {logits.dim(1)}, [&](Point& point) {
    return exp(point.load(logits, {point.at()[0], point.inner()[0]}) - point.load(peak, point.at()));
  });
  return ops::elementwise(DType::F32, {peak, total}, [](ops::Scalars x) { return x[0] + log(x[1]); });
}

Value edit(Value logits, Value shift) {
  ir::GraphBuilder& graph = logits.graph();
  const Expr count = graph.new_size("edits");
  const Value places = graph.input("edited", {DType::I32, {count, 2}});
  const Value edits = graph.input("edits", {DType::F32, {count, 2}});
  const auto score = [&](Point& point, const Expr& row, const Expr& token) {
    return point.load(logits, {row, token}) - point.load(shift, {row});
  };
  const auto place = [&](Point& point, int axis) { return point.load(places, {point.at()[0], axis}); };

  const Value scores = ops::map(graph, DType::F32, logits.shape(),
                                [&](Point& point) { return score(point, point.at()[0], point.at()[1]); });
  const Value positions = ops::map(graph, DType::I64, {count}, [&](Point& point) {
    return convert(place(point, 0), DType::I64) * point.index(logits.dim(1)) + convert(place(point, 1), DType::I64);
  });
  const Value updates = ops::map(graph, DType::F32, {count}, [&](Point& point) {
    const Expr row = point.clamped_index(place(point, 0), logits.dim(0));
    const Scalar old = score(point, row, point.clamped_index(place(point, 1), logits.dim(1)));
    const Scalar penalty = point.load(edits, {point.at()[0], 0});
    return select(old < 0, old * penalty, old / penalty) + point.load(edits, {point.at()[0], 1});
  });
  return graph.add(ir::Scatter{}, std::vector{scores, positions, updates}, scores.type());
}

/// The k best tokens of some rows.
ops::Ranked rank(Value scores, Value rows, const Expr& k) {
  ir::GraphBuilder& graph = scores.graph();
  const auto score = [&](Point& point, const ops::Index& at) {
    return point.load_or(scores, {row_at(point, rows, scores), at[1]}, -kInfinity);
  };
  graph.require(sym::less_equal(k, scores.dim(1)), "more tokens are ranked than the vocabulary has");
  const Value tokens = ops::places_of_largest(graph, {DType::F32, {rows.dim(0), scores.dim(1)}}, score, k);
  const Value values = ops::map(graph, DType::F32, tokens.shape(), [&](Point& point) {
    return score(point, {point.at()[0], point.clamped_index(point.load(tokens, point.at()), scores.dim(1))});
  });
  return {values, ops::convert(tokens, DType::I32)};
}

/// A race among the tokens that top-k, top-p and min-p leave, with exponential times. A token's luck follows from the
/// key and its id, not its rank, so a change in rounding changes the winner only of a close race.
Value draw(const ops::Ranked& best, Value sampling, Value keys) {
  constexpr double kHalfStep = 0x1p-25;  // Of uniform_at's numbers.
  ir::GraphBuilder& graph = sampling.graph();
  const Expr& count = sampling.dim(0);
  const Expr& k = best.values.dim(1);
  const auto setting = [&](Point& point, Setting which) { return point.load(sampling, {point.at()[0], +which}); };
  const Value weights = ops::map(graph, DType::F32, {count, k}, [&](Point& point) {
    const Scalar lead = point.load(best.values, point.at()) - point.load(best.values, {point.at()[0], 0});
    const Scalar kept = convert(point.index(point.at()[1]), DType::F32) < setting(point, kTopK);
    return select(kept, exp(lead / setting(point, kTemperature)), 0);
  });
  const Value running = ops::scan(Op::Add, weights, 1);
  const Value speeds = ops::map(graph, DType::F32, {count, k}, [&](Point& point) {
    const Expr& row = point.at()[0];
    const Scalar weight = point.load(weights, point.at());
    const Scalar before = point.load_or(running, {row, point.at()[1] - 1}, -1);
    const Scalar kept =
        (before < setting(point, kTopP) * point.load(running, {row, k - 1})) & (weight >= setting(point, kMinP));
    const Scalar uniform = ops::uniform_at(point.load(keys, {row}), point.load(best.indices, point.at()));
    return select(kept, weight / (kHalfStep - ir::apply(Op::Log1p, {-uniform})), 0);
  });
  const Value fastest = ops::reduce(Op::Max, speeds, {1}, false);
  return ops::map_reduce(graph, DType::I32, {count}, Op::Max, {k}, [&](Point& point) {
    const ops::Index at{point.at()[0], point.inner()[0]};
    return select(equal(point.load(speeds, at), point.load(fastest, point.at())), point.load(best.indices, at), 0);
  });
}

}  // namespace

void choose_tokens(Value logits) {
  ir::GraphBuilder& graph = logits.graph();
  graph.set_source("token choice");
  const auto list = [&](const char* name) { return graph.input(name, {DType::I32, {graph.new_size(name)}}); };
  const auto extent = [&](const char* name) {
    return graph.input(name, {DType::I32, {graph.new_size(name), 0}}).dim(0);
  };

  const Value normalizer = log_normalizer(logits);
  const Value normalize = graph.input("normalize", {DType::I32, normalizer.shape()});
  const Value scores = edit(logits, ops::elementwise(DType::F32, {normalize, normalizer}, [](ops::Scalars x) {
                              return select(not_equal(x[0], 0), x[1], 0);
                            }));
  graph.output("best", ops::elementwise(DType::I32, {ops::arg_extreme(Op::Max, scores, 1, false), normalizer},
                                        [](ops::Scalars x) { return select(abs(x[1]) < kInfinity, x[0], -1); }));

  const Value ranked = list("ranked");
  const ops::Ranked best = rank(scores, ranked, extent("depth"));
  const Value sampling = graph.input("sampling", {DType::F32, {ranked.dim(0), +kSettings}});
  graph.output("drawn", draw(best, sampling, graph.input("keys", {DType::U64, ranked.shape()})));
  const Expr listed = extent("listed");
  graph.require(sym::less_equal(listed, best.values.dim(1)), "more tokens are listed than ranked");
  graph.output("candidates", ops::narrow(best.indices, 1, 0, listed));
  graph.output("scores", ops::narrow(best.values, 1, 0, listed));

  const Value shown = list("shown");
  graph.output("logits", ops::map(graph, DType::F32, {shown.dim(0), logits.dim(1)}, [&](Point& point) {
                 return point.load(logits, {row_at(point, shown, logits), point.at()[1]});
               }));
}

}  // namespace snugrt::hf
