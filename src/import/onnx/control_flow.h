#pragma once

#include <functional>

#include "import/onnx/item.h"

// ops/control.h for items: sequences cross a branch or an iteration packed into tensors.
namespace snugrt::onnx {

/// Thrown by `branch`. It is not an Error: the importer answers it by building the rest of the graph once for each
/// branch, since every tensor needs one rank.
struct RanksDiffer {
  Value flag;
  std::vector<int> larger_ranks;
};

/// `condition` is the value of the Bool tensor `flag`.
Items branch(Value flag, const Expr& condition, const std::function<Items(bool taken)>& build);

/// As ops::loop; what follows the carried items must be tensors.
Items iterate(const Expr& limit, const Items& carried, const std::function<Items(const Expr&, const Items&)>& body);

}  // namespace snugrt::onnx
