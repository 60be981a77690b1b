#include "ops/views.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/error.h"
#include "ir/views.h"
#include "ops/values.h"
#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::ops {
namespace {

// Splits both shapes into the shortest runs of axes with equal sizes, so that axes which a reshape leaves alone keep
// their plain indices.
Index reshaped_index(const Index& at, const Shape& to, const Shape& from) {
  Index index;
  std::size_t to_begin = 0;
  std::size_t from_begin = 0;
  const auto emit = [&](std::size_t to_end, std::size_t from_end) {
    const Expr position = sym::flatten(std::span(at).subspan(to_begin, to_end - to_begin),
                                       Shape(to.begin() + to_begin, to.begin() + to_end));
    for (const Expr& e : sym::unflatten(position, Shape(from.begin() + from_begin, from.begin() + from_end)))
      index.push_back(e);
    to_begin = to_end;
    from_begin = from_end;
  };
  Expr from_size = 1;
  for (std::size_t from_end = 1; from_end < from.size(); ++from_end) {
    from_size *= from[from_end - 1];
    Expr to_size = 1;
    for (std::size_t to_end = to_begin + 1; to_end < to.size(); ++to_end) {
      to_size *= to[to_end - 1];
      if (to_size != from_size) continue;
      emit(to_end, from_end);
      from_size = 1;
      break;
    }
  }
  emit(to.size(), from.size());
  return index;
}

// What a slice of a table is long while it stays inside: min(past + n, 448) - min(past, 448) gives n.
Expr unclamped(const Expr& extent) {
  Expr sum = extent.offset();
  for (const sym::Term& term : extent.terms()) {
    const sym::Atom& atom = *term.factors[0];
    const bool clamps = term.factors.size() == 1 && atom.kind == sym::AtomKind::Min && atom.b.range().min > 1;
    sum += clamps ? atom.a * term.coefficient : sym::to_expr(term);
  }
  return sum;
}

// The largest, except that 0 beside 1 is 0.
Expr common_extent(Shape extents) {
  std::sort(extents.begin(), extents.end(), [](const Expr& a, const Expr& b) { return a.hash() < b.hash(); });
  extents.erase(std::unique(extents.begin(), extents.end()), extents.end());
  Expr largest = extents[0];
  for (const Expr& extent : extents) largest = sym::max(largest, extent);
  return sym::min(largest, sym::product(extents));
}

// Undoes common_extent. Without this, an extent would triple in length each time that it is broadcast.
Shape broadcast_sources(const Expr& extent) {
  const sym::Atom* atom = extent.as_atom();
  if (atom == nullptr || atom->kind != sym::AtomKind::Min) return {extent};
  for (const Expr& product : {atom->a, atom->b}) {
    if (product.terms().size() != 1) continue;
    Shape factors;
    for (const sym::AtomRef& factor : product.terms()[0].factors) factors.emplace_back(factor);
    if (common_extent(factors) == extent) return factors;
  }
  return {extent};
}

Expr broadcast_extent(GraphBuilder& graph, const Expr& a, const Expr& b,
                      const std::function<std::string()>& complaint) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  // A slice that runs off its table is an error, even where one row is left to repeat.
  if (unclamped(a) == b || unclamped(b) == a) {
    graph.require(sym::equal(a, b), complaint());
    return unclamped(a) == b ? b : a;
  }
  graph.require(sym::max(sym::equal(a, b), sym::max(sym::equal(a, 1), sym::equal(b, 1))), complaint());
  if (a.is_constant() || a.range().min > 1) return a;
  if (b.is_constant() || b.range().min > 1) return b;
  Shape sources = broadcast_sources(a);
  for (const Expr& source : broadcast_sources(b)) sources.push_back(source);
  return common_extent(sources);
}

