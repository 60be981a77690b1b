// Rolls and space-to-depth reach the compiler as slices of one tensor, concatenated. As views, they need no copies.
#include <algorithm>

#include "compiler/passes/access.h"
#include "compiler/passes/passes.h"
#include "ir/views.h"
#include "ops/rearrange.h"
#include "sym/transform.h"

namespace snugrt::compiler {
namespace {

using ops::Index;
using ops::with;

constexpr std::size_t kMaxParts = 4;

struct Part {
  Expr extent;  // Along the axis of the concatenation.
  Index index;  // In the source, over the part's own loop variables.
};

// Parts of one size that differ only in where they start.
std::optional<Index> as_shifted_copies(const std::vector<Part>& parts, const Index& at, int axis) {
  const Expr& extent = parts[0].extent;
  if (!extent.is_constant() || extent.offset() < 2) return std::nullopt;
  Index index = substituted(parts[0].index, with(at, axis, at[axis] % extent));
  for (std::size_t number = 1; number < parts.size(); ++number) {
    if (parts[number].extent != extent) return std::nullopt;
    for (std::size_t i = 0; i < index.size(); ++i) {
      const Expr shift = parts[number].index[i] - parts[number - 1].index[i];
      if (!shift.is_constant()) return std::nullopt;
      index[i] += shift * sym::min(at[axis] / extent / static_cast<std::int64_t>(number), 1);
    }
  }
  return index;
}

// The end of a range, then its start.
std::optional<Index> as_rotation(const std::vector<Part>& parts, const Index& at, int axis) {
  if (parts.size() != 2 || axis + 1 == std::ssize(at)) return std::nullopt;
  const Part& end = parts[0];
  const Part& start = parts[1];
  if (!start.extent.is_constant() || start.extent.offset() < 2 || !end.extent.is_constant()) return std::nullopt;
  const auto is_linear = [&](const Expr& e) { return sym::stride_of(e, axis).has_value(); };
  const Index past_start = with(at, axis, sym::loop_variable(axis, end.extent) + start.extent);
  if (!std::ranges::all_of(start.index, is_linear) || substituted(start.index, past_start) != end.index)
    return std::nullopt;
  return substituted(start.index, with(at, axis, (at[axis] + start.extent) % (start.extent + end.extent)));
}

std::optional<ir::Value> as_view(const ir::Node& node, Rewriter& rewriter) {
  const GraphIndex& index = rewriter.index();
  if (node.inputs.size() < 2 || node.inputs.size() > kMaxParts || index.is_constant(node.outputs[0]))
    return std::nullopt;
  const int axis = node.as<ir::Concat>()->axis;
  ValueId source = -1;
  std::vector<Part> parts;
  for (const ValueId part : node.inputs) {
    const Shape& shape = index.type(part).shape;
    const Access access = through_views(index, {part, sym::loop_variables(shape)});
    if (source >= 0 && access.value != source) return std::nullopt;
    source = access.value;
    parts.push_back({shape[axis], access.index});
  }
  const Shape& shape = index.type(node.outputs[0]).shape;
  const Index at = sym::loop_variables(shape);
  std::optional<Index> joined = as_rotation(parts, at, axis);
  if (!joined) joined = as_shifted_copies(parts, at, axis);
  if (!joined || ir::complexity(*joined) > ir::kMaxIndexComplexity) return std::nullopt;
  return view_of(rewriter, {source, *joined}, shape);
}

}  // namespace

ir::Graph join_slices(const ir::Graph& graph) {
  return Rewriter::run(graph, [](const ir::Node& node, Rewriter& rewriter) {
    return node.as<ir::Concat>() != nullptr ? as_view(node, rewriter) : std::nullopt;
  });
}

}  // namespace snugrt::compiler
