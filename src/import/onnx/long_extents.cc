#include "import/onnx/long_extents.h"

#include "ops/values.h"
#include "sym/length.h"

namespace snugrt::onnx {
namespace {

constexpr int kMaxAtoms = 100;

}  // namespace

Value with_short_extents(Value x, const std::function<Expr(const Expr&)>& name) {
  Shape shape = x.shape();
  for (Expr& extent : shape) {
    if (sym::is_longer_than(extent, kMaxAtoms)) extent = name(extent);
  }
  return shape == x.shape() ? x : ops::reindex(x, shape, [](const ops::Index& at) { return at; });
}

Expr bind_extent(GraphBuilder& graph, const Expr& extent) {
  const Value value = ops::from_expr(graph, extent);
  Expr symbol = graph.new_size("extent");
  graph.add(ir::BindDim{{symbol.as_atom()->id}}, {&value, 1}, {}, {});
  return symbol;
}

}  // namespace snugrt::onnx
