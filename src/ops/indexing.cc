#include "ops/indexing.h"

#include <array>

#include "base/error.h"
#include "ops/rearrange.h"
#include "ops/values.h"
#include "ops/views.h"
#include "sym/shape.h"

namespace snugrt::ops {
namespace {

void expect_integers(Value indices) {
  check(is_integer(indices.dtype()), "indices must be integers, but are {}", name_of(indices.dtype()));
}

Scalar from_the_end(Point& point, const Scalar& index, const Expr& extent) {
  const Scalar wide = convert(index, DType::I64);
  return select(wide < 0, wide + point.index(extent), wide);
}

/// The element of x that position `at` of gather_elements or scatter_elements stands for.
std::function<Index(Point&)> element_source(Value x, Value indices, std::int64_t axis) {
  expect_integers(indices);
  expect_rank(indices, x.rank(), "the indices");
  const int along = x.axis(axis);
  for (int other = 0; other < x.rank(); ++other) {
    if (other == along) continue;
    x.graph().require(sym::less_equal(indices.dim(other), x.dim(other)),
                      fmt::format("the indices are longer than the data on axis {}", other));
  }
  return [=](Point& point) {
    return with(point.at(), along, wrapped_index(point, point.load(indices, point.at()), x.dim(along)));
  };
}

/// The same for gather_nd and scatter_nd.
struct SliceSource {
  SliceSource(Value x, Value indices, std::int64_t batch_axes) : x(x), indices(indices), batch_axes(batch_axes) {
    expect_integers(indices);
    check(batch_axes >= 0 && batch_axes < indices.rank(), "{} batch axes do not fit the indices", batch_axes);
    const std::optional<std::int64_t> width = indices.dim(-1).constant();
    check(width && batch_axes + *width <= x.rank(), "the last extent of the indices must be a constant of at most {}",
          x.rank() - batch_axes);
    depth = *width;
    for (int axis = 0; axis < batch_axes; ++axis) {
      require_equal(x.graph(), x.dim(axis), indices.dim(axis), "the batch extents of the data and the indices");
    }
    shape = joined({part(indices.shape(), 0, indices.rank() - 1), part(x.shape(), batch_axes + depth)});
  }

  Index operator()(Point& point) const {
    const Index row = part(point.at(), 0, indices.rank() - 1);
    Index index = part(row, 0, batch_axes);
    for (std::int64_t k = 0; k < depth; ++k) {
      index.push_back(wrapped_index(point, point.load(indices, joined({row, {k}})), x.dim(batch_axes + k)));
    }
    return joined({index, part(point.at(), row.size())});
  }

  Value x;
  Value indices;
  std::int64_t batch_axes;
  std::int64_t depth;
  Shape shape;
};

Value scatter_to(Value x, Value updates, const std::function<Index(Point&)>& target, std::optional<Op> combine) {
  const Value positions = map(x.graph(), DType::I64, updates.shape(),
                              [&](Point& point) { return point.index(sym::flatten(target(point), x.shape())); });
  return scatter_flat(x, positions, updates, combine);
}

}  // namespace

Expr wrapped_position(GraphBuilder& graph, const Expr& position, const Expr& extent) {
  const Expr wrapped = from_the_end(position, extent);
  graph.require(sym::less_equal(0, wrapped) * sym::less(wrapped, extent), "an index is out of range");
  return wrapped;
}

Expr wrapped_index(Point& point, const Scalar& index, const Expr& extent) {
  return point.checked_index(from_the_end(point, index, extent), extent);
}

Value gather(Value x, Value indices, std::int64_t axis) {
  expect_integers(indices);
  const int along = x.axis(axis);
  const Expr& extent = x.dim(along);
  const Shape shape = joined({part(x.shape(), 0, along), indices.shape(), part(x.shape(), along + 1)});

  // One known index makes a view, which needs no check for each element.
  if (indices.size() == 1 && x.graph().contents(indices) != nullptr) {
    return reshape(narrow(x, along, wrapped_position(x.graph(), to_expr(indices), extent), 1), shape);
  }
  return map(x.graph(), x.dtype(), shape, [&](Point& point) {
    const Index& at = point.at();
    const int after = along + indices.rank();
    const Expr position = wrapped_index(point, point.load(indices, part(at, along, after)), extent);
    return point.load(x, joined({part(at, 0, along), {position}, part(at, after)}));
  });
}

Value gather_elements(Value x, Value indices, std::int64_t axis) {
  const auto source = element_source(x, indices, axis);
  return map(x.graph(), x.dtype(), indices.shape(), [&](Point& point) { return point.load(x, source(point)); });
}

Value gather_nd(Value x, Value indices, std::int64_t batch_axes) {
  const SliceSource source(x, indices, batch_axes);
  return map(x.graph(), x.dtype(), source.shape, [&](Point& point) { return point.load(x, source(point)); });
}

Value scatter_elements(Value x, Value indices, Value updates, std::int64_t axis, std::optional<Op> combine) {
  require_shape(updates, indices.shape(), "the updates");
  return scatter_to(x, updates, element_source(x, indices, axis), combine);
}

Value scatter_nd(Value x, Value indices, Value updates, std::optional<Op> combine) {
  const SliceSource target(x, indices, 0);
  require_shape(updates, target.shape, "the updates");
  return scatter_to(x, updates, target, combine);
}

Value scatter_flat(Value x, Value positions, Value updates, std::optional<Op> combine) {
  check(x.dtype() == updates.dtype(), "the data is {}, but the updates are {}", name_of(x.dtype()),
        name_of(updates.dtype()));
  if (combine && x.dtype() == DType::Bool) combine = combine == Op::Add || combine == Op::Max ? Op::Or : Op::And;
  return x.graph().add(ir::Scatter{combine}, std::array{x, positions, updates}, x.type());
}

Value write_at(Value cache, Value update, Value starts, std::int64_t axis, bool circular) {
  const int along = cache.axis(axis);
  check(along > 0, "the axis written along cannot be the batch axis");
  require_shape(update, with(cache.shape(), along, update.dim(along)), "the update");
  if (starts) require_shape(starts, {cache.dim(0)}, "the write positions");
  const auto target = [&](Point& point) {
    Scalar position = point.index(point.at()[along]);
    if (starts) position = position + convert(point.load(starts, {point.at()[0]}), DType::I64);
    if (circular) position = position % point.index(cache.dim(along));
    return with(point.at(), along, point.checked_index(position, cache.dim(along)));
  };
  return scatter_to(cache, update, target, std::nullopt);
}

Value one_hot(Value indices, const Expr& depth, Value off, Value on, std::int64_t axis) {
  const Value columns = unsqueeze(indices, {axis});
  const int along = columns.axis(axis);
  return map(on.graph(), on.dtype(), with(columns.shape(), along, depth), [&](Point& point) {
    const Scalar hot = from_the_end(point, point.load(columns, with(point.at(), along, 0)), depth);
    return select(equal(hot, point.index(point.at()[along])), point.load(on, {}), point.load(off, {}));
  });
}

}  // namespace snugrt::ops
