#include <algorithm>

#include "base/error.h"
#include "import/onnx/operators.h"
#include "ops/dynamic_axes.h"
#include "ops/generators.h"
#include "ops/rearrange.h"
#include "ops/values.h"
#include "ops/views.h"
#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::onnx {
namespace {

Shape required_list(Call& c, std::string_view name, int input) {
  const std::optional<Shape> list = c.list(name, input);
  check(list.has_value(), "'{}' is required, but missing", name);
  // These lists have an entry or two for each axis. Working through a longer one can take minutes.
  check(list->size() <= 2 * ir::kMaxRank, "'{}' has {} entries, for too many axes; the limit is {}", name, list->size(),
        ir::kMaxRank);
  return *list;
}

Shape leading_axes(std::size_t count) { return sym::to_shape(ops::axis_range(0, static_cast<std::int64_t>(count))); }

template <typename T>
Value literal(GraphBuilder& graph, DType dtype, std::vector<T> values) {
  const std::vector<std::int64_t> shape{std::ssize(values)};
  return graph.literal(dtype, shape, Bytes::own(std::move(values)));
}

Results constant(Call& c) {
  if (c.has("value_int")) return ops::from_expr(c.graph(), c.integer("value_int"));
  if (c.has("value_ints")) return literal(c.graph(), DType::I64, c.integers("value_ints"));
  if (c.has("value_float")) return ops::full(c.graph(), DType::F32, {}, c.real("value_float"));
  if (c.has("value_floats")) {
    const std::vector<double> values = c.reals("value_floats");
    return literal(c.graph(), DType::F32, std::vector<float>(values.begin(), values.end()));
  }
  if (!c.has("value")) c.refuse_unread_attributes();
  return c.context().constant(c.tensor("value"));
}

Results constant_of_shape(Call& c) {
  const Shape shape = ops::to_sizes(c[0]);
  if (!c.has("value")) return ops::full(c.graph(), DType::F32, shape, 0);
  return ops::broadcast_to(ops::reshape(c.context().constant(c.tensor("value")), {}), shape);
}

Results shape_of(Call& c) {
  const std::int64_t rank = c[0].rank();
  const auto bound = [&](std::int64_t axis) {
    return std::clamp<std::int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  return ops::from_exprs(c.graph(),
                         ops::part(c[0].shape(), bound(c.integer("start", 0)), bound(c.integer("end", rank))));
}

Results reshape(Call& c) {
  const Value x = c[0];
  const bool copies_zeros = !c.flag("allowzero");
  Shape shape = required_list(c, "shape", 1);
  // An extent that follows from other extents is taken as it stands. One read from data may turn out to be 0 or -1.
  const auto from_data = [](const Expr& extent) { return sym::has_kind(extent, sym::AtomKind::Integer); };
  const bool may_infer = std::any_of(shape.begin(), shape.end(), from_data);
  for (int axis = 0; copies_zeros && axis < std::min<int>(x.rank(), std::ssize(shape)); ++axis) {
    if (shape[axis] == 0 || from_data(shape[axis])) shape[axis] += sym::equal(shape[axis], 0) * x.dim(axis);
  }
  if (may_infer) {
    Expr stated = 1;
    for (const Expr& extent : shape) stated *= sym::max(extent, -extent);
    for (Expr& extent : shape) extent = sym::max(extent, sym::equal(extent, -1) * (x.size() / stated));
  }
  return ops::reshape(x, shape);
}

Results squeeze(Call& c) {
  if (const auto axes = c.list("axes", 1); axes && !axes->empty()) return ops::squeeze_dynamic(c[0], *axes);
  Axes ones;
  for (int axis = 0; axis < c[0].rank(); ++axis) {
    if (c[0].dim(axis) == 1) {
      ones.push_back(axis);
    } else {
      c.graph().require(1 - sym::equal(c[0].dim(axis), 1),
                        fmt::format("axis {} has extent 1 in this run, which would change the result's rank; "
                                    "list the axes to squeeze in the model",
                                    axis));
    }
  }
  return ops::squeeze(c[0], ones);
}

Results transpose(Call& c) {
  const Axes forward = ops::axis_range(0, c[0].rank());
  return ops::transpose(c[0], c.integers("perm", {forward.rbegin(), forward.rend()}));
}

Results expand(Call& c) {
  return ops::broadcast_to(c[0], ops::broadcast_shapes(c.graph(), c[0].shape(), ops::to_sizes(c[1])));
}

Results concat(Call& c) {
  Values parts = c.tensors();
  // PyTorch lets an empty vector join tensors of any rank, and its exporter keeps it.
  const auto is_empty_vector = [](Value x) { return x.shape() == Shape{0}; };
  if (!std::all_of(parts.begin(), parts.end(), is_empty_vector)) std::erase_if(parts, is_empty_vector);
  return ops::concat(parts, c.integer("axis"));
}

Results split(Call& c) {
  const std::int64_t axis = c.integer("axis", 0);
  const std::int64_t count = c.output_count();
  c.only("num_outputs", count);
  Shape sizes = c.list("split", 1).value_or(Shape());
  if (sizes.empty()) {
    const Expr& extent = c[0].dim(axis);
    const Expr size = sym::ceil_div(extent, count);
    for (int i = 0; i < count; ++i) sizes.push_back(sym::min(size * (i + 1), extent) - sym::min(size * i, extent));
  }
  check(sizes.size() == count, "there are {} sizes for {} outputs", sizes.size(), count);
  return ops::split(c[0], axis, sizes);
}

/// Exporters write the limits of int64 for "to the end", which would overflow in arithmetic.
Shape bounded(Shape values) {
  for (Expr& value : values) {
    if (value.is_constant() || sym::has_kind(value, sym::AtomKind::Integer)) {
      value = sym::clamp(value, -2 * sym::kMaxSize, 2 * sym::kMaxSize);
    }
  }
  return values;
}

Results slice(Call& c) {
  Value x = c[0];
  const Shape starts = required_list(c, "starts", 1);
  const Shape axes = c.list("axes", 3).value_or(leading_axes(starts.size()));
  const auto by_axis = [&](const Shape& values, const Expr& unlisted) {
    return ops::spread_over_axes(c.graph(), axes, values, Shape(x.rank(), unlisted));
  };
  const Shape start = by_axis(bounded(starts), 0);
  const Shape end = by_axis(bounded(required_list(c, "ends", 2)), sym::kMaxSize);
  const Shape step = by_axis(bounded(c.optional(4) ? ops::to_exprs(c[4]) : Shape(starts.size(), 1)), 1);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (start[axis] == 0 && end[axis] == sym::kMaxSize && step[axis] == 1) continue;
    x = ops::slice(x, axis, start[axis], end[axis], step[axis]);
  }
  return x;
}

Results pad(Call& c) {
  const Value x = c[0];
  const Shape pads = required_list(c, "pads", 1);
  const Shape axes = c.optional(3) ? ops::to_exprs(c[3]) : leading_axes(x.rank());
  check(pads.size() == 2 * axes.size(), "there are {} pads for {} axes", pads.size(), axes.size());
  const auto side = [&](std::size_t first) {
    return ops::spread_over_axes(c.graph(), axes, ops::part(pads, first, first + axes.size()), Shape(x.rank(), 0));
  };
  Value fill;
  if (c.has("value")) fill = ops::scalar_like(x, c.real("value"));
  if (c.optional(2) && c[2].size() != 0) fill = ops::reshape(c[2], {});
  const auto mode = c.choice<ops::PadMode>("mode", {"constant", "reflect", "edge", "wrap"});
  return ops::pad(x, side(0), side(axes.size()), mode, fill);
}

Results center_crop_pad(Call& c) {
  const Shape axes = sym::to_shape(c.integers("axes", ops::axis_range(0, c[0].rank())));
  return ops::center_crop_pad(c[0], ops::spread_over_axes(c.graph(), axes, ops::to_sizes(c[1]), c[0].shape()));
}

ops::BlockOrder block_order(Call& c) { return c.choice<ops::BlockOrder>("mode", {"DCR", "CRD"}); }

Results range(Call& c) {
  c.only("stash_type", 1);
  return ops::arange(c[0], c[1], c[2]);
}

Results eye_like(Call& c) {
  ops::expect_rank(c[0], 2, "the input");
  return ops::eye(c.graph(), c.dtype("dtype", c[0].dtype()), c[0].dim(0), c[0].dim(1), c.integer("k", 0));
}

Results trilu(Call& c) {
  const Expr diagonal = c.optional(1) ? bounded({ops::to_expr(c[1])}).front() : 0;
  return ops::triangle(c[0], diagonal, c.flag("upper", true));
}

Results reverse_sequence(Call& c) {
  return ops::reverse_sequences(c[0], c[1], c.integer("batch_axis", 1), c.integer("time_axis", 0));
}

}  // namespace

