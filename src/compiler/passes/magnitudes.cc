#include "compiler/passes/magnitudes.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "ops/elementwise.h"
#include "ops/rearrange.h"
#include "ops/reduce.h"
#include "ops/views.h"
#include "sym/transform.h"

namespace snugrt::compiler {
namespace {

using ir::Code;
using ir::Op;
using ir::Scalar;
using ir::Value;

// What is known of a register: |r| <= gain * (the bound of the Map's varying operand) + offset.
struct Growth {
  double gain = 0;
  double offset = 0;
  std::vector<int> added_slots;  // Constant inputs whose largest magnitudes add to the offset.

  bool is_number() const { return gain == 0 && added_slots.empty(); }
};

std::optional<Growth> sum_of(const Growth& a, const Growth& b) {
  Growth sum{a.gain + b.gain, a.offset + b.offset, a.added_slots};
  sum.added_slots.insert(sum.added_slots.end(), b.added_slots.begin(), b.added_slots.end());
  constexpr std::size_t kMaxAdded = 4;
  return sum.added_slots.size() <= kMaxAdded ? std::optional(sum) : std::nullopt;
}

std::optional<Growth> product_of(const Growth& a, const Growth& number) {
  if (!number.is_number() || !a.added_slots.empty()) return std::nullopt;
  return Growth{a.gain * number.offset, a.offset * number.offset};
}

std::optional<Growth> growth_of(Op op, const std::optional<Growth>& a, const std::optional<Growth>& b) {
  if (op == Op::Tanh || op == Op::Erf || op == Op::Sigmoid) return Growth{.offset = 1};
  if (op == Op::Neg || op == Op::Abs) return a;
  if (!a || !b) return std::nullopt;
  if (op == Op::Add || op == Op::Sub) return sum_of(*a, *b);
  if (op == Op::Mul) return a->is_number() ? product_of(*b, *a) : product_of(*a, *b);
  const bool rectifies = op == Op::Max && ((a->is_number() && a->offset == 0) || (b->is_number() && b->offset == 0));
  return rectifies ? sum_of(*a, *b) : std::nullopt;
}

// `operand` is the one Load that is not of a constant.
std::optional<Growth> growth_of(const ir::Body& body, const ir::Instruction& operand) {
  std::vector<std::optional<Growth>> known;
  for (const ir::Instruction& step : body.instructions) {
    const auto argument = [&](int at) { return step.args[at] >= 0 ? known[step.args[at]] : std::nullopt; };
    std::optional<Growth> growth;
    if (step.type != DType::F32) {
      // Unknown, as is any other instruction.
    } else if (step.code == Code::Constant) {
      growth = Growth{.offset = std::abs(step.number.real())};
    } else if (step.code == Code::Load) {
      growth = &step == &operand ? Growth{.gain = 1} : Growth{.added_slots = {step.slot}};
    } else if (step.code == Code::Narrow) {
      growth = argument(0);
    } else if (step.code == Code::Apply) {
      growth = growth_of(step.op, argument(0), argument(1));
    }
    known.push_back(std::move(growth));
  }
  return known[body.result];
}

Value largest(Value x, int first_axis, bool keep_axes) {
  return ops::reduce(Op::Max, x, ops::axis_range(first_axis, x.rank()), keep_axes);
}

}  // namespace

Value bound_at(Value bound, const ops::Index& index, const sym::Shape& shape) {
  ops::Index source(index.size());
  sym::Shape extents(shape.size(), 1);
  for (int axis = 0; axis < bound.rank(); ++axis) {
    if (bound.dim(axis) == 1) continue;
    source[axis] = index[axis];
    for (int variable = 0; variable < std::ssize(shape); ++variable) {
      if (sym::depends_on_loop(index[axis], variable)) extents[variable] = shape[variable];
    }
  }
  return ops::reindex(bound, extents, [&](const ops::Index&) { return source; });
}

void Magnitudes::follow(const ir::Node& node, Rewriter& rewriter) {
  Value& bound = bounds_[node.outputs[0]];
  if (node.as<ir::Map>() != nullptr) bound = of_map(node, rewriter);
  if (node.as<ir::Concat>() != nullptr) bound = of_concat(node, rewriter);
  // A weighted mean of values is no larger than the largest. One sequence's values must not count for another's, as
  // they would with a table, or with a batch along the axis of heads.
  const auto* attention = node.as<ir::Attention>();
  if (attention == nullptr || attention->table != ir::KeyTable::None) return;
  const Value values = bounds_[node.inputs[2]];
  if (values && values.dim(1) == 1) bound = largest(values, 1, true);
}

Value Magnitudes::of_map(const ir::Node& node, Rewriter& rewriter) const {
  const ir::Body& body = node.as<ir::Map>()->body;
  const ir::Instruction* operand = nullptr;
  for (const ir::Instruction& step : body.instructions) {
    if (step.code == Code::Bound) return {};
    if (step.code != Code::Load || rewriter.index().is_constant(node.inputs[step.slot])) continue;
    if (operand != nullptr || !step.guards.empty()) return {};
    operand = &step;
  }
  const ir::TensorType& type = rewriter.index().type(node.outputs[0]);
  if (operand == nullptr || !bounds_[node.inputs[operand->slot]] || !is_float(type.dtype)) return {};
  const std::optional<Growth> growth = growth_of(body, *operand);
  if (!growth || growth->gain == 0) return {};

  Value bound = bound_at(bounds_[node.inputs[operand->slot]], operand->index, type.shape);
  if (growth->gain != 1 || growth->offset != 0)
    bound = ops::unary(bound, [&](const Scalar& x) { return x * growth->gain + growth->offset; });
  for (const int slot : growth->added_slots) {
    const Value added = largest(ops::apply(Op::Abs, ops::convert(rewriter[node.inputs[slot]], DType::F32)), 0, false);
    bound = ops::apply(Op::Add, bound, added);
  }
  return bound;
}

Value Magnitudes::of_concat(const ir::Node& node, const Rewriter& rewriter) const {
  const int axis = node.as<ir::Concat>()->axis;
  std::vector<Value> parts;
  sym::Shape common(rewriter.index().type(node.outputs[0]).shape.size(), 1);
  for (const ValueId input : node.inputs) {
    const Value part = parts.emplace_back(bounds_[input]);
    if (!part) return {};
    for (int at = 0; at < part.rank(); ++at) {
      if (part.dim(at) != 1) common[at] = part.dim(at);
    }
  }
  // Features share a bound, and rows keep their own.
  const bool shares = common[axis] == 1 && axis + 1 == std::ssize(common);
  for (std::size_t at = 0; at < parts.size(); ++at) {
    common[axis] = shares ? 1 : rewriter.index().type(node.inputs[at]).shape[axis];
    parts[at] = ops::broadcast_to(parts[at], common);
    if (shares && at > 0) parts[at] = ops::apply(Op::Max, parts[at - 1], parts[at]);
  }
  return shares ? parts.back() : ops::concat(parts, axis);
}

}  // namespace snugrt::compiler
