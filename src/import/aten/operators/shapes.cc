#include <algorithm>

#include "base/error.h"
#include "import/aten/operators.h"
#include "ops/cast.h"
#include "ops/elementwise.h"
#include "ops/rearrange.h"
#include "ops/values.h"
#include "ops/views.h"

namespace snugrt::aten {
namespace {

using ops::joined;
using ops::part;

Results to(Call& c) {
  c.named("other");  // It gives only the type.
  return c[0].as(c.dtype());
}

Results view(Call& c) {
  if (!c[1].is_text()) return ops::reshape(c[0], c[1].exprs());
  return ops::bit_cast(c[0], c.dtype());
}

Results flatten(Call& c) {
  const Value x = c.self().rank() == 0 ? ops::reshape(c[0], {1}) : c.self();
  const int first = x.axis(c[1].integer());
  const int end = x.axis(c[2].integer()) + 1;
  return ops::reshape(
      x, joined({part(x.shape(), 0, first), {sym::product(part(x.shape(), first, end))}, part(x.shape(), end)}));
}

Results unflatten(Call& c) {
  const Value x = c[0];
  const int axis = x.axis(c[1].integer());
  Shape sizes = c[2].exprs();
  if (const auto inferred = std::ranges::find(sizes, Expr(-1)); inferred != sizes.end()) {
    *inferred = x.dim(axis) / -sym::product(sizes);
  }
  return ops::reshape(x, joined({part(x.shape(), 0, axis), sizes, part(x.shape(), axis + 1)}));
}

Value swap_axes(Value x, std::int64_t a, std::int64_t b) {
  if (x.rank() < 2) return x;
  Axes order = ops::axis_range(0, x.rank());
  std::swap(order[x.axis(a)], order[x.axis(b)]);
  return ops::transpose(x, order);
}

Results reverse_axes(Call& c) {
  Axes order = ops::axis_range(0, c.self().rank());
  std::ranges::reverse(order);
  return ops::transpose(c[0], order);
}

Results squeeze(Call& c) {
  const Value x = c[0];
  Axes axes = c[1] && c[1].list().empty() ? Axes() : axes_of(x, c[1]);
  std::erase_if(axes, [&](std::int64_t axis) { return x.dim(axis) != 1; });
  return ops::squeeze(x, axes);
}

Value expand(Value x, Shape shape) {
  check(x.rank() <= std::ssize(shape), "a tensor cannot expand to a lower rank");
  for (int axis = -x.rank(); axis < 0; ++axis) {
    Expr& extent = shape.end()[axis];
    if (extent == -1) extent = x.dim(axis);
  }
  return ops::broadcast_to(x, ops::broadcast_shapes(x.graph(), shape, x.shape()));
}

Results repeat(Call& c) {
  const Value x = c[0];
  const Shape counts = c[1].exprs();
  const int rank = std::max<int>(x.rank(), std::ssize(counts));
  return ops::tile(ops::unsqueeze(x, ops::axis_range(0, rank - x.rank())),
                   joined({Shape(rank - counts.size(), 1), counts}));
}

Results repeat_interleave(Call& c) {
  check(!c.named("repeats").is_tensor(), "counts that are a tensor are not supported");
  const Value x = c[2] ? c.self() : ops::flatten(c[0]);
  const int axis = c[2] ? x.axis(c[2].integer()) : 0;
  const Expr count = c[1].expr();
  c.named("output_size");  // Only a hint.
  return ops::reindex(x, ops::with(x.shape(), axis, x.dim(axis) * count),
                      [&](const Index& at) { return ops::with(at, axis, at[axis] / count); });
}

/// Pieces of `size`, and a last that may be shorter. The graph holds one result for each.
Results split_evenly(Call& c, const Expr& size) {
  const Expr& extent = c.self().dim(c[2].integer());
  const int count = c.result_count();
  Shape sizes(count, size);
  sizes.back() = extent - size * (count - 1);
  c.graph().require(sym::less_equal(0, sizes.back()) * sym::less_equal(sizes.back(), size),
                    "a split would give another number of pieces than it did when exported");
  return ops::split(c[0], c[2].integer(), sizes);
}

Results split(Call& c) {
  return c[1].is_list() ? ops::split(c[0], c[2].integer(), c[1].exprs()) : split_evenly(c, c[1].expr());
}

Results unbind(Call& c) {
  ops::require_equal(c.graph(), c.self().dim(c[1].integer()), c.result_count(), "an extent and the pieces unbound");
  std::vector<Value> pieces;
  for (int at = 0; at < c.result_count(); ++at) pieces.push_back(ops::pick(c[0], c[1].integer(), at));
  return pieces;
}

std::vector<Value> converted(const Operand& tensors, DType dtype) {
  std::vector<Value> values;
  for (const Operand& tensor : tensors.list()) values.push_back(tensor.as(dtype));
  return values;
}

Results concat(Call& c) {
  std::vector<Value> parts = converted(c[0], c.dtype());
  const Value first = parts.at(0);
  const std::int64_t axis = c[1].integer();
  // An empty vector may stand beside tensors of any rank.
  std::erase_if(parts, [](Value x) { return x.shape() == Shape{0}; });
  return parts.empty() ? first : ops::concat(parts, axis);
}

/// The amounts come in pairs, from the last axis backwards.
Results pad(Call& c, ops::PadMode mode) {
  const Value x = c[0];
  const Shape amounts = c[1].exprs();
  check(std::ssize(amounts) <= 2 * x.rank(), "there are more pads than axes");
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (std::size_t pair = 0; pair < amounts.size() / 2; ++pair) {
    before[x.rank() - 1 - pair] = amounts[2 * pair];
    after[x.rank() - 1 - pair] = amounts[2 * pair + 1];
  }
  const bool crops = std::ranges::any_of(amounts, [](const Expr& amount) { return amount.range().max < 0; });
  check(mode == ops::PadMode::Constant || !crops, "only constant padding may be negative");
  return ops::pad(x, before, after, mode, c.named("value").as(x.dtype()));
}

ops::PadMode pad_mode(const std::string& name) {
  using enum ops::PadMode;
  return name == "reflect" ? Reflect : name == "replicate" ? Edge : name == "circular" ? Wrap : Constant;
}

Results flip(Call& c) {
  Value x = c[0];
  for (const std::int64_t axis : c[1].integers()) x = x.rank() > 0 ? ops::flip(x, axis) : x;
  return x;
}

Results roll(Call& c) {
  const Shape shifts = c[1].exprs();
  const bool flat = c[2].list().empty();
  const Value x = flat ? ops::flatten(c[0]) : c.self();
  const Axes axes = flat ? Axes{0} : c[2].integers();
  const Value rolled = ops::reindex(x, x.shape(), [&](Index at) {
    for (std::size_t k = 0; k < axes.size(); ++k) {
      Expr& position = at[x.axis(axes[k])];
      position = (position - shifts.at(k)) % x.dim(axes[k]);
    }
    return at;
  });
  return ops::reshape(rolled, c.self().shape());
}

Results unfold(Call& c) {
  const Value x = c[0];
  const int axis = x.axis(c[1].integer());
  const Expr size = c[2].expr();
  const Expr step = c[3].expr();
  return ops::reindex(
      x, joined({ops::with(x.shape(), axis, (x.dim(axis) - size) / step + 1), {size}}),
      [&](const Index& at) { return ops::with(part(at, 0, x.rank()), axis, at[axis] * step + at.back()); });
}

Results diagonal(Call& c) {
  const Value x = c[0];
  const std::int64_t offset = c[1].integer();
  const int rows = x.axis(c[2].integer());
  const int columns = x.axis(c[3].integer());
  const std::int64_t first_row = std::max<std::int64_t>(-offset, 0);
  const std::int64_t first_column = std::max<std::int64_t>(offset, 0);
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis != rows && axis != columns) shape.push_back(x.dim(axis));
  }
  shape.push_back(sym::max(sym::min(x.dim(rows) - first_row, x.dim(columns) - first_column), 0));
  return ops::reindex(x, shape, [&](const Index& at) {
    Index index;
    for (int axis = 0, next = 0; axis < x.rank(); ++axis) {
      index.push_back(axis == rows ? at.back() + first_row : axis == columns ? at.back() + first_column : at[next++]);
    }
    return index;
  });
}

}  // namespace

