#pragma once

#include <string_view>
#include <vector>

#include "import/onnx/call.h"

// The table of operators. Each entry turns a node's attributes into a call of a function in ops/.
namespace snugrt::onnx {

using Builder = Results (*)(Call&);

struct Operator {
  std::string_view name;
  Builder build;
  std::string_view domain = "";
};

using Operators = std::vector<Operator>;

inline constexpr std::string_view kMicrosoft = "com.microsoft";

/// A Builder that is one expression of the call `c`.
#define SNUGRT_BUILD(...) [](Call& c) -> Results { return __VA_ARGS__; }

/// Null if there is none. The second also finds those that users registered.
Builder find_operator(std::string_view domain, std::string_view name);
Builder find_operator(const Node& node);

// One for each file of operators/.
Operators control_operators();
Operators detection_operators();
Operators elementwise_operators();
Operators fused_operators();
Operators fused_attention_operators();
Operators indexing_operators();
Operators layer_operators();
Operators mathematics_operators();
Operators quantized_operators();
Operators random_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators resize_operators();
Operators sampling_operators();
Operators shape_operators();
Operators spatial_operators();
Operators transformer_operators();

}  // namespace snugrt::onnx
