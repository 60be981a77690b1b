#include "ops/elementwise.h"

#include "base/error.h"
#include "ops/views.h"

namespace snugrt::ops {
namespace {

void check_same_type(Value a, Value b) {
  check(a.dtype() == b.dtype(), "the operands are {} and {}, but must have one type", name_of(a.dtype()),
        name_of(b.dtype()));
}

}  // namespace

Value elementwise(DType dtype, const std::vector<Value>& operands, const std::function<Scalar(Scalars)>& function) {
  check(!operands.empty(), "an operand is missing");
  GraphBuilder& graph = operands[0].graph();
  Shape shape;
  for (const Value& operand : operands) shape = broadcast_shapes(graph, shape, operand.shape());
  return map(graph, dtype, shape, [&](Point& point) {
    std::vector<Scalar> elements;
    for (const Value& operand : operands) elements.push_back(point.load_broadcast(operand, point.at()));
    return function(elements);
  });
}

Value unary(Value x, const std::function<Scalar(const Scalar&)>& function) {
  return map(x.graph(), x.dtype(), x.shape(), [&](Point& point) { return function(point.load(x, point.at())); });
}

Value apply(Op op, Value a) {
  return unary(a, [&](const Scalar& x) { return ir::apply(op, {x}); });
}

Value apply(Op op, Value a, Value b) {
  check_same_type(a, b);
  return elementwise(ir::info(op).returns_bool ? DType::Bool : a.dtype(), {a, b},
                     [&](Scalars x) { return ir::apply(op, {x[0], x[1]}); });
}

Value where(Value condition, Value if_true, Value if_false) {
  check_same_type(if_true, if_false);
  return elementwise(if_true.dtype(), {condition, if_true, if_false},
                     [](Scalars x) { return select(x[0], x[1], x[2]); });
}

Value convert(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return map(x.graph(), dtype, x.shape(), [&](Point& point) { return point.narrow(point.load(x, point.at()), dtype); });
}

}  // namespace snugrt::ops
