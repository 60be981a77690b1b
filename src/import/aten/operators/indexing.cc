#include "ops/indexing.h"

#include <algorithm>

#include "base/error.h"
#include "import/aten/operators.h"
#include "ops/elementwise.h"
#include "ops/rearrange.h"
#include "ops/search.h"
#include "ops/values.h"
#include "ops/views.h"

namespace snugrt::aten {
namespace {

using ops::from_the_end;
using ops::joined;
using ops::part;

Value slice(Value x, Call& c, int first) {
  const Operand start = c[first + 1];
  const Operand end = c[first + 2];
  return ops::slice(x, c[first].integer(), start ? start.expr() : 0, end ? end.expr() : sym::kMaxSize,
                    c[first + 3].expr());
}

Results select(Call& c) { return ops::gather(c[0], ops::from_expr(c.graph(), c[2].expr()), c[1].integer()); }

Results narrow(Call& c) {
  const Expr& extent = c.self().dim(c[1].integer());
  const Expr start = from_the_end(c[2].expr(), extent);
  c.graph().require(sym::less_equal(0, start) * sym::less_equal(start + c[3].expr(), extent),
                    "a narrow is out of range");
  return ops::narrow(c[0], c[1].integer(), start, c[3].expr());
}

/// x, with `source` in place of every `step`th slice from `start` on.
Value overlay(Value x, Value source, int axis, const Expr& start, const Expr& step) {
  return ops::map(x.graph(), x.dtype(), x.shape(), [&](Point& point) {
    const Expr offset = point.at()[axis] - start;
    const Index inside{offset, source.dim(axis) - 1 - offset / step, -(offset % step)};
    return ir::select(point.holds(inside), point.load(source, ops::with(point.at(), axis, offset / step), inside),
                      point.load(x, point.at()));
  });
}

Results slice_scatter(Call& c) {
  const Value x = c[0];
  const int axis = x.axis(c[2].integer());
  ops::require_shape(c[1], slice(x, c, 2).shape(), "the source");
  const Expr start = sym::max(from_the_end(c[3] ? c[3].expr() : 0, x.dim(axis)), 0);
  return overlay(x, c[1].as(x.dtype()), axis, start, c[5].expr());
}

Results select_scatter(Call& c) {
  const Value x = c[0];
  const int axis = x.axis(c[2].integer());
  const Expr position = ops::wrapped_position(c.graph(), c[3].expr(), x.dim(axis));
  return overlay(x, ops::unsqueeze(c[1].as(x.dtype()), {axis}), axis, position, 1);
}

/// The elements that x[indices] selects, by NumPy's rules of advanced indexing. An absent index keeps its whole axis.
class Selection {
 public:
  Selection(Value x, const std::vector<Value>& indices) : x_(x) {
    for (const Value& index : indices) {
      if (!index || (index.dtype() != DType::Bool && index.dtype() != DType::U8)) {
        by_axis_.push_back(index);
        continue;
      }
      ops::expect_min_rank(index, 1, "a mask");
      const Value hits = ops::nonzero(index);
      for (int axis = 0; axis < index.rank(); ++axis) by_axis_.push_back(ops::pick(hits, 0, axis));
    }
    by_axis_.resize(x.rank());

    Shape common;
    Axes indexed;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (by_axis_[axis]) {
        common = ops::broadcast_shapes(x.graph(), common, by_axis_[axis].shape());
        indexed.push_back(axis);
      } else {
        shape_.push_back(x.dim(axis));
      }
    }
    // The indices' axes take the place of those that they index if these are neighbours, and otherwise come first.
    const bool neighbours = !indexed.empty() && indexed.back() - indexed.front() + 1 == std::ssize(indexed);
    first_ = neighbours ? indexed.front() : 0;
    end_ = first_ + std::ssize(common);
    shape_.insert(shape_.begin() + first_, common.begin(), common.end());
  }

  const Shape& shape() const { return shape_; }

  Value read() const {
    return ops::map(x_.graph(), x_.dtype(), shape_, [&](Point& point) { return point.load(x_, source(point)); });
  }

  Value write(Value updates, std::optional<Op> combine) const {
    const Value positions = ops::map(x_.graph(), DType::I64, shape_, [&](Point& point) {
      return point.index(sym::flatten(source(point), x_.shape()));
    });
    const int extra_axes = std::max(updates.rank() - positions.rank(), 0);
    updates = ops::squeeze(updates, ops::axis_range(0, extra_axes));
    updates = ops::broadcast_to(updates, ops::broadcast_shapes(x_.graph(), shape_, updates.shape()));
    return ops::scatter_flat(x_, positions, ops::reshape(updates, shape_), combine);
  }

