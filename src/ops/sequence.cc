#include "ops/sequence.h"

#include <algorithm>

#include "base/error.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/rearrange.h"
#include "ops/reduce.h"
#include "ops/values.h"
#include "ops/views.h"
#include "sym/shape.h"

namespace snugrt::ops {
namespace {

/// A longer sequence is packed, even if its length is known: each change to a list copies it.
constexpr std::int64_t kMaxListedParts = 1024;

Shape padded(Shape shape) {
  check(shape.size() <= Sequence::kMaxElementRank, "a sequence built at run time holds tensors of at most {} axes",
        Sequence::kMaxElementRank);
  shape.resize(Sequence::kMaxElementRank, 1);
  return shape;
}

Value extents_row(Value tensor) { return unsqueeze(from_exprs(tensor.graph(), padded(tensor.shape())), {0}); }

/// Where element `position` starts among the values.
Expr start_of(const Sequence::Packed& packed, const Expr& position) {
  if (position == 0) return 0;
  if (position == packed.extents.dim(0)) return packed.values.dim(0);
  return to_size(reduce(Op::Add, reduce(Op::Mul, narrow(packed.extents, 0, 0, position), {1}, false), {0}, false));
}

/// x with [start, end) of its first axis replaced by `middle`, which may be absent.
Value spliced(Value x, const Expr& start, const Expr& end, Value middle) {
  std::vector<Value> parts{narrow(x, 0, 0, start)};
  if (middle) parts.push_back(middle);
  if (end != x.dim(0)) parts.push_back(narrow(x, 0, end, x.dim(0) - end));
  return concat(parts, 0);
}

/// Requires the elements to agree in every extent but that of `free_axis`, and returns the largest extents.
Shape common_extents(Value shapes, int free_axis) {
  GraphBuilder& graph = shapes.graph();
  const Value largest = unary(reduce(Op::Max, shapes, {0}, false), [](const Scalar& n) { return max(n, 0); });
  const Value agree = map_reduce(graph, DType::Bool, {}, Op::And, shapes.shape(), [&](Point& point) {
    const Expr& axis = point.inner()[1];
    return equal(point.load(shapes, point.inner()), point.load(largest, {axis})) | equal(point.index(axis), free_axis);
  });
  graph.require(to_expr(agree), "the tensors of the sequence differ in shape");
  return to_sizes(largest);
}

Value concatenate_packed(Value values, Value shapes, int axis) {
  GraphBuilder& graph = values.graph();
  const Value widths = pick(shapes, 1, axis);
  const Shape shape = with(common_extents(shapes, axis), axis, to_size(reduce(Op::Add, widths, {0}, false)));
  if (axis == 0) return reshape(values, shape);

  const Expr outer = sym::product(part(shape, 0, axis));
  const Expr inner = sym::product(part(shape, axis + 1));
  const Value ends = scan(Op::Add, widths, 0);
  const Value owners = map_reduce(graph, DType::I64, {shape[axis]}, Op::Add, {widths.dim(0)}, [&](Point& point) {
    return convert(point.load(ends, point.inner()) <= point.index(point.at()[0]), DType::I64);
  });
  const Value merged = map(graph, values.dtype(), {outer, shape[axis], inner}, [&](Point& point) {
    const Index& at = point.at();
    const Expr owner = point.clamped_index(point.load(owners, {at[1]}), widths.dim(0));
    const Scalar width = point.load(widths, {owner});
    const Scalar start = point.load(ends, {owner}) - width;
    const Scalar row = start * point.index(outer - 1) + width * point.index(at[0]) + point.index(at[1]);
    return point.load(values, {point.clamped_index(row * point.index(inner) + point.index(at[2]), values.dim(0))});
  });
  return reshape(merged, shape);
}

}  // namespace

std::optional<int> common_rank(std::optional<int> a, std::optional<int> b) {
  check(!a || !b || a == b, "the tensors of a sequence built at run time must have one rank");
  return a ? a : b;
}

Sequence::Sequence(GraphBuilder& graph, DType dtype, std::vector<Value> tensors)
    : graph_(&graph), dtype_(dtype), tensors_(std::move(tensors)) {
  for (const Value& tensor : tensors_) {
    check(tensor.dtype() == dtype, "a sequence of {} cannot hold {}", name_of(dtype), name_of(tensor.dtype()));
  }
}

Sequence::Sequence(const Packed& packed)
    : graph_(&packed.values.graph()), dtype_(packed.values.dtype()), packed_(packed) {}

Sequence::Packed Sequence::packed() const {
  if (packed_) return *packed_;
  if (tensors_.empty()) return {full(*graph_, dtype_, {0}, 0), full(*graph_, DType::I64, {0, kMaxElementRank}, 0)};
  std::vector<Value> values;
  std::vector<Value> rows;
  std::optional<int> rank;
  for (const Value& tensor : tensors_) {
    values.push_back(flatten(tensor));
    rows.push_back(extents_row(tensor));
    rank = common_rank(rank, tensor.rank());
  }
  return {concat(values, 0), concat(rows, 0), rank};
}

Value Sequence::shapes() const {
  const Packed all = packed();
  return narrow(all.extents, 1, 0, all.rank.value_or(0));
}

Expr Sequence::length() const { return packed_ ? packed_->extents.dim(0) : Expr(std::ssize(tensors_)); }

Expr Sequence::resolve(const Expr& position, const Expr& end) const {
  const Expr resolved = from_the_end(position, length());
  graph_->require(sym::less_equal(0, resolved) * sym::less(resolved, end), "the position is outside the sequence");
  return resolved;
}

Value Sequence::at(const Expr& position) const {
  const Expr index = resolve(position, length());
  if (!packed_ && index.is_constant()) return tensors_[index.offset()];
  const auto has_first_shape = [&](Value tensor) { return tensor.shape() == tensors_.front().shape(); };
  if (!tensors_.empty() && std::all_of(tensors_.begin(), tensors_.end(), has_first_shape)) {
    return pick(stack(tensors_, 0), 0, index);
  }
  const Packed all = packed();
  check(all.rank.has_value(), "the rank of the sequence's tensors is not known here");
  const Shape shape = to_sizes(narrow(pick(all.extents, 0, index), 0, 0, *all.rank));
  return reshape(narrow(all.values, 0, start_of(all, index), sym::product(shape)), shape);
}

Sequence Sequence::inserted(const Expr& position, Value tensor) const {
  const Expr index = resolve(position, length() + 1);
  if (!packed_ && index.is_constant() && tensors_.size() < kMaxListedParts) {
    std::vector<Value> tensors = tensors_;
    tensors.insert(tensors.begin() + index.offset(), tensor);
    return {*graph_, dtype_, std::move(tensors)};
  }
  const Packed all = packed();
  const Expr start = start_of(all, index);
  return Sequence({spliced(all.values, start, start, flatten(tensor)),
                   spliced(all.extents, index, index, extents_row(tensor)), common_rank(all.rank, tensor.rank())});
}

Sequence Sequence::erased(const Expr& position) const {
  const Expr index = resolve(position, length());
  if (!packed_ && index.is_constant()) {
    std::vector<Value> tensors = tensors_;
    tensors.erase(tensors.begin() + index.offset());
    return {*graph_, dtype_, std::move(tensors)};
  }
  const Packed all = packed();
  return Sequence({spliced(all.values, start_of(all, index), start_of(all, index + 1), {}),
                   spliced(all.extents, index, index + 1, {}), all.rank});
}

Value Sequence::concatenated(std::int64_t axis, bool new_axis) const {
  check(packed_ ? packed_->rank.has_value() : !tensors_.empty(), "the sequence is empty");
  if (!packed_) return new_axis ? stack(tensors_, axis) : concat(tensors_, axis);
  if (new_axis) return move_axis(reshape(values(), joined({{length()}, common_extents(shapes(), -1)})), 0, axis);
  const int rank = *packed_->rank;
  check(axis >= -rank && axis < rank, "axis {} is out of range for {} axes", axis, rank);
  return concatenate_packed(values(), shapes(), static_cast<int>((axis + rank) % rank));
}

Sequence split_to_sequence(Value x, std::int64_t axis, const Expr& size, bool keep_axis) {
  GraphBuilder& graph = x.graph();
  const int along = x.axis(axis);
  const Expr& extent = x.dim(along);
  graph.require(sym::less(0, size), "the size of the parts must be positive");
  const Expr count = sym::max(sym::ceil_div(extent, size), 0);
  const auto width = [&](const Expr& index) { return sym::min(size, extent - index * size); };
  if (count.is_constant() && count.offset() <= kMaxListedParts) {
    std::vector<Value> parts;
    for (std::int64_t i = 0; i < count.offset(); ++i) {
      parts.push_back(keep_axis ? narrow(x, along, i * size, width(i)) : pick(x, along, i));
    }
    return {graph, x.dtype(), std::move(parts)};
  }

  const Shape before = part(x.shape(), 0, along);
  const Shape after = part(x.shape(), along + 1);
  const Value values = reindex(x, {x.size()}, [&](const Index& at) {
    const Expr full_part = sym::product(before) * size * sym::product(after);
    const Expr index = at[0] / full_part;
    const Index within = sym::unflatten(at[0] % full_part, joined({before, {width(index)}, after}));
    return with(within, along, within[along] + index * size);
  });
  const Value extents = map(graph, DType::I64, {count, Sequence::kMaxElementRank}, [&](Point& point) {
    const Shape shape = padded(joined({before, keep_axis ? Shape{width(point.at()[0])} : Shape{}, after}));
    Expr chosen = 0;
    for (int k = 0; k < std::ssize(shape); ++k) chosen += sym::equal(point.at()[1], k) * shape[k];
    return point.index(chosen);
  });
  return Sequence({values, extents, x.rank() - (keep_axis ? 0 : 1)});
}

}  // namespace snugrt::ops
