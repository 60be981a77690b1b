#include "import/onnx/order.h"

#include <queue>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"

namespace snugrt::onnx {
namespace {

void append_free_names(const Graph& graph, std::vector<std::string_view>& names) {
  std::unordered_set<std::string_view> defined;
  for (const ValueInfo& input : graph.inputs) defined.insert(input.name);
  for (const Tensor& tensor : graph.initializers) defined.insert(tensor.name);
  for (const Node& node : graph.nodes) defined.insert(node.outputs.begin(), node.outputs.end());

  const auto note = [&](std::string_view name) {
    if (defined.insert(name).second) names.push_back(name);
  };
  for (const Node& node : graph.nodes) {
    for (const std::string_view name : names_read(node)) note(name);
  }
  for (const ValueInfo& output : graph.outputs) note(output.name);
}

}  // namespace

std::vector<std::string_view> names_read(const Node& node) {
  std::vector<std::string_view> names;
  for (const std::string& input : node.inputs) {
    if (!input.empty()) names.push_back(input);
  }
  for (const Attribute& attribute : node.attributes) {
    if (attribute.graph) append_free_names(*attribute.graph, names);
  }
  return names;
}

std::vector<const Node*> nodes_in_order(const Graph& graph) {
  const int count = static_cast<int>(graph.nodes.size());
  std::unordered_map<std::string_view, int> producers;
  for (int node = 0; node < count; ++node) {
    for (const std::string& name : graph.nodes[node].outputs) {
      check(name.empty() || producers.emplace(name, node).second, "more than one node produces '{}'", name);
    }
  }

  std::vector<bool> needed(count);
  std::vector<int> found;
  const auto need = [&](std::string_view name) {
    const auto producer = producers.find(name);
    if (producer == producers.end()) return -1;
    if (!needed[producer->second]) found.push_back(producer->second);
    needed[producer->second] = true;
    return producer->second;
  };
  for (const ValueInfo& output : graph.outputs) need(output.name);

  std::vector<std::vector<int>> readers(count);
  std::vector<int> waiting(count);
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (std::size_t next = 0; next < found.size(); ++next) {  // NOLINT(modernize-loop-convert): `found` grows
    const int node = found[next];
    for (const std::string_view name : names_read(graph.nodes[node])) {
      if (const int producer = need(name); producer >= 0) {
        readers[producer].push_back(node);
        ++waiting[node];
      }
    }
    if (waiting[node] == 0) ready.push(node);
  }

  std::vector<const Node*> order;
  while (!ready.empty()) {
    const int node = ready.top();
    ready.pop();
    order.push_back(&graph.nodes[node]);
    for (const int reader : readers[node]) {
      if (--waiting[reader] == 0) ready.push(reader);
    }
  }
  for (const int node : found) {
    check(waiting[node] == 0, "the graph has a cycle, which node '{}' ({}) depends on", graph.nodes[node].name,
          graph.nodes[node].op);
  }
  return order;
}

}  // namespace snugrt::onnx
