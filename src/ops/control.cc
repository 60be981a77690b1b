#include "ops/control.h"

#include "base/error.h"
#include "ops/views.h"
#include "sym/transform.h"

namespace snugrt::ops {
namespace {

// Whether `extent` uses a symbol made since there were `count`: one that a block binds, and that means nothing outside.
bool is_local(const Expr& extent, std::size_t count) {
  bool local = false;
  sym::for_each_leaf(extent,
                     [&](const sym::Atom& atom) { local = local || static_cast<std::size_t>(atom.id) >= count; });
  return local;
}

void check_alike(const ir::TensorType& a, const ir::TensorType& b, std::string_view what, std::size_t position) {
  check(a.dtype == b.dtype && a.rank() == b.rank(), "{} {} is {} of rank {} in one place and {} of rank {} in another",
        what, position, name_of(a.dtype), a.rank(), name_of(b.dtype), b.rank());
}

Expr fresh_extent(GraphBuilder& graph) { return graph.new_size(fmt::format("size{}", graph.graph().symbols.size())); }

}  // namespace

Values if_else(GraphBuilder& graph, const Expr& condition, const std::function<Values()>& if_true,
               const std::function<Values()>& if_false) {
  if (condition.is_constant()) return condition != 0 ? if_true() : if_false();
  const std::size_t outer_symbols = graph.graph().symbols.size();
  std::vector<ir::Block> blocks;
  blocks.push_back(graph.block({}, [&](const Values&) { return if_true(); }));
  blocks.push_back(graph.block({}, [&](const Values&) { return if_false(); }));
  check(blocks[0].results.size() == blocks[1].results.size(), "the branches have {} and {} results",
        blocks[0].results.size(), blocks[1].results.size());

  std::vector<ir::TensorType> types;
  for (std::size_t at = 0; at < blocks[0].results.size(); ++at) {
    ir::TensorType& type = types.emplace_back(graph.graph().types[blocks[0].results[at]]);
    const ir::TensorType& other = graph.graph().types[blocks[1].results[at]];
    check_alike(type, other, "the branches' result", at);
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (type.shape[axis] != other.shape[axis] || is_local(type.shape[axis], outer_symbols))
        type.shape[axis] = fresh_extent(graph);
    }
  }
  return graph.add(ir::If{condition}, {}, std::move(types), std::move(blocks));
}

Values loop(const Expr& limit, const Values& carried, const std::function<Values(const Expr&, const Values&)>& body) {
  check(!carried.empty() && carried[0].type() == ir::TensorType{DType::Bool, {}},
        "a loop's condition must be a Bool scalar");
  GraphBuilder& graph = carried[0].graph();
  const std::size_t outer_symbols = graph.graph().symbols.size();
  const Expr counter = graph.new_size("iteration");
  std::vector<ir::TensorType> types;
  for (const Value& value : carried) types.push_back(value.type());

  std::vector<ir::Block> blocks(1);
  for (bool settled = false; !settled;) {
    blocks[0] = graph.block(types, [&](const Values& parameters) { return body(counter, parameters); });
    check(blocks[0].results.size() >= carried.size(), "a loop's body returns fewer values than it carries");
    settled = true;
    for (std::size_t at = 0; at < carried.size(); ++at) {
      const ir::TensorType& next = graph.graph().types[blocks[0].results[at]];
      check_alike(types[at], next, "the loop's carried value", at);
      for (int axis = 0; axis < next.rank(); ++axis) {
        Expr& extent = types[at].shape[axis];
        if (extent == next.shape[axis] || is_local(extent, outer_symbols)) continue;
        extent = fresh_extent(graph);
        settled = false;
      }
    }
  }
  for (std::size_t at = carried.size(); at < blocks[0].results.size(); ++at) {
    ir::TensorType& stack = types.emplace_back(graph.graph().types[blocks[0].results[at]]);
    for (Expr& extent : stack.shape) extent = is_local(extent, outer_symbols) ? fresh_extent(graph) : extent;
    stack.shape.insert(stack.shape.begin(), counter);
  }
  return graph.add(ir::While{counter.as_atom()->id, limit}, carried, std::move(types), std::move(blocks));
}

}  // namespace snugrt::ops
