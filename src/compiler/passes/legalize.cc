#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"

namespace snugrt::compiler {

ir::Graph legalize(const ir::Graph& graph, const Target& target, Precision precision) {
  // Attention's definition holds matrix products, which the target must see as well.
  const auto offer = [&](const ir::Graph& from, bool attention) {
    return Rewriter::run(from, [&](const ir::Node& node, Rewriter& rewriter) -> std::optional<ir::Value> {
      const bool offered = attention ? node.as<ir::Attention>() != nullptr
                                     : node.as<ir::MatMul>() != nullptr || node.as<ir::Conv>() != nullptr;
      if (!offered) return std::nullopt;
      return target.legalize(node.primitive, rewriter.inputs(node), from.types[node.outputs[0]], precision);
    });
  };
  return offer(offer(graph, true), false);
}

}  // namespace snugrt::compiler
