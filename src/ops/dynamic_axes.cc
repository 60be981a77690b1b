#include "ops/dynamic_axes.h"

#include "base/error.h"
#include "ops/rearrange.h"
#include "ops/views.h"
#include "sym/shape.h"

namespace snugrt::ops {
namespace {

/// For each axis, 1 if it is listed and 0 if not.
Shape listed_axes(GraphBuilder& graph, const Shape& axes, std::size_t rank) {
  check(axes.size() <= rank, "{} axes are listed, but there are only {}", axes.size(), rank);
  Shape listed(rank, 0);
  Expr count = 0;
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    for (const Expr& given : axes) {
      listed[axis] = sym::max(listed[axis], sym::equal(given, axis) + sym::equal(given, axis - std::ssize(listed)));
    }
    listed[axis] = sym::clamp(listed[axis], 0, 1);
    count += listed[axis];
  }
  graph.require(sym::equal(count, std::ssize(axes)), "an axis is out of range or repeated");
  return listed;
}

}  // namespace

Shape spread_over_axes(GraphBuilder& graph, const Shape& axes, const Shape& values, Shape defaults) {
  check(values.size() == axes.size(), "there are {} values for {} axes", values.size(), axes.size());
  const std::int64_t rank = std::ssize(defaults);
  listed_axes(graph, axes, rank);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    for (std::int64_t axis = 0; axis < rank; ++axis) {
      const Expr here = sym::equal(axes[i] % rank, axis);
      if (here != 0) defaults[axis] = here == 1 ? values[i] : sym::select(here, values[i], defaults[axis]);
    }
  }
  return defaults;
}

Value squeeze_dynamic(Value x, const Shape& axes) {
  if (const auto constant = sym::constants(axes)) return squeeze(x, *constant);
  const Shape dropped = listed_axes(x.graph(), axes, x.rank());
  Shape shape(x.rank() - axes.size(), 0);
  Expr position = 0;
  for (int axis = 0; axis < x.rank(); ++axis) {
    for (int kept = 0; kept < std::ssize(shape); ++kept) {
      shape[kept] += (1 - dropped[axis]) * sym::equal(position, kept) * x.dim(axis);
    }
    position += 1 - dropped[axis];
  }
  for (Expr& extent : shape) extent = sym::max(extent, 0);
  return reshape(x, shape);
}

Value unsqueeze_dynamic(Value x, const Shape& axes) {
  if (const auto constant = sym::constants(axes)) return unsqueeze(x, *constant);
  Shape shape;
  Expr position = 0;
  for (const Expr& added : listed_axes(x.graph(), axes, x.rank() + axes.size())) {
    Expr extent = 0;
    for (int axis = 0; axis < x.rank(); ++axis) extent += sym::equal(position, axis) * x.dim(axis);
    shape.push_back(sym::max(sym::select(added, 1, extent), 0));
    position += 1 - added;
  }
  return reshape(x, shape);
}

Value reduce_dynamic(Value x, const Shape& axes, bool keep_axes,
                     const std::function<Value(Value, const Axes&)>& reduction) {
  Value reduced;
  if (const auto constant = sym::constants(axes)) {
    reduced = reduction(x, *constant);
  } else {
    // Each axis becomes a kept one and a reduced one, of which one has extent 1.
    const Shape listed = listed_axes(x.graph(), axes, x.rank());
    Shape kept;
    Shape dropped;
    for (int axis = 0; axis < x.rank(); ++axis) {
      kept.push_back(sym::max(sym::select(listed[axis], 1, x.dim(axis)), 0));
      dropped.push_back(sym::max(sym::select(listed[axis], x.dim(axis), 1), 0));
    }
    const Value paired = reindex(x, joined({kept, dropped}), [&](const Index& at) {
      Index index;
      for (int axis = 0; axis < x.rank(); ++axis) index.push_back(at[axis] + at[x.rank() + axis]);
      return index;
    });
    const Axes second_half = axis_range(x.rank(), paired.rank());
    reduced = squeeze(reduction(paired, second_half), second_half);
  }
  return keep_axes ? reduced : squeeze_dynamic(reduced, axes);
}

Value transform_dynamic(Value x, const Expr& axis, int trailing,
                        const std::function<Value(Value, std::int64_t)>& transform) {
  const int leading = x.rank() - trailing;
  const Shape listed = listed_axes(x.graph(), {axis}, x.rank());
  for (const Expr& flag : part(listed, leading)) x.graph().require(1 - flag, "the axis is out of range");
  if (const auto constant = axis.constant()) return transform(x, x.axis(*constant));

  Shape folded{1, 1, 1};
  Expr passed = 0;
  for (int k = 0; k < leading; ++k) {
    const Shape role{1 - passed - listed[k], listed[k], passed};
    for (int group = 0; group < 3; ++group) folded[group] *= sym::max(sym::select(role[group], x.dim(k), 1), 0);
    passed += listed[k];
  }
  const Value result = transform(reshape(x, joined({folded, part(x.shape(), leading)})), 1);
  Shape shape = part(x.shape(), 0, leading);
  if (result.dim(1) != folded[1]) {
    for (int k = 0; k < leading; ++k) shape[k] = sym::max(sym::select(listed[k], result.dim(1), x.dim(k)), 0);
  }
  return reshape(result, joined({shape, part(result.shape(), 3)}));
}

}  // namespace snugrt::ops
