// A classifier reads one token of its last layer, so what follows that layer's attention need not run for the others.
#include <algorithm>
#include <unordered_map>

#include "compiler/hints.h"
#include "compiler/passes/access.h"
#include "compiler/passes/passes.h"
#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::compiler {
namespace {

// Along `axis`, only the positions that are `position` modulo `period` are read.
struct Pick {
  int axis = 0;
  Expr period;
  Expr position;

  friend bool operator==(const Pick&, const Pick&) = default;

  Shape shrunk(Shape shape) const {
    shape[axis] = shape[axis] / period;
    return shape;
  }
  ops::Index spread(ops::Index at) const {
    at[axis] = at[axis] * period + position;
    return at;
  }
};

// The same pick, on the axis along which a load at `index` keeps to it.
std::optional<Pick> pick_of_load(Pick pick, const ops::Index& index, const Shape& shape) {
  for (pick.axis = 0; pick.axis < std::ssize(shape); ++pick.axis) {
    if (sym::exact_quotient(shape[pick.axis], pick.period) &&
        sym::exact_quotient(index[pick.axis] - pick.position, pick.period))
      return pick;
  }
  return std::nullopt;
}

class Demands {
 public:
  explicit Demands(const GraphIndex& index) : index_(index), hints_(index.graph(), {}) {
    const std::vector<ir::Node>& nodes = index.graph().main.nodes;
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) visit(*node);
  }

  /// How the value is thinned out, if it is.
  const Pick* pick(ValueId value) const {
    const auto found = demands_.find(value);
    const bool thinned =
        found != demands_.end() && found->second.pick && found->second.users == index_.users(value).size();
    return thinned && can_thin(value, *found->second.pick) ? &*found->second.pick : nullptr;
  }
  bool saves_a_product() const { return saves_a_product_; }

 private:
  struct Demand {
    std::optional<Pick> pick;
    std::size_t users = 0;
    const ir::Node* last_user = nullptr;
  };

  bool can_thin(ValueId value, const Pick& pick) const {
    const ir::Node* node = index_.producer(value);
    if (node == nullptr || index_.is_constant(value)) return false;
    if (node->as<ir::MatMul>() != nullptr)
      return pick.axis == 0 && index_.type(value).rank() == 2 && node->inputs[0] != node->inputs[1];
    return node->as<ir::Map>() != nullptr || node->as<ir::Reduce>() != nullptr;
  }

  void ask(const ir::Node& user, ValueId value, const std::optional<Pick>& pick) {
    Demand& demand = demands_.try_emplace(value, Demand{pick}).first->second;
    if (demand.pick != pick) demand.pick.reset();
    demand.users += demand.last_user != &user ? 1 : 0;
    demand.last_user = &user;
  }

  // A view that takes one position of one axis, and the rest whole. Its bounds are checked before the run starts.
  std::optional<Pick> first_pick(const ir::Node& view, const ir::Instruction& load) const {
    const Shape& shape = index_.type(view.inputs[0]).shape;
    const Expr size = sym::product(index_.type(view.outputs[0]).shape);
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      const Expr& position = load.index[axis];
      if (shape[axis].range().max > 1 && !sym::has_variables(position) && size * shape[axis] == sym::product(shape) &&
          hints_.follows_from_inputs(position) && hints_.follows_from_inputs(shape[axis]))
        return Pick{axis, shape[axis], position % shape[axis]};  // The same number, but provably in range.
    }
    return std::nullopt;
  }

  void visit(const ir::Node& node) {
    if (node.outputs.size() != 1) return;
    const ValueId value = node.outputs[0];
    const Pick* own = pick(value);
    if (own == nullptr) {
      if (const ir::Instruction* load = index_.view(value)) ask(node, node.inputs[0], first_pick(node, *load));
      return;
    }
    if (node.as<ir::MatMul>() != nullptr) {
      saves_a_product_ = true;
      return ask(node, node.inputs[0], *own);
    }
    const ops::Index at = own->spread(sym::loop_variables(own->shrunk(index_.type(value).shape)));
    for (const ir::Instruction& step : body_of(node)->instructions) {
      if (step.code != ir::Code::Load) continue;
      const ValueId input = node.inputs[step.slot];
      ask(node, input, pick_of_load(*own, substituted(step.index, at), index_.type(input).shape));
    }
  }

  const GraphIndex& index_;
  Hints hints_;
  std::unordered_map<ValueId, Demand> demands_;
  bool saves_a_product_ = false;
};

}  // namespace

ir::Graph drop_unread_rows(const ir::Graph& graph) {
  const GraphIndex index(graph);
  const Demands demands(index);
  if (!demands.saves_a_product()) return graph;

  return Rewriter::run(graph, [&](const ir::Node& node, Rewriter& rewriter) -> std::optional<ir::Value> {
    const Pick* pick = demands.pick(node.outputs[0]);
    if (pick == nullptr) return std::nullopt;
    const ir::TensorType& type = index.type(node.outputs[0]);
    const Shape shape = pick->shrunk(type.shape);
    const std::vector<ir::Value> inputs = rewriter.inputs(node);
    ir::Value thin;
    if (node.as<ir::MatMul>() != nullptr) {
      const ir::Value rows = ops::reindex(inputs[0], pick->shrunk(inputs[0].shape()),
                                          [&](const ops::Index& at) { return pick->spread(at); });
      thin = rewriter.builder().add(node.primitive, std::vector{rows, inputs[1]}, {type.dtype, shape});
    } else {
      const auto element = [&](ops::Point& point) {
        ops::Index at = pick->spread(point.at());
        at.insert(at.end(), point.inner().begin(), point.inner().end());
        const auto load = [&](ir::Instruction& step) -> std::optional<ir::Scalar> {
          if (step.code != ir::Code::Load) return std::nullopt;
          return point.load(inputs[step.slot], step.index, step.guards);
        };
        return point.splice(*body_of(node), at, {}, load).value();
      };
      const auto* reduce = node.as<ir::Reduce>();
      thin = reduce != nullptr
                 ? ops::map_reduce(rewriter.builder(), type.dtype, shape, reduce->op, reduce->extents, element)
                 : ops::map(rewriter.builder(), type.dtype, shape, element);
    }
    // Each kept position stands in for its whole period, which is right wherever it is read.
    return ops::reindex(thin, type.shape, [&](ops::Index at) {
      at[pick->axis] = at[pick->axis] / pick->period;
      return at;
    });
  });
}

}  // namespace snugrt::compiler
