#include "compiler/origins.h"

#include <algorithm>
#include <unordered_set>
#include <vector>

#include "compiler/graph_index.h"
#include "ir/dependence.h"
#include "sym/shape.h"

namespace snugrt::compiler {

bool is_constant(ir::Value value) {
  constexpr std::size_t kMaxNodes = 64;
  std::unordered_set<ir::ValueId> seen{value.id()};
  for (std::vector<ir::Value> pending{value}; !pending.empty();) {
    const ir::Node* node = value.graph().producer(pending.back());
    if (node == nullptr || seen.size() > kMaxNodes || !sym::constants(pending.back().shape())) return false;
    if (const ir::Body* body = body_of(*node); body != nullptr && ir::mentions_symbols(*body)) return false;
    if (!node->as<ir::Weight>() && !node->as<ir::Literal>() && !node->as<ir::Map>() && !node->as<ir::Concat>())
      return false;
    pending.pop_back();
    for (const ir::ValueId input : node->inputs) {
      if (seen.insert(input).second) pending.emplace_back(value.graph(), input);
    }
  }
  return true;
}

bool depends_on_input(ir::Value value) {
  std::unordered_set<ir::ValueId> seen;
  for (std::vector<ir::ValueId> pending{value.id()}; !pending.empty();) {
    const ir::Value next(value.graph(), pending.back());
    const ir::Node* node = value.graph().producer(next);
    if (node == nullptr || !node->blocks.empty() || !sym::constants(next.shape())) return true;
    pending.pop_back();
    std::ranges::copy_if(node->inputs, std::back_inserter(pending),
                         [&](ir::ValueId input) { return seen.insert(input).second; });
  }
  return false;
}

}  // namespace snugrt::compiler