 private:
  Index source(Point& point) const {
    const Index kept = joined({part(point.at(), 0, first_), part(point.at(), end_)});
    Index index;
    for (int axis = 0, next = 0; axis < x_.rank(); ++axis) {
      if (!by_axis_[axis]) {
        index.push_back(kept[next++]);
        continue;
      }
      const Scalar given = point.load_broadcast(by_axis_[axis], part(point.at(), first_, end_));
      index.push_back(ops::wrapped_index(point, given, x_.dim(axis)));
    }
    return index;
  }

  Value x_;
  std::vector<Value> by_axis_;
  Shape shape_;
  std::int64_t first_;  ///< The indices' axes in the result.
  std::int64_t end_;
};

Selection along_axis(Call& c) {
  std::vector<Value> indices(c.self().axis(c[1].integer()));
  indices.push_back(ops::flatten(c[2]));
  return {c[0], indices};
}

Results index_put(Call& c) {
  const Value x = c[0];
  const std::vector<Value> indices = c[1].tensors();
  const Value updates = c[2].as(x.dtype());
  const bool accumulate = c[3].flag();
  // x[mask] = number needs no count of the hits.
  if (indices.size() == 1 && indices[0] && indices[0].dtype() == DType::Bool && updates.size() == 1 && !accumulate) {
    const Value mask = ops::unsqueeze(indices[0], ops::axis_range(indices[0].rank(), x.rank()));
    return ops::where(mask, ops::reshape(updates, {}), x);
  }
  return Selection(x, indices).write(updates, accumulate ? std::optional(Op::Add) : std::nullopt);
}

/// Unlike x[indices], a negative index is an error here.
Results embedding(Call& c) {
  const Value table = c[0];
  const Value ids = c[1];
  return ops::map(c.graph(), table.dtype(), joined({ids.shape(), {table.dim(1)}}), [&](Point& point) {
    const Scalar id = convert(point.load(ids, part(point.at(), 0, ids.rank())), DType::I64);
    return point.load(table, {point.checked_index(id, table.dim(0)), point.at().back()});
  });
}

/// The source may be a number, or larger than the indices.
Results scatter(Call& c, std::optional<Op> combine) {
  const Shape& shape = c[2].tensor().shape();
  Value source = c[3].as(c.dtype());
  for (int axis = 0; axis < source.rank(); ++axis) {
    c.graph().require(sym::less_equal(shape.at(axis), source.dim(axis)), "the indices are longer than the source");
    source = ops::narrow(source, axis, 0, shape[axis]);
  }
  return ops::scatter_elements(c[0], c[2], ops::broadcast_to(source, shape), c[1].integer(), combine);
}

Results scatter_reduce(Call& c) {
  const Operand given = c.named("reduce");
  if (!given) return scatter(c, std::nullopt);
  const std::string& name = given.text();
  const Operand include_self = c.named("include_self");
  check(name != "mean" && (!include_self || include_self.flag()), "'mean' and include_self=False are not supported");
  return scatter(c, name == "amax"                   ? Op::Max
                    : name == "amin"                 ? Op::Min
                    : name == "sum" || name == "add" ? Op::Add
                                                     : Op::Mul);
}

}  // namespace

Operators indexing_operators() {
  return {
      {"slice", SNUGRT_ATEN(slice(c[0], c, 1))},
      {"select", select},
      {"narrow", narrow},
      {"slice_scatter", slice_scatter},
      {"select_scatter", select_scatter},
      {"index _unsafe_index", SNUGRT_ATEN(Selection(c[0], c[1].tensors()).read())},
      {"index_put _unsafe_index_put", index_put},
      {"index_select", SNUGRT_ATEN(along_axis(c).read())},
      {"index_copy", SNUGRT_ATEN(along_axis(c).write(c[3], std::nullopt))},
      {"embedding", embedding},
      {"gather", SNUGRT_ATEN(ops::gather_elements(c[0], c[2], c[1].integer()))},
      {"scatter scatter_reduce", scatter_reduce},
      {"scatter_add", SNUGRT_ATEN(scatter(c, Op::Add))},
      {"nonzero", SNUGRT_ATEN(ops::transpose(ops::nonzero(c[0]), {1, 0}))},
  };
}

}  // namespace snugrt::aten