// The parts as one view, if they are views of one tensor that continue each other, as the pieces of a split do.
Value rejoined(std::span<const Value> parts, int axis, const Shape& shape) {
  GraphBuilder& graph = parts[0].graph();
  const ir::Node* first = graph.producer(parts[0]);
  const ir::Instruction* rule = first != nullptr ? ir::view_load(first->primitive) : nullptr;
  if (rule == nullptr || rule->stored != parts[0].dtype()) return {};
  const auto source_index = [&](const Index& at) {
    Index index;
    for (const Expr& position : rule->index) index.push_back(sym::substitute_loops(position, at));
    return index;
  };
  Expr start;
  for (const Value& part : parts) {
    const ir::Node* node = graph.producer(part);
    const ir::Instruction* load = node != nullptr ? ir::view_load(node->primitive) : nullptr;
    Index at = sym::loop_variables(part.shape());
    at[axis] += start;
    if (load == nullptr || node->inputs != first->inputs || load->index != source_index(at)) return {};
    start += part.dim(axis);
  }
  return reindex({graph, first->inputs[rule->slot]}, shape, source_index);
}

}  // namespace

Value reshape(Value x, Shape shape) {
  GraphBuilder& graph = x.graph();
  if (shape == x.shape()) return x;
  const std::string complaint =
      fmt::format("cannot reshape {} to {}", describe(graph, x.shape()), describe(graph, shape));
  if (const auto inferred = std::find(shape.begin(), shape.end(), Expr(-1)); inferred != shape.end()) {
    *inferred = 1;
    *inferred = x.size() / sym::product(shape);
  }
  for (const Expr& extent : shape) check(extent.range().max >= 0, "{}", complaint);
  graph.require(sym::equal(x.size(), sym::product(shape)), complaint);
  return reindex(x, shape, [&](const Index& at) { return reshaped_index(at, shape, x.shape()); });
}

Value transpose(Value x, const Axes& permutation) {
  check(std::ssize(permutation) == x.rank(), "a permutation of {} axes does not fit rank {}", permutation.size(),
        x.rank());
  Shape shape;
  std::set<int> seen;
  for (const std::int64_t axis : permutation) {
    check(seen.insert(x.axis(axis)).second, "a permutation repeats axis {}", axis);
    shape.push_back(x.dim(axis));
  }
  return reindex(x, shape, [&](const Index& at) {
    Index index(at.size());
    for (std::size_t axis = 0; axis < at.size(); ++axis) index[x.axis(permutation[axis])] = at[axis];
    return index;
  });
}

Value move_axis(Value x, std::int64_t from, std::int64_t to) {
  Axes permutation(x.rank());
  std::iota(permutation.begin(), permutation.end(), 0);
  permutation.erase(permutation.begin() + x.axis(from));
  permutation.insert(permutation.begin() + x.axis(to), x.axis(from));
  return transpose(x, permutation);
}

Value squeeze(Value x, const Axes& axes) {
  std::vector<bool> dropped(x.rank());
  for (const std::int64_t axis : axes) {
    dropped[x.axis(axis)] = true;
    if (x.dim(axis) == 1) continue;
    x.graph().require(sym::equal(x.dim(axis), 1),
                      fmt::format("cannot squeeze axis {} of {}", axis, describe(x.graph(), x.shape())));
  }
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!dropped[axis]) shape.push_back(x.dim(axis));
  }
  return reindex(x, shape, [&](const Index& at) {
    Index index;
    auto next = at.begin();
    for (int axis = 0; axis < x.rank(); ++axis) index.push_back(dropped[axis] ? 0 : *next++);
    return index;
  });
}

Value unsqueeze(Value x, const Axes& axes) {
  const std::int64_t rank = x.rank() + std::ssize(axes);
  std::vector<bool> added(rank);
  for (const std::int64_t axis : axes) {
    check(axis >= -rank && axis < rank, "axis {} is out of range for a result of rank {}", axis, rank);
    check(!added[axis < 0 ? axis + rank : axis], "axis {} is given twice", axis);
    added[axis < 0 ? axis + rank : axis] = true;
  }
  Shape shape;
  auto next = x.shape().begin();
  for (const bool is_new : added) shape.push_back(is_new ? 1 : *next++);
  return reindex(x, shape, [&](const Index& at) {
    Index index;
    for (std::int64_t axis = 0; axis < rank; ++axis) {
      if (!added[axis]) index.push_back(at[axis]);
    }
    return index;
  });
}

