#pragma once

#include <string_view>
#include <vector>

#include "import/aten/call.h"

// The table of operators. Each entry turns the arguments of all an operator's overloads into a call of ops/.
namespace snugrt::aten {

struct Operator {
  std::string_view names;  ///< With spaces between them.
  Results (*build)(Call&);
};

using Operators = std::vector<Operator>;

/// A builder that is one expression of the call `c`.
#define SNUGRT_ATEN(...) []([[maybe_unused]] Call& c) -> Results { return __VA_ARGS__; }

// One for each file of operators/.
Operators elementwise_operators();
Operators image_operators();
Operators indexing_operators();
Operators layer_operators();
Operators number_operators();
Operators reduction_operators();
Operators shape_operators();

}  // namespace snugrt::aten