Operators shape_operators() {
  return {
      {"CenterCropPad", center_crop_pad},
      {"Concat", concat},
      {"Constant", constant},
      {"ConstantOfShape", constant_of_shape},
      {"DepthToSpace", SNUGRT_BUILD(ops::depth_to_space(c[0], c.positive("blocksize"), block_order(c)))},
      {"Expand", expand},
      {"EyeLike", eye_like},
      {"Flatten", SNUGRT_BUILD(ops::flatten_at(c[0], c.integer("axis", 1)))},
      {"Identity", SNUGRT_BUILD(c.items())},
      {"Pad", pad},
      {"Range", range},
      {"Reshape", reshape},
      {"ReverseSequence", reverse_sequence},
      {"Shape", shape_of},
      {"Size", SNUGRT_BUILD(ops::from_expr(c.graph(), c[0].size()))},
      {"Slice", slice},
      {"SpaceToDepth", SNUGRT_BUILD(ops::space_to_depth(c[0], c.positive("blocksize"), block_order(c)))},
      {"Split", split},
      {"Squeeze", squeeze},
      {"Tile", SNUGRT_BUILD(ops::tile(c[0], ops::to_sizes(c[1])))},
      {"Transpose", transpose},
      {"Trilu", trilu},
      {"Trilu", trilu, kMicrosoft},
      {"Unsqueeze", SNUGRT_BUILD(ops::unsqueeze_dynamic(c[0], required_list(c, "axes", 1)))},
  };
}

}  // namespace snugrt::onnx
