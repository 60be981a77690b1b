#pragma once

#include <cstdint>
#include <vector>

#include "compiler/graph_index.h"

namespace snugrt::compiler {

/// Keeps the time to compile and run a graph's recipes in proportion to the graph and its weights. It counts work
/// rather than reading a clock, so that builds repeat. docs/onnx.md states the limits.
class FoldingAllowance {
 public:
  explicit FoldingAllowance(const GraphIndex& index);

  /// Whether the constant may have a recipe, which is then paid for.
  bool admit(ValueId constant);

 private:
  struct Cost {
    std::int64_t nodes = 0;
    double operations = 0;
    double source_elements = 0;
  };

  /// Gives up once the recipe has more than `max_nodes`.
  Cost cost_of(ValueId constant, std::int64_t max_nodes);

  const GraphIndex& index_;
  std::vector<ValueId> counted_for_;  ///< By value: the last constant whose recipe was found to hold it.
  std::int64_t nodes_left_;
  double operations_left_;
};

}  // namespace snugrt::compiler
