#include "ops/search.h"

#include "base/error.h"
#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/control.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/rearrange.h"
#include "ops/reduce.h"
#include "ops/values.h"
#include "ops/views.h"
#include "sym/shape.h"

namespace snugrt::ops {
namespace {

Value iota(GraphBuilder& graph, const Expr& count) {
  return map(graph, DType::I64, {count}, [](Point& point) { return point.index(point.at()[0]); });
}

Value inverse_permutation(Value order) {
  const Value positions = iota(order.graph(), order.dim(0));
  return scatter_flat(positions, order, positions);
}

/// The order that sorts the rows of a matrix, by stable sorts from the last column to the first.
Value row_order(Value rows) {
  if (rows.dim(1) == 1) return argsort(flatten(rows), 0, false);
  GraphBuilder& graph = rows.graph();
  const auto by_column = [&](const Expr& step, const Values& carried) {
    const Value keys = gather(pick(rows, 1, rows.dim(1) - 1 - step), carried[1], 0);
    return Values{carried[0], gather(carried[1], argsort(keys, 0, false), 0)};
  };
  return loop(rows.dim(1), {full(graph, DType::Bool, {}, 1), iota(graph, rows.dim(0))}, by_column)[1];
}

/// The row-major positions of the elements that are not zero.
Value nonzero_positions(Value x) {
  GraphBuilder& graph = x.graph();
  const Value hits = convert(convert(flatten(x), DType::Bool), DType::I64);
  const Value running = scan(Op::Add, hits, 0);
  const Expr count = to_size(reduce(Op::Add, hits, {0}, false));
  const Value targets = elementwise(DType::I64, {hits, running}, [](Scalars s) { return s[0] * s[1] - 1; });
  return scatter_flat(full(graph, DType::I64, {count}, 0), targets, iota(graph, x.size()));
}

/// About the square root of a vocabulary over a usual K.
constexpr std::int64_t kGroup = 64;

Value places_of_top(Value x, const Expr& k, std::int64_t axis, bool largest) {
  if (k == 1) return arg_extreme(largest ? Op::Max : Op::Min, x, axis, true);
  const bool most_enter = sym::proves_less(x.dim(axis), 4 * kGroup * sym::max(k, 1)) || k == x.dim(axis);
  if (!largest || !is_float(x.dtype()) || is_minifloat(x.dtype()) || most_enter)
    return narrow(argsort(x, axis, largest), axis, 0, k);
  const Value rows = move_axis(x, axis, -1);
  const auto element = [&](Point& point, const Index& at) { return point.load_or(rows, at, -kInfinity); };
  return move_axis(places_of_largest(x.graph(), rows.type(), element, k), -1, axis);
}

}  // namespace

Value arg_extreme(Op op, Value x, std::int64_t axis, bool keep_axis, bool last) {
  const int along = x.axis(axis);
  const Value extreme = reduce(op, x, {along}, true);
  x.graph().require(sym::less_equal(sym::min(extreme.size(), 1), x.dim(along)), "the axis searched is empty");
  const Value found =
      map_reduce(x.graph(), DType::I64, extreme.shape(), last ? Op::Max : Op::Min, {x.dim(along)}, [&](Point& point) {
        const Expr& position = point.inner()[0];
        const Scalar element = point.load(x, with(point.at(), along, position));
        const Scalar matches = equal(element, point.load(extreme, point.at())) | is_nan(element);
        return select(matches, point.index(position), point.index(last ? 0 : x.dim(along) - 1));
      });
  return keep_axis ? found : squeeze(found, {along});
}

Value hardmax(Value x, std::int64_t axis) {
  return one_hot(arg_extreme(Op::Max, x, axis, false), x.dim(axis), scalar_like(x, 0), scalar_like(x, 1), x.axis(axis));
}

// They lie in the k groups with the highest peaks, so only those are sorted. The groups keep their order, and so do
// equal values.
Value places_of_largest(GraphBuilder& graph, const ir::TensorType& type,
                        const std::function<Scalar(Point&, const Index&)>& element, const Expr& k) {
  const int last = type.rank() - 1;
  const auto in_row = [&](Point& point, const Expr& place) { return element(point, with(point.at(), last, place)); };
  const Expr groups = sym::ceil_div(type.shape.back(), kGroup);
  const Value peaks =
      map_reduce(graph, type.dtype, with(type.shape, last, groups), Op::Max, {kGroup},
                 [&](Point& point) { return in_row(point, point.at()[last] * kGroup + point.inner()[0]); });
  const Value best = narrow(argsort(peaks, last, true), last, 0, sym::min(k, groups));
  const Value by_place = argsort(best, last, false);
  const auto place_of = [&](Point& point, const Expr& entrant) {
    const Expr rank =
        point.clamped_index(point.load(by_place, with(point.at(), last, entrant / kGroup)), best.dim(last));
    return point.clamped_index(point.load(best, with(point.at(), last, rank)), groups) * kGroup + entrant % kGroup;
  };
  const Expr entrants = best.dim(last) * kGroup;
  const Value field = map(graph, type.dtype, with(type.shape, last, entrants),
                          [&](Point& point) { return in_row(point, place_of(point, point.at()[last])); });
  const Value order = argsort(field, last, true);
  return map(graph, DType::I64, with(type.shape, last, k), [&](Point& point) {
    return point.index(place_of(point, point.clamped_index(point.load(order, point.at()), entrants)));
  });
}

Ranked top_k(Value x, const Expr& k, std::int64_t axis, bool largest) {
  x.graph().require(sym::less_equal(0, k) * sym::less_equal(k, x.dim(axis)), "K is negative or exceeds the axis");
  const Value indices = places_of_top(x, k, axis, largest);
  return {gather_elements(x, indices, axis), indices};
}

Value nonzero(Value x) {
  const Value positions = nonzero_positions(x);
  if (x.rank() <= 1) return broadcast_to(unsqueeze(positions, {0}), {x.rank(), positions.dim(0)});
  std::vector<Value> rows;
  for (int axis = 0; axis < x.rank(); ++axis) {
    rows.push_back(map(x.graph(), DType::I64, positions.shape(), [&](Point& point) {
      const Expr position = point.clamped_index(point.load(positions, point.at()), x.size());
      return point.index(sym::unflatten(position, x.shape())[axis]);
    }));
  }
  return stack(rows, 0);
}

Value compress(Value x, Value keep, std::int64_t axis) {
  expect_rank(keep, 1, "the condition");
  return gather(x, nonzero_positions(keep), axis);
}

Unique unique(Value x, std::int64_t axis, bool sorted) {
  GraphBuilder& graph = x.graph();
  const Value rows = flatten_at(move_axis(x, axis, 0), 1);
  const Expr& length = rows.dim(0);
  const Value order = row_order(rows);
  const Value ordered = gather(rows, order, 0);

  const Value differs = map_reduce(graph, DType::Bool, {length}, Op::Or, {rows.dim(1)}, [&](Point& point) {
    const Expr& row = point.at()[0];
    const Expr& column = point.inner()[0];
    const Scalar current = point.load(ordered, {row, column});
    const Scalar previous = point.load(ordered, {sym::max(row - 1, 0), column});
    return point.holds(Index{-row}) | (not_equal(current, previous) & !(is_nan(current) & is_nan(previous)));
  });
  const Value starts = nonzero_positions(differs);
  const Value groups = unary(scan(Op::Add, convert(differs, DType::I64), 0), [](const Scalar& n) { return n - 1; });

  Unique result;
  result.first_indices = gather(order, starts, 0);
  result.inverse = gather(groups, inverse_permutation(order), 0);
  result.counts = map(graph, DType::I64, starts.shape(), [&](Point& point) {
    return point.load_or(starts, {point.at()[0] + 1}, point.index(length)) - point.load(starts, point.at());
  });
  if (!sorted) {
    const Value by_appearance = argsort(result.first_indices, 0, false);
    result.first_indices = gather(result.first_indices, by_appearance, 0);
    result.inverse = gather(inverse_permutation(by_appearance), result.inverse, 0);
    result.counts = gather(result.counts, by_appearance, 0);
  }
  result.values = gather(x, result.first_indices, axis);
  return result;
}

}  // namespace snugrt::ops
