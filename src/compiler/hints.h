#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace snugrt::compiler {

/// The sizes that the compiler's choices assume. They decide speed and memory, never results.
class Hints {
 public:
  Hints(const ir::Graph& graph, const std::map<int, std::int64_t>& given);

  std::int64_t operator()(const sym::Expr& e) const;
  /// The same with no symbol below 2, so that an axis of hinted extent 1 still orders its neighbours' strides.
  std::int64_t generic(const sym::Expr& e) const;
  /// Whether `e` is known when a run starts.
  bool follows_from_inputs(const sym::Expr& e) const;

 private:
  std::vector<std::int64_t> values_;
  std::vector<std::int64_t> generic_values_;
  std::vector<bool> bound_by_input_;
};

}  // namespace snugrt::compiler
