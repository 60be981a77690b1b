// Computing a value's element inside another kernel.
#include <algorithm>

#include "base/error.h"
#include "compiler/faults.h"
#include "compiler/fusion/kernel_builder.h"
#include "ir/views.h"
#include "sym/shape.h"

namespace snugrt::compiler {
namespace {

// Past this many different indices into one computed value, recomputing it could grow exponentially.
constexpr std::size_t kMaxVisits = 8;

}  // namespace

const std::string& KernelBuilder::source_of(ValueId value) const {
  const ir::Node* node = index_.producer(value);
  return index_.graph().sources[node != nullptr ? node->source : 0];
}

int KernelBuilder::fault(const std::string& message) {
  std::vector<std::string>& faults = schedule_.program.faults;
  const auto [entry, added] = faults_.emplace(message, static_cast<int>(faults.size()));
  if (added) faults.push_back(message);
  return entry->second;
}

const Layout& KernelBuilder::layout(ValueId value) {
  if (layouts_[value].buffer < 0) {
    if (roles_[value] == Role::Folded) {
      place(value, constant_buffer_(value));
    } else {
      invariant(roles_[value] == Role::Inline, "a value is loaded before it is stored");
      compute(*index_.producer(value));
      segment_.stored_late.push_back(value);
    }
  }
  return layouts_[value];
}

ir::Scalar KernelBuilder::element(Draft& draft, ValueId value, const std::vector<Expr>& index,
                                  const std::vector<Expr>& guards) {
  const DType dtype = index_.type(value).dtype;
  if (roles_[value] == Role::Inline) {
    for (const Draft::Visit& visit : draft.visits[value]) {
      if (visit.index == index && visit.guards == guards) return {draft.builder, visit.reg};
    }
    const ir::Node& node = *index_.producer(value);
    const bool is_free = node.inputs.empty() || index_.view(value) != nullptr;
    const bool is_tangled = ir::complexity(index) > ir::kMaxIndexComplexity;
    if (!is_tangled && (is_free || draft.visits[value].size() < kMaxVisits)) {
      ir::Scalar result = evaluate(draft, node, index, guards);
      // Halves keep their extra precision inside a kernel, but integers must wrap as they would in memory.
      if (!is_float(dtype)) result = draft.builder.narrow(result, dtype);
      draft.visits[value].push_back({index, guards, result.reg()});
      return result;
    }
  }
  const Layout& stored = layout(value);
  return draft.builder.load(stored.buffer, dtype, {stored.offset + sym::dot(index, stored.strides)}, guards);
}

ir::Scalar KernelBuilder::evaluate(Draft& draft, const ir::Node& node, const std::vector<Expr>& variables,
                                   const std::vector<Expr>& guards) {
  const std::string& source = index_.graph().sources[node.source];
  if (!node.inputs.empty() && index_.view(node.outputs[0]) == nullptr) draft.sources.push_back(source);
  if (node.as<ir::Concat>() != nullptr) return select_part(draft, node, variables, guards);
  const auto resolve = [&](ir::Instruction& step) -> std::optional<ir::Scalar> {
    if (step.code == ir::Code::Load) return element(draft, node.inputs[step.slot], step.index, step.guards);
    if (step.code == ir::Code::Bound) step.slot = fault(fault_message(step.slot, source));
    return std::nullopt;
  };
  return draft.builder.splice(*body_of(node), variables, guards, resolve).value();
}

ir::Scalar KernelBuilder::select_part(Draft& draft, const ir::Node& concat, const std::vector<Expr>& index,
                                      const std::vector<Expr>& guards) {
  const int axis = concat.as<ir::Concat>()->axis;
  std::optional<ir::Scalar> result;
  std::vector<Expr> within = index;
  for (const ValueId part : concat.inputs) {
    const Expr& extent = index_.type(part).shape[axis];
    std::vector<Expr> part_guards = guards;
    part_guards.insert(part_guards.end(), {within[axis], extent - 1 - within[axis]});
    const ir::Scalar own = element(draft, part, within, part_guards);
    result = result ? select(draft.builder.index(within[axis]) < 0, *result, own) : own;
    within[axis] = within[axis] - extent;
  }
  return result.value();
}

}  // namespace snugrt::compiler
