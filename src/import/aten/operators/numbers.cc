// Python's ints, bools and floats, which carry sizes from one op to another, and tensors made from them.

#include "base/error.h"
#include "import/aten/operators.h"
#include "ops/arithmetic.h"
#include "ops/elementwise.h"
#include "ops/generators.h"
#include "ops/values.h"
#include "ops/views.h"

namespace snugrt::aten {
namespace {

bool is_real(const Operand& number) { return is_float(number.tensor().dtype()); }

Expr whole(Value real) { return ops::to_expr(ops::convert(real, DType::I64)); }

/// `on_integers` where it can be used, since only expressions simplify and become shapes without a wait.
template <Op kOp, int kLeft = 0>
Results binary(Call& c, Expr (*on_integers)(const Expr&, const Expr&)) {
  if (!is_real(c[0]) && !is_real(c[1])) return on_integers(c[kLeft].expr(), c[1 - kLeft].expr());
  const Value result = ops::apply(kOp, c[kLeft].as(DType::F64), c[1 - kLeft].as(DType::F64));
  return is_float(c.dtype()) ? Results(result) : Results(whole(result));
}

template <Op kOp>
Results rounded(Call& c) {
  return is_real(c[0]) ? whole(ops::apply(kOp, c[0])) : c[0].expr();
}

Expr unequal(const Expr& a, const Expr& b) { return 1 - sym::equal(a, b); }

Results power(Call& c) {
  if (is_float(c.dtype())) return ops::power(c[0].as(DType::F64), c[1].as(DType::F64));
  Expr result = 1;
  for (std::int64_t count = c[1].integer(); count > 0; --count) result *= c[0].expr();
  return result;
}

Results item(Call& c) {
  const Value element = ops::reshape(c[0], {});
  return is_float(element.dtype()) ? Results(ops::convert(element, DType::F64)) : Results(ops::to_expr(element));
}

Results require(Call& c) {
  c.graph().require(c[0].expr(), c[1].text());
  return {};
}

Results filled(Call& c, const Shape& shape, const Operand& value) {
  return ops::broadcast_to(value.as(c.dtype()), shape);
}

Results new_full(Call& c) {
  c.self();  // It gives only the type.
  return filled(c, c[1].exprs(), c[2]);
}

template <int kValue>
Results constant(Call& c) {
  const Value like = c.named("self");
  const Operand size = c.named("size");
  return ops::full(c.graph(), c.dtype(), size ? size.exprs() : like.shape(), kValue);
}

Results arange(Call& c) {
  const Operand start = c.named("start");
  const Operand step = c.named("step");
  const Operand end = c.named("end");
  const bool real = (start && is_real(start)) || (step && is_real(step)) || is_real(end);
  const DType working = real ? DType::F64 : DType::I64;
  const auto given_or = [&](const Operand& given, int otherwise) {
    return given ? given.as(working) : ops::full(c.graph(), working, {}, otherwise);
  };
  return ops::convert(ops::arange(given_or(start, 0), end.as(working), given_or(step, 1)), c.dtype());
}

}  // namespace

Operators number_operators() {
  using enum Op;
  return {
      {"sym_size", SNUGRT_ATEN(c.self().dim(c[1].integer()))},
      {"sym_numel", SNUGRT_ATEN(c.self().size())},
      {"item _local_scalar_dense", item},
      {"_assert_scalar", require},

      {"operator.add", SNUGRT_ATEN(binary<Add>(c, [](const Expr& a, const Expr& b) { return a + b; }))},
      {"operator.sub", SNUGRT_ATEN(binary<Sub>(c, sym::operator-))},
      {"operator.mul", SNUGRT_ATEN(binary<Mul>(c, sym::operator*))},
      {"operator.floordiv", SNUGRT_ATEN(c[0].expr() / c[1].expr())},
      {"operator.mod", SNUGRT_ATEN(c[0].expr() % c[1].expr())},
      {"operator.truediv", SNUGRT_ATEN(ops::apply(Div, c[0].as(DType::F64), c[1].as(DType::F64)))},
      {"operator.pow", power},
      {"operator.neg", SNUGRT_ATEN(is_real(c[0]) ? Results(ops::apply(Neg, c[0])) : Results(-c[0].expr()))},
      {"operator.sym_min", SNUGRT_ATEN(binary<Min>(c, sym::min))},
      {"operator.sym_max", SNUGRT_ATEN(binary<Max>(c, sym::max))},
      {"operator.sym_float", SNUGRT_ATEN(c[0].as(DType::F64))},
      {"operator._sym_sqrt", SNUGRT_ATEN(ops::apply(Sqrt, c[0].as(DType::F64)))},
      {"operator.trunc operator.sym_int", rounded<Trunc>},
      {"operator.floor", rounded<Floor>},
      {"operator.ceil", rounded<Ceil>},
      {"operator.eq", SNUGRT_ATEN(binary<Equal>(c, sym::equal))},
      {"operator.ne", SNUGRT_ATEN(binary<NotEqual>(c, unequal))},
      {"operator.lt", SNUGRT_ATEN(binary<Less>(c, sym::less))},
      {"operator.le", SNUGRT_ATEN(binary<LessEqual>(c, sym::less_equal))},
      {"operator.gt", SNUGRT_ATEN(binary<Less, 1>(c, sym::less))},
      {"operator.ge", SNUGRT_ATEN(binary<LessEqual, 1>(c, sym::less_equal))},
      {"operator.sym_not", SNUGRT_ATEN(1 - c[0].expr())},

      {"zeros zeros_like new_zeros empty empty_like new_empty zero", constant<0>},
      {"ones ones_like new_ones", constant<1>},
      {"full", SNUGRT_ATEN(filled(c, c[0].exprs(), c[1]))},
      {"full_like fill", SNUGRT_ATEN(filled(c, c.self().shape(), c[1]))},
      {"new_full", new_full},
      {"scalar_tensor", SNUGRT_ATEN(c[0].as(c.dtype()))},
      {"arange", arange},
  };
}

}  // namespace snugrt::aten