Operators shape_operators() {
  using enum ops::PadMode;
  return {
      {"alias clone contiguous detach lift_fresh lift_fresh_copy positive", SNUGRT_ATEN(c.self())},
      {"to _to_copy type_as", to},
      {"copy", SNUGRT_ATEN(expand(c[1].as(c.dtype()), c.self().shape()))},
      {"view reshape _unsafe_view", view},
      {"view_as reshape_as", SNUGRT_ATEN(ops::reshape(c[0], c[1].tensor().shape()))},
      {"flatten", flatten},
      {"unflatten", unflatten},
      {"permute", SNUGRT_ATEN(ops::transpose(c[0], c[1].integers()))},
      {"transpose swapaxes", SNUGRT_ATEN(swap_axes(c[0], c[1].integer(), c[2].integer()))},
      {"t mT", SNUGRT_ATEN(swap_axes(c[0], -2, -1))},
      {"numpy_T", reverse_axes},
      {"squeeze", squeeze},
      {"unsqueeze", SNUGRT_ATEN(ops::unsqueeze(c[0], {c[1].integer()}))},
      {"expand broadcast_to", SNUGRT_ATEN(expand(c[0], c[1].exprs()))},
      {"expand_as", SNUGRT_ATEN(expand(c[0], c[1].tensor().shape()))},
      {"repeat tile", repeat},
      {"repeat_interleave", repeat_interleave},
      {"split split_with_sizes", split},
      {"chunk", SNUGRT_ATEN(split_evenly(c, sym::ceil_div(c.self().dim(c[2].integer()), c[1].expr())))},
      {"unbind", unbind},
      {"cat concat", concat},
      {"stack", SNUGRT_ATEN(ops::stack(converted(c[0], c.dtype()), c[1].integer()))},
      {"pad", SNUGRT_ATEN(pad(c, pad_mode(c[2].text())))},
      {"constant_pad_nd", SNUGRT_ATEN(pad(c, Constant))},
      {"reflection_pad1d reflection_pad2d reflection_pad3d", SNUGRT_ATEN(pad(c, Reflect))},
      {"replication_pad1d replication_pad2d replication_pad3d", SNUGRT_ATEN(pad(c, Edge))},
      {"flip", flip},
      {"roll", roll},
      {"unfold", unfold},
      {"diagonal", diagonal},
      {"tril", SNUGRT_ATEN(ops::triangle(c[0], c[1].expr(), false))},
      {"triu", SNUGRT_ATEN(ops::triangle(c[0], c[1].expr(), true))},
  };
}

}  // namespace snugrt::aten
