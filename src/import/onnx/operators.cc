#include "import/onnx/operators.h"

#include <map>

#include "import/onnx/import.h"

namespace snugrt::onnx {
namespace {

using Table = std::map<std::pair<std::string_view, std::string_view>, Builder>;

const Table& table() {
  static const Table kTable = [] {
    Table table;
    for (const auto family :
         {control_operators, detection_operators, elementwise_operators, fused_operators, fused_attention_operators,
          indexing_operators, layer_operators, mathematics_operators, quantized_operators, random_operators,
          recurrent_operators, reduction_operators, resize_operators, sampling_operators, shape_operators,
          spatial_operators, transformer_operators}) {
      for (const Operator& entry : family()) table[{entry.domain, entry.name}] = entry.build;
    }
    return table;
  }();
  return kTable;
}

}  // namespace

Builder find_operator(std::string_view domain, std::string_view name) {
  const auto entry = table().find({domain, name});
  return entry == table().end() ? nullptr : entry->second;
}

std::vector<SupportedOp> supported_ops() {
  std::vector<SupportedOp> ops;
  for (const auto& [key, build] : table()) ops.push_back({std::string(key.first), std::string(key.second)});
  return ops;
}

}  // namespace snugrt::onnx
