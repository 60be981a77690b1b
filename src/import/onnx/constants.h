#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>

#include "import/onnx/item.h"
#include "import/onnx/model.h"

namespace snugrt::onnx {

/// The tensors of a model as values. Weights are declared once, in the outermost block, however often the subgraph or
/// function that holds them is built.
class Constants {
 public:
  Constants(GraphBuilder& graph, const Model& model);

  /// Throws Error if the tensor is malformed or of an unsupported type.
  Value get(const Tensor& tensor);

 private:
  void declare_weights(const Graph& graph);
  void declare_weight(const Tensor& tensor, const std::string& name);

  GraphBuilder& graph_;
  std::unordered_map<const Tensor*, Value> weights_;
  std::unordered_set<std::string> names_;
};

}  // namespace snugrt::onnx
