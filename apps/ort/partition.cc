#include "partition.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "model_file.h"
#include "snugrt/engine.h"

namespace snugrt::ort {
namespace {

/// ONNX Runtime packs the types narrower than a byte, which come last in its list, and SnugRT does not.
bool can_cross(Ort::ConstValueInfo value) {
  const Ort::ConstTensorTypeAndShapeInfo type = tensor_type_of(value);
  return type && type.GetElementType() != ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING &&
         type.GetElementType() < ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT4;
}

/// Only the importer knows what is supported, and that depends on what else is in the part. So it starts from all the
/// nodes, and leaves out those that fail until every part passes.
class Partitioner {
 public:
  Partitioner(Ort::ConstGraph graph, const Declined& declined) : graph_(graph), declined_(declined) {
    const std::vector<std::string> known = supported_ops();
    for (const Ort::ConstNode& node : nodes_) {
      for (const Ort::ConstValueInfo& output : node.GetOutputs()) {
        if (output) producers_[output] = node;
      }
      const std::string op = node.GetDomain() + (node.GetDomain().empty() ? "" : ".") + node.GetOperatorType();
      if (std::ranges::find(known, op) == known.end()) decline(node, "the operator is not supported");
    }
  }

  std::vector<Nodes> groups() && {
    for (;;) {
      const std::size_t before = left_out_.size();
      assign_stages();
      const std::vector<Part> parts = gather_parts();
      if (left_out_.size() == before) std::ranges::for_each(parts, std::bind_front(&Partitioner::check, this));
      if (left_out_.size() != before) continue;
      std::vector<Nodes> result;
      result.reserve(parts.size());
      for (const Part& part : parts) result.push_back(part.nodes);
      return result;
    }
  }

 private:
  static constexpr int kNoPart = -1;

  void decline(Ort::ConstNode node, std::string_view reason) {
    if (left_out_.insert(node).second) declined_(node, reason);
  }

  const OrtNode* producer_of(Ort::ConstValueInfo value) const {
    const auto found = producers_.find(value);
    return found == producers_.end() ? nullptr : found->second;
  }

  int part_of(const OrtNode* node) const {
    return node == nullptr || left_out_.contains(node) ? kNoPart : stages_.at(node);
  }

  /// A part is the supported nodes of one stage. Leaving it and coming back would take a later stage.
  void assign_stages() {
    for (const Ort::ConstNode& node : nodes_) {
      int stage = 0;
      for (const Ort::ConstValueInfo& operand : operands_of(node)) {
        const OrtNode* producer = producer_of(operand);
        if (producer == nullptr) continue;
        const bool comes_back = left_out_.contains(producer) && !left_out_.contains(node);
        stage = std::max(stage, stages_.at(producer) + (comes_back ? 1 : 0));
      }
      stages_[node] = stage;
    }
  }

  /// Declines the nodes on either side of a value that cannot cross a border.
  std::vector<Part> gather_parts() {
    std::map<int, Part> parts;
    std::set<std::pair<int, const OrtValueInfo*>> listed;
    const auto leave = [&](Ort::ConstValueInfo value) {
      const Ort::ConstNode producer(producer_of(value));
      const int part = part_of(producer);
      if (part == kNoPart || !listed.emplace(part, value).second) return;
      parts[part].outputs.push_back(value);
      if (!can_cross(value)) decline(producer, fmt::format("'{}' is not a tensor of numbers", value.GetName()));
    };
    for (const Ort::ConstNode& node : nodes_) {
      for (const Ort::ConstValueInfo& operand : operands_of(node)) {
        const int part = part_of(node);
        if (operand.IsConstantInitializer() || part == part_of(producer_of(operand))) continue;
        leave(operand);
        if (part == kNoPart) continue;
        if (listed.emplace(part, operand).second) parts[part].inputs.push_back(operand);
        if (!can_cross(operand) || !tensor_type_of(operand).HasShape()) {
          decline(node, fmt::format("'{}' is not a tensor of numbers of a known rank", operand.GetName()));
        }
      }
      if (part_of(node) != kNoPart) parts[part_of(node)].nodes.push_back(node);
    }
    for (const Ort::ConstValueInfo& output : graph_.GetOutputs()) leave(output);

    std::vector<Part> result;
    result.reserve(parts.size());
    for (auto& entry : parts) result.push_back(std::move(entry.second));
    return result;
  }

  void check(const Part& part) {
    if (!checked_.emplace(part.nodes.begin(), part.nodes.end()).second) return;
    const ModelFile file(graph_, part, ModelFile::Weights::Zero);
    for (const Unsupported& problem : check_model(file.path())) {
      const std::optional<Ort::ConstNode> cause = file.node_named(problem.node);
      for (const Ort::ConstNode& node : cause ? Nodes{*cause} : part.nodes) decline(node, problem.reason);
    }
  }

  Ort::ConstGraph graph_;
  const Declined& declined_;
  Nodes nodes_ = graph_.GetNodes();
  std::unordered_map<const OrtValueInfo*, const OrtNode*> producers_;
  std::unordered_map<const OrtNode*, int> stages_;
  std::unordered_set<const OrtNode*> left_out_;
  std::set<std::vector<const OrtNode*>> checked_;
};

}  // namespace

std::vector<Nodes> supported_groups(Ort::ConstGraph graph, const Declined& declined) {
  return Partitioner(graph, declined).groups();
}

}  // namespace snugrt::ort