Shape broadcast_shapes(GraphBuilder& graph, const Shape& a, const Shape& b) {
  const auto complaint = [&] {
    return fmt::format("the shapes {} and {} do not broadcast", describe(graph, a), describe(graph, b));
  };
  Shape shape = a.size() < b.size() ? b : a;
  for (std::size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    shape[shape.size() - back] = broadcast_extent(graph, a[a.size() - back], b[b.size() - back], complaint);
  }
  return shape;
}

Value broadcast_to(Value x, Shape shape) {
  if (shape == x.shape()) return x;
  return map(x.graph(), x.dtype(), std::move(shape), [&](Point& point) { return point.load_broadcast(x, point.at()); });
}

Value narrow(Value x, std::int64_t axis, const Expr& start, const Expr& count, const Expr& step) {
  Shape shape = x.shape();
  shape[x.axis(axis)] = count;
  return reindex(x, shape, [&](Index at) {
    at[x.axis(axis)] = start + at[x.axis(axis)] * step;
    return at;
  });
}

Value slice(Value x, std::int64_t axis, const Expr& start, const Expr& end, const Expr& step) {
  const Expr& extent = x.dim(axis);
  x.graph().require(1 - sym::equal(step, 0), "a slice's step is zero");
  // Exporters write INT64_MAX for "to the end", which no arithmetic may touch.
  constexpr std::int64_t kFar = sym::kMaxSize * 4;
  const Expr stride = sym::clamp(step, -kFar, kFar);
  const Expr backwards = sym::less(stride, 0);
  const auto place = [&](const Expr& bound, const Expr& lowest) {
    Expr highest = extent - backwards;
    if (bound.range().min >= kFar) return highest;
    if (bound.range().max <= -kFar) return lowest;
    const Expr near = bound.range().min >= 0 ? bound : sym::clamp(bound, -kFar, kFar);
    return sym::min(sym::max(near + sym::less(near, 0) * extent, lowest), highest);
  };
  const Expr first = place(start, 0);
  const Expr last = place(end, -backwards);
  const Expr span = sym::max(sym::select(backwards, first - last, last - first), 0);
  return narrow(x, axis, first, sym::ceil_div(span, sym::max(sym::max(stride, -stride), 1)), stride);
}

Value concat(std::span<const Value> parts, std::int64_t axis) {
  check(!parts.empty(), "there is nothing to concatenate");
  const int along = parts[0].axis(axis);
  Shape shape = parts[0].shape();
  shape[along] = 0;
  std::vector<Value> kept;
  for (const Value& part : parts) {
    check(part.dtype() == parts[0].dtype() && part.rank() == parts[0].rank(), "the parts differ in type or rank");
    for (int at = 0; at < part.rank(); ++at) {
      shape[at] = at == along ? shape[at] + part.dim(at)
                              : require_equal(part.graph(), shape[at], part.dim(at), "the parts' other extents");
    }
    if (part.dim(along) != 0) kept.push_back(part);
  }
  if (kept.size() <= 1) return kept.empty() ? parts[0] : kept[0];
  if (const Value whole = rejoined(kept, along, shape)) return whole;
  return parts[0].graph().add(ir::Concat{along}, kept, {parts[0].dtype(), std::move(shape)});
}

Value pad(Value x, const Shape& before, const Shape& after, Value fill) {
  check(std::ssize(before) == x.rank() && std::ssize(after) == x.rank(), "the pads do not fit rank {}", x.rank());
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Expr extent = x.dim(axis) + before[axis] + after[axis];
    x.graph().require(1 - sym::less(extent, 0), "negative pads remove more than the whole axis");
    shape.push_back(sym::max(extent, 0));
  }
  return map(x.graph(), x.dtype(), shape, [&](Point& point) {
    Index index = point.at();
    for (int axis = 0; axis < x.rank(); ++axis) index[axis] = index[axis] - before[axis];
    return point.load_or(x, index, fill ? point.load(fill, Index(fill.rank())) : Scalar(0));
  });
}

}  // namespace snugrt::ops
