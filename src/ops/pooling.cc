#include "ops/pooling.h"

#include <algorithm>

#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/rearrange.h"
#include "ops/values.h"
#include "ops/views.h"
#include "sym/shape.h"

namespace snugrt::ops {
namespace {

/// Reduces by `op` over each window. `tap` gets an index into x that may lie in the padding.
Value pool(Value x, const PoolWindow& window, DType dtype, Op op, const std::function<Scalar(Point&, Index)>& tap) {
  const Shape shape = joined({part(x.shape(), 0, 2), window.positions(x.graph(), part(x.shape(), 2))});
  return map_reduce(x.graph(), dtype, shape, op, window.taps, [&](Point& point) {
    Index index = point.at();
    for (std::size_t k = 0; k < window.taps.size(); ++k) {
      index[k + 2] = index[k + 2] * window.strides[k] + point.inner()[k] * window.dilations[k] - window.pads_before[k];
    }
    return tap(point, index);
  });
}

Value sum_pool(Value x, const PoolWindow& window) {
  return pool(x, window, widened(x.dtype()), Op::Add, [&](Point& point, Index at) { return point.load_or(x, at, 0); });
}

/// The taps of window `position` along spatial axis k that fall in [low, high).
Expr taps_within(const PoolWindow& window, std::size_t k, const Expr& position, const Expr& low, const Expr& high) {
  const Expr start = position * window.strides[k] - window.pads_before[k];
  const Expr first = sym::max(sym::ceil_div(low - start, window.dilations[k]), 0);
  return sym::min(sym::ceil_div(high - start, window.dilations[k]), window.taps[k]) - first;
}

}  // namespace

Shape PoolWindow::positions(GraphBuilder& graph, const Shape& extents) const {
  Shape counts;
  for (int k = 0; k < std::ssize(extents); ++k) {
    const Expr room = extents[k] + pads_before[k] + pads_after[k] - span(k);
    counts.push_back(ceil_mode ? sym::min(sym::ceil_div(room, strides[k]) + 1,
                                          sym::ceil_div(extents[k] + pads_before[k], strides[k]))
                               : room / strides[k] + 1);
    graph.require(sym::less_equal(0, counts.back()), "the window is larger than the padded input");
  }
  return counts;
}

Value max_pool(Value x, const PoolWindow& window) {
  const DType type = ir::register_type(x.dtype());
  return pool(x, window, x.dtype(), Op::Max, [&](Point& point, Index at) {
    return point.load_or(x, at, point.constant(ir::identity(Op::Max, type), type));
  });
}

Value max_pool_indices(Value x, const PoolWindow& window, bool column_major) {
  const Value maxima = max_pool(x, window);
  const Value indices = pool(x, window, DType::I64, Op::Min, [&](Point& point, Index at) {
    Index inside;
    for (int axis = 2; axis < x.rank(); ++axis) inside.insert(inside.end(), {at[axis], x.dim(axis) - 1 - at[axis]});
    const Scalar element = point.load(x, at, inside);
    const Scalar matches = point.holds(inside) & (equal(element, point.load(maxima, point.at())) | is_nan(element));
    return select(matches, point.index(sym::flatten(at, x.shape())), point.index(x.size() - 1));
  });
  if (!column_major) return indices;
  return map(x.graph(), DType::I64, indices.shape(), [&](Point& point) {
    Shape shape = x.shape();
    Index index = sym::unflatten(point.clamped_index(point.load(indices, point.at()), x.size()), shape);
    std::reverse(shape.begin() + 2, shape.end());
    std::reverse(index.begin() + 2, index.end());
    return point.index(sym::flatten(index, shape));
  });
}

Value average_pool(Value x, const PoolWindow& window, bool count_padding) {
  const Value sums = sum_pool(x, window);
  return map(x.graph(), x.dtype(), sums.shape(), [&](Point& point) {
    Scalar count = point.constant(ir::Number::of_real(1), sums.dtype());
    for (std::size_t k = 0; k < window.taps.size(); ++k) {
      const Expr low = count_padding ? -window.pads_before[k] : 0;
      const Expr high = x.dim(k + 2) + (count_padding ? window.pads_after[k] : 0);
      const bool whole =
          !window.ceil_mode && low == -window.pads_before[k] && high == x.dim(k + 2) + window.pads_after[k];
      const Expr taps = whole ? window.taps[k] : taps_within(window, k, point.at()[k + 2], low, high);
      count = count * real(point, taps, sums.dtype());
    }
    return point.load(sums, point.at()) / count;
  });
}

Value lp_pool(Value x, const PoolWindow& window, double p) {
  const Value wide = widen(x);
  const Value sums = sum_pool(power(apply(Op::Abs, wide), scalar_like(wide, p)), window);
  return convert(power(sums, scalar_like(wide, 1 / p)), x.dtype());
}

Value max_unpool(Value x, Value indices, const Shape& shape) {
  const Value zeros = full(x.graph(), x.dtype(), {sym::product(shape)}, 0);
  return reshape(scatter_elements(zeros, flatten(indices), flatten(x), 0), shape);
}

Value fold_patches(Value columns, const Shape& image, const PoolWindow& window) {
  expect_rank(columns, 3, "the input");
  const Shape positions = window.positions(columns.graph(), image);
  const Shape planes{columns.dim(0), columns.dim(1) / sym::product(window.taps)};
  const Value patches = reshape(columns, joined({planes, window.taps, positions}));
  return map_reduce(columns.graph(), columns.dtype(), joined({planes, image}), Op::Add, window.taps, [&](Point& point) {
    Index index = joined({part(point.at(), 0, 2), point.inner()});
    Index on_grid;
    for (std::size_t k = 0; k < image.size(); ++k) {
      const Expr start = point.at()[k + 2] + window.pads_before[k] - point.inner()[k] * window.dilations[k];
      index.push_back(start / window.strides[k]);
      on_grid.push_back(-(start % window.strides[k]));
    }
    return select(point.holds(on_grid), point.load_or(patches, index, 0), 0);
  });
}

}  // namespace snugrt::ops
