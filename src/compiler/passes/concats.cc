// Two streams of tokens, each with its own norm, are often joined and then given rotary positions. Done to each stream
// before the join, that work shares the norm's kernel.
#include <algorithm>
#include <unordered_map>

#include "compiler/passes/access.h"
#include "compiler/passes/passes.h"
#include "ops/views.h"
#include "sym/transform.h"

namespace snugrt::compiler {
namespace {

constexpr std::size_t kMaxParts = 4;
constexpr int kMaxMapsAfterReduce = 5;

// A value of the old graph, as parts in the new one.
struct Split {
  int axis = 0;
  std::vector<ir::Value> parts;

  Shape extents() const {
    Shape result;
    for (const ir::Value part : parts) result.push_back(part.dim(axis));
    return result;
  }
};

bool follows_norm(const GraphIndex& index, ValueId value, const Expr& width, int maps) {
  if (const auto* reduce = index.made_by<ir::Reduce>(value)) return reduce->extents == Shape{width};
  if (maps == 0 || index.made_by<ir::Map>(value) == nullptr) return false;
  return std::ranges::any_of(index.producer(value)->inputs,
                             [&](ValueId input) { return follows_norm(index, input, width, maps - 1); });
}

class Splitter {
 public:
  std::optional<ir::Value> rewrite(const ir::Node& node, Rewriter& rewriter) {
    const bool has_split_input = std::ranges::any_of(node.inputs, [&](ValueId id) { return splits_.contains(id); });
    std::optional<Split> split;
    if (node.as<ir::Concat>() != nullptr) {
      split = has_split_input ? split_concat(node) : start(node, rewriter);
    } else if (node.as<ir::Map>() != nullptr && has_split_input) {
      split = split_map(node, rewriter);
    }
    if (!split) return std::nullopt;
    // The joined value is dropped unless something that cannot be split uses it.
    const ir::Value joined =
        rewriter.builder().add(ir::Concat{split->axis}, split->parts, rewriter.index().type(node.outputs[0]));
    splits_[node.outputs[0]] = std::move(*split);
    return joined;
  }

 private:
  static std::optional<Split> start(const ir::Node& node, Rewriter& rewriter) {
    const GraphIndex& index = rewriter.index();
    const int axis = node.as<ir::Concat>()->axis;
    const auto is_normed = [&](ValueId part) {
      return index.users(part).size() == 1 && follows_norm(index, part, index.type(part).shape[3], kMaxMapsAfterReduce);
    };
    const bool joins_whole_heads = index.type(node.outputs[0]).rank() == 4 && axis < 3;
    if (!joins_whole_heads || node.inputs.size() > kMaxParts || !std::ranges::all_of(node.inputs, is_normed))
      return std::nullopt;
    return Split{axis, rewriter.inputs(node)};
  }

  std::optional<Split> split_concat(const ir::Node& node) const {
    const int axis = node.as<ir::Concat>()->axis;
    std::vector<const Split*> inputs;
    for (const ValueId input : node.inputs) {
      if (!splits_.contains(input)) return std::nullopt;
      const Split* split = inputs.emplace_back(&splits_.at(input));
      if (split->axis == axis || split->axis != inputs[0]->axis || split->extents() != inputs[0]->extents())
        return std::nullopt;
    }
    Split result{inputs[0]->axis};
    for (std::size_t part = 0; part < inputs[0]->parts.size(); ++part) {
      std::vector<ir::Value> pieces;
      for (const Split* input : inputs) pieces.push_back(input->parts[part]);
      result.parts.push_back(ops::concat(pieces, axis));
    }
    return result;
  }

  // It must read each split input at its own position along one axis.
  std::optional<Split> split_map(const ir::Node& node, Rewriter& rewriter) const {
    const ir::TensorType& type = rewriter.index().type(node.outputs[0]);
    const ops::Index variables = sym::loop_variables(type.shape);
    std::optional<int> axis;
    Shape extents;
    for (const ir::Instruction& step : node.as<ir::Map>()->body.instructions) {
      if (step.code != ir::Code::Load || !splits_.contains(node.inputs[step.slot])) continue;
      const Split& input = splits_.at(node.inputs[step.slot]);
      const auto along = static_cast<int>(std::ranges::find(variables, step.index[input.axis]) - variables.begin());
      if (along == type.rank() ||
          type.shape[along] != rewriter.index().type(node.inputs[step.slot]).shape[input.axis] ||
          (axis && (along != *axis || input.extents() != extents)))
        return std::nullopt;
      axis = along;
      extents = input.extents();
    }
    if (!axis) return std::nullopt;

    Split result{*axis};
    Expr first;
    for (const Expr& extent : extents) {
      Shape shape = type.shape;
      shape[*axis] = extent;
      const std::size_t part = result.parts.size();
      result.parts.push_back(ops::map(rewriter.builder(), type.dtype, shape, [&](ops::Point& point) {
        Access at{node.outputs[0], point.at()};
        at.index[*axis] += first;
        return expand_map(rewriter.index(), point, at, {}, [&](Access access, const Shape& guards) {
          const auto split = splits_.find(access.value);
          if (split == splits_.end()) return point.load(rewriter[access.value], access.index, guards);
          access.index[split->second.axis] = point.at()[*axis];
          return point.load(split->second.parts[part], access.index, guards);
        });
      }));
      first += extent;
    }
    return result;
  }

  std::unordered_map<ValueId, Split> splits_;
};

}  // namespace

ir::Graph delay_concats(const ir::Graph& graph) {
  Splitter splitter;
  return Rewriter::run(graph,
                       [&](const ir::Node& node, Rewriter& rewriter) { return splitter.rewrite(node, rewriter); });
}

}  // namespace snugrt::compiler
