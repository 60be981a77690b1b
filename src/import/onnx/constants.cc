#include "import/onnx/constants.h"

#include "base/error.h"
#include "ops/cast.h"
#include "ops/views.h"
#include "sym/shape.h"

namespace snugrt::onnx {
namespace {

/// A larger Constant node is a weight, named by its output.
constexpr std::size_t kMaxLiteralBytes = 512;

bool is_packed(DType dtype) { return dtype != DType::Bool && bit_width(dtype) < 8; }

/// Packed types stay packed: they are stored as bytes, and unpacked by whatever reads them.
ir::SourceWeight stored_form(const Tensor& tensor, std::string name) {
  const DType dtype = dtype_of(tensor.data_type);
  check(tensor.bytes.size() == tensor.expected_bytes(), "tensor '{}' has {} bytes of data, but its shape needs {}",
        name, tensor.bytes.size(), tensor.expected_bytes());
  if (!is_packed(dtype)) return {std::move(name), dtype, tensor.shape, tensor.bytes};
  return {std::move(name), DType::U8, {static_cast<std::int64_t>(tensor.bytes.size())}, tensor.bytes};
}

}  // namespace

Constants::Constants(GraphBuilder& graph, const Model& model) : graph_(graph) {
  declare_weights(model.graph);
  for (const Function& function : model.functions) declare_weights(function.body);
}

void Constants::declare_weights(const Graph& graph) {
  for (const Tensor& tensor : graph.initializers) declare_weight(tensor, tensor.name);
  for (const Node& node : graph.nodes) {
    for (const Attribute& attribute : node.attributes) {
      if (attribute.graph) declare_weights(*attribute.graph);
      if (attribute.tensor && attribute.tensor->bytes.size() > kMaxLiteralBytes && !node.outputs.empty()) {
        declare_weight(*attribute.tensor, node.outputs.front());
      }
    }
  }
}

void Constants::declare_weight(const Tensor& tensor, const std::string& name) {
  if (!find_dtype(tensor.data_type)) return;
  // Sibling subgraphs may use one name for different tensors.
  const std::string unique = names_.insert(name).second ? name : fmt::format("{}#{}", name, weights_.size());
  weights_.emplace(&tensor, graph_.weight(stored_form(tensor, unique)));
}

Value Constants::get(const Tensor& tensor) {
  Value stored;
  if (const auto weight = weights_.find(&tensor); weight != weights_.end()) {
    stored = weight->second;
  } else {
    const ir::SourceWeight form = stored_form(tensor, tensor.name);
    stored = graph_.literal(form.dtype, form.shape, form.bytes);
  }
  const DType dtype = dtype_of(tensor.data_type);
  if (!is_packed(dtype)) return stored;
  return ops::reshape(ops::unpack_bits(stored, dtype, tensor.element_count()), sym::to_shape(tensor.shape));
}

}  // namespace snugrt::onnx
