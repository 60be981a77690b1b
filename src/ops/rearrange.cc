#include "ops/rearrange.h"

#include <algorithm>

#include "base/error.h"
#include "ops/values.h"
#include "ops/views.h"
#include "sym/shape.h"

namespace snugrt::ops {

Axes axis_range(std::int64_t first, std::int64_t end) {
  Axes axes;
  for (std::int64_t axis = first; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

Shape part(const Shape& shape, std::size_t first, std::size_t end) {
  end = std::min(end, shape.size());
  return {shape.begin() + std::min(first, end), shape.begin() + end};
}

Shape joined(std::initializer_list<Shape> lists) {
  Shape all;
  for (const Shape& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

Shape with(Shape shape, std::size_t axis, const Expr& value) {
  shape.at(axis) = value;
  return shape;
}

void expect_rank(Value x, int rank, const char* what) {
  check(x.rank() == rank, "{} must have {} axes, but has {}", what, rank, x.rank());
}

void expect_min_rank(Value x, int rank, const char* what) {
  check(x.rank() >= rank, "{} must have at least {} axes, but has {}", what, rank, x.rank());
}

void require_shape(Value x, const Shape& shape, const char* what) {
  expect_rank(x, static_cast<int>(shape.size()), what);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis) == shape[axis]) continue;
    require_equal(x.graph(), x.dim(axis), shape[axis],
                  fmt::format("axis {} of {} and its expected extent", axis, what));
  }
}

Value flatten(Value x) { return reshape(x, {x.size()}); }

Value flatten_at(Value x, std::int64_t axis) {
  const int cut = axis == x.rank() ? x.rank() : x.axis(axis);
  return reshape(x, {sym::product(part(x.shape(), 0, cut)), sym::product(part(x.shape(), cut))});
}

Value pick(Value x, std::int64_t axis, const Expr& position) { return squeeze(narrow(x, axis, position, 1), {axis}); }

Value flip(Value x, std::int64_t axis) { return narrow(x, axis, x.dim(axis) - 1, x.dim(axis), -1); }

std::vector<Value> split(Value x, std::int64_t axis, const Shape& sizes) {
  Expr total = 0;
  for (const Expr& size : sizes) {
    x.graph().require(sym::less_equal(0, size), "the size of a part is negative");
    total += size;
  }
  require_equal(x.graph(), total, x.dim(axis), "the sum of the parts and the extent being split");
  std::vector<Value> parts;
  Expr start = 0;
  for (const Expr& size : sizes) {
    parts.push_back(narrow(x, axis, start, size));
    start += size;
  }
  return parts;
}

Value stack(const std::vector<Value>& parts, std::int64_t axis) {
  std::vector<Value> slabs;
  for (const Value& tensor : parts) slabs.push_back(unsqueeze(tensor, {axis}));
  return concat(slabs, axis);
}

Value tile(Value x, const Shape& repeats) {
  check(repeats.size() == x.rank(), "there are {} repeats for {} axes", repeats.size(), x.rank());
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) shape[axis] *= repeats[axis];
  return reindex(x, shape, [&](Index index) {
    for (int axis = 0; axis < x.rank(); ++axis) index[axis] = index[axis] % x.dim(axis);
    return index;
  });
}

Value along_axis(Value vector, Value like, std::int64_t axis) {
  if (!vector) return {};
  if (vector.size() == 1) return reshape(vector, {});
  return reshape(vector, with(Shape(like.rank() - like.axis(axis), 1), 0, like.dim(axis)));
}

Value pad(Value x, const Shape& before, const Shape& after, PadMode mode, Value fill) {
  if (mode == PadMode::Constant) return pad(x, before, after, fill);
  // Crop first: what is cropped away must not be mirrored or repeated.
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    shape.push_back(x.dim(axis) + before[axis] + after[axis]);
    const Expr kept = x.dim(axis) + sym::min(before[axis], 0) + sym::min(after[axis], 0);
    x.graph().require(sym::less_equal(sym::clamp(shape.back(), 0, 1), kept), "there is nothing to pad from");
    x = narrow(x, axis, sym::max(-before[axis], 0), kept);
  }
  return reindex(x, shape, [&](Index index) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (shape[axis] == x.dim(axis)) continue;
      const Expr last = x.dim(axis) - 1;
      Expr at = index[axis] - sym::max(before[axis], 0);
      if (mode == PadMode::Reflect) {
        const bool once = sym::proves_less_equal(before[axis], last) && sym::proves_less_equal(after[axis], last);
        at = once ? sym::max(at, -at) : at % (2 * last);
        at = sym::min(at, 2 * last - at);
      }
      index[axis] = mode == PadMode::Wrap ? at % x.dim(axis) : mode == PadMode::Edge ? sym::clamp(at, 0, last) : at;
    }
    return index;
  });
}

Value center_crop_pad(Value x, const Shape& shape) {
  Shape before;
  Shape after;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Expr growth = shape[axis] - x.dim(axis);
    before.push_back(sym::max(growth, 0) / 2 - sym::max(-growth, 0) / 2);
    after.push_back(growth - before.back());
  }
  return pad(x, before, after);
}

Value depth_to_space(Value x, std::int64_t block, BlockOrder order) {
  expect_rank(x, 4, "the input");
  const Expr channels = x.dim(1) / block / block;
  const Value blocks =
      order == BlockOrder::BlockMajor
          ? transpose(reshape(x, {x.dim(0), block, block, channels, x.dim(2), x.dim(3)}), {0, 3, 4, 1, 5, 2})
          : transpose(reshape(x, {x.dim(0), channels, block, block, x.dim(2), x.dim(3)}), {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {x.dim(0), channels, x.dim(2) * block, x.dim(3) * block});
}

Value space_to_depth(Value x, std::int64_t block, BlockOrder order) {
  expect_rank(x, 4, "the input");
  const Expr height = x.dim(2) / block;
  const Expr width = x.dim(3) / block;
  const Value blocks = reshape(x, {x.dim(0), x.dim(1), height, block, width, block});
  const Axes permutation = order == BlockOrder::BlockMajor ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4};
  return reshape(transpose(blocks, permutation), {x.dim(0), x.dim(1) * block * block, height, width});
}

Value triangle(Value x, const Expr& diagonal, bool upper) {
  expect_min_rank(x, 2, "the input");
  return map(x.graph(), x.dtype(), x.shape(), [&](Point& point) {
    const Expr above = point.at()[x.rank() - 1] - point.at()[x.rank() - 2] - diagonal;
    return select(point.holds(Index{upper ? above : -above}), point.load(x, point.at()), 0);
  });
}

Value reverse_sequences(Value x, Value lengths, std::int64_t batch_axis, std::int64_t time_axis) {
  const int time = x.axis(time_axis);
  check(time != x.axis(batch_axis), "the batch axis and the time axis are the same");
  require_shape(lengths, {x.dim(batch_axis)}, "the lengths");
  return map(x.graph(), x.dtype(), x.shape(), [&](Point& point) {
    const Scalar length = convert(point.load(lengths, {point.at()[x.axis(batch_axis)]}), DType::I64);
    const Scalar step = point.index(point.at()[time]);
    const Expr source = point.checked_index(select(step < length, length - step - 1, step), x.dim(time));
    return point.load(x, with(point.at(), time, source));
  });
}

}  // namespace snugrt::ops
