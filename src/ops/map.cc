#include "ops/map.h"

#include <algorithm>

#include "base/error.h"
#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::ops {
namespace {

// Simplification may have removed every load of an input, which would then stay alive for nothing.
std::vector<Value> keep_loaded_inputs(ir::Body& body, const std::vector<Value>& inputs) {
  std::vector<Value> kept;
  std::vector<int> new_slot(inputs.size(), -1);
  for (ir::Instruction& instruction : body.instructions) {
    if (instruction.code != ir::Code::Load) continue;
    if (new_slot[instruction.slot] < 0) {
      new_slot[instruction.slot] = static_cast<int>(kept.size());
      kept.push_back(inputs[instruction.slot]);
    }
    instruction.slot = new_slot[instruction.slot];
  }
  return kept;
}

}  // namespace

Point::Point(const Shape& extents, const Shape& inner_extents, std::vector<Value> inputs)
    : at_(sym::loop_variables(extents)),
      inner_(sym::loop_variables(inner_extents, static_cast<int>(extents.size()))),
      inputs_(std::move(inputs)) {
  // Before any index is worked out, which takes long with many axes.
  check(extents.size() <= ir::kMaxRank, "a tensor has rank {}; the limit is {}", extents.size(), ir::kMaxRank);
}

Scalar Point::load(Value tensor, Index index, std::vector<Expr> guards) {
  check(std::ssize(index) == tensor.rank(), "an input has rank {}, but rank {} is needed", tensor.rank(), index.size());
  const auto slot = std::find(inputs_.begin(), inputs_.end(), tensor) - inputs_.begin();
  if (slot == std::ssize(inputs_)) inputs_.push_back(tensor);
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const bool checks_data = sym::has_kind(index[axis], sym::AtomKind::Data);
    if (tensor.dim(axis) == 1 && !checks_data) index[axis] = 0;
    // An index from data is clamped into range, but an empty axis has no range.
    if (checks_data && !tensor.dim(axis).is_constant()) guards.push_back(tensor.dim(axis) - 1);
    if (tensor.dim(axis) == 0) guards.emplace_back(-1);
  }
  return BodyBuilder::load(static_cast<int>(slot), tensor.dtype(), std::move(index), std::move(guards));
}

Scalar Point::load_or(Value tensor, Index index, const Scalar& fill) {
  std::vector<Expr> guards;
  for (int axis = 0; axis < std::ssize(index); ++axis) {
    guards.push_back(index[axis]);
    guards.push_back(tensor.dim(axis) - 1 - index[axis]);
  }
  return select(holds(guards), load(tensor, std::move(index), guards), convert(fill, tensor.dtype()));
}

Scalar Point::load_broadcast(Value tensor, const Index& index) {
  check(tensor.rank() <= std::ssize(index), "a tensor of rank {} does not broadcast to rank {}", tensor.rank(),
        index.size());
  Index own(index.end() - tensor.rank(), index.end());
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    // The clamp vanishes where the extents are known to be equal, and covers an extent that is 1 only in some runs.
    own[axis] = tensor.dim(axis) == 1 ? 0 : sym::min(own[axis], tensor.dim(axis) - 1);
  }
  return load(tensor, std::move(own));
}

Value map(GraphBuilder& graph, DType dtype, Shape shape, const PointFunction& function) {
  Point point(shape);
  ir::Map node{point.finish(point.convert(function(point), dtype))};
  const std::vector<Value> inputs = keep_loaded_inputs(node.body, point.inputs());
  return graph.add(std::move(node), inputs, {dtype, std::move(shape)});
}

Value map_reduce(GraphBuilder& graph, DType dtype, Shape shape, Op op, Shape inner, const PointFunction& function) {
  if (dtype == DType::Bool) op = op == Op::Add || op == Op::Max || op == Op::Or ? Op::Or : Op::And;
  Point point(shape, inner);
  ir::Body body = point.finish(point.convert(function(point), dtype));
  const std::vector<Value> inputs = keep_loaded_inputs(body, point.inputs());
  if (sym::product(inner) == 1) return graph.add(ir::Map{std::move(body)}, inputs, {dtype, std::move(shape)});
  return graph.add(ir::Reduce{op, std::move(inner), std::move(body)}, inputs, {dtype, std::move(shape)});
}

Value reindex(Value x, Shape shape, const std::function<Index(const Index&)>& source) {
  return map(x.graph(), x.dtype(), std::move(shape), [&](Point& point) { return point.load(x, source(point.at())); });
}

}  // namespace snugrt::ops
