#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"
#include "ops/elementwise.h"

namespace snugrt::compiler {

ir::Graph legalize(const ir::Graph& graph, const Target& target, Precision precision) {
  // Attention's definition holds matrix products, which the target must see as well.
  const auto offer = [&](const ir::Graph& from, bool attention) {
    return Rewriter::run(from, [&](const ir::Node& node, Rewriter& rewriter) -> std::optional<ir::Value> {
      const bool offered = attention ? node.as<ir::Attention>() != nullptr
                                     : node.as<ir::MatMul>() != nullptr || node.as<ir::Conv>() != nullptr;
      if (!offered) return std::nullopt;
      const ir::TensorType& type = from.types[node.outputs[0]];
      const std::optional<ir::Value> answer = target.legalize(node.primitive, rewriter.inputs(node), type, precision);
      // A product of halves may keep its sums in float32.
      return answer ? std::optional(ops::convert(*answer, type.dtype)) : std::nullopt;
    });
  };
  return offer(offer(graph, true), false);
}

}  // namespace snugrt::compiler
