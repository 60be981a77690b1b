#include "ops/reduce.h"

#include "base/error.h"
#include "ops/arithmetic.h"
#include "ops/elementwise.h"
#include "ops/views.h"
#include "sym/shape.h"

namespace snugrt::ops {
namespace {

// The axes of one tensor, split into those that are reduced and those that stay.
class Reduction {
 public:
  Reduction(Value x, const Axes& axes) : x_(x), reduced_(x.rank()) {
    for (const std::int64_t axis : axes) reduced_[x.axis(axis)] = true;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (reduced_[axis]) inner_.push_back(x.dim(axis));
      kept_.push_back(reduced_[axis] ? 1 : x.dim(axis));
    }
  }

  /// Reduces `function` of the index into x. The reduced axes stay, with extent 1.
  Value over(Op op, DType dtype, const std::function<Scalar(Point&, const Index&)>& function) const {
    return map_reduce(x_.graph(), dtype, kept_, op, inner_, [&](Point& point) {
      Index index = point.at();
      auto next = point.inner().begin();
      for (std::size_t axis = 0; axis < index.size(); ++axis) index[axis] = reduced_[axis] ? *next++ : index[axis];
      return function(point, index);
    });
  }

  Value of(Op op, DType dtype) const {
    return over(op, dtype, [&](Point& point, const Index& at) { return point.load(x_, at); });
  }

  Value divide_by_count(Value total, DType dtype) const {
    return map(x_.graph(), dtype, kept_, [&](Point& point) {
      return point.load(total, point.at()) / point.convert(point.index(sym::product(inner_)), total.dtype());
    });
  }

 private:
  Value x_;
  std::vector<bool> reduced_;
  Shape inner_;
  Shape kept_;
};

// exp(x - max), its sum, and the shift.
struct Exponentials {
  Value largest;
  Value total;
};

Exponentials sum_exponentials(Value x, std::int64_t axis) {
  const Reduction rows(x, {axis});
  const Value largest = rows.of(Op::Max, widened(x.dtype()));
  return {largest, rows.over(Op::Add, widened(x.dtype()), [&](Point& point, const Index& at) {
            return exp(point.load(x, at) - point.load(largest, point.at()));
          })};
}

Normalized normalize(Value x, const Axes& axes, double epsilon, Value scale, Value bias, bool centred) {
  const Reduction rows(x, axes);
  const DType wide = widened(x.dtype());
  const Value centre = centred ? rows.divide_by_count(rows.of(Op::Add, wide), wide) : Value();
  const auto deviation = [&](Point& point, const Index& at) {
    return centred ? point.load(x, at) - point.load(centre, at) : point.load(x, at);
  };
  const Value squares = rows.over(Op::Add, wide, [&](Point& point, const Index& at) {
    const Scalar distance = deviation(point, at);
    return distance * distance;
  });
  const Value inverse_std = unary(rows.divide_by_count(squares, wide),
                                  [&](const Scalar& variance) { return ir::apply(Op::Rsqrt, {variance + epsilon}); });
  for (const Value& operand : {scale, bias}) {
    if (operand) broadcast_shapes(x.graph(), x.shape(), operand.shape());
  }
  const Value value = map(x.graph(), x.dtype(), x.shape(), [&](Point& point) {
    Scalar result = deviation(point, point.at()) * point.load(inverse_std, point.at());
    if (scale) result = result * point.convert(point.load_broadcast(scale, point.at()), wide);
    return bias ? result + point.convert(point.load_broadcast(bias, point.at()), wide) : result;
  });
  return {value, centre, inverse_std};
}

}  // namespace

Value reduce(Op op, Value x, const Axes& axes, bool keep_axes) {
  const Reduction rows(x, axes);
  Value result = rows.of(op, x.dtype());
  // The identity of a register would wrap in a narrower integer, where an empty axis lets it through.
  if (is_integer(x.dtype()) && ir::register_type(x.dtype()) != x.dtype() && (op == Op::Min || op == Op::Max)) {
    const std::int64_t count = std::int64_t{1} << bit_width(x.dtype());
    const std::int64_t lowest = is_signed_integer(x.dtype()) ? -count / 2 : 0;
    result = unary(rows.of(op, ir::register_type(x.dtype())),
                   [&](const Scalar& a) { return clamp(a, lowest, lowest + count - 1); });
    result = convert(result, x.dtype());
  }
  return keep_axes ? result : squeeze(result, axes);
}

Value mean(Value x, const Axes& axes, bool keep_axes) {
  const Reduction rows(x, axes);
  const Value result = rows.divide_by_count(rows.of(Op::Add, ir::register_type(x.dtype())), x.dtype());
  return keep_axes ? result : squeeze(result, axes);
}

Value softmax(Value x, std::int64_t axis) {
  const auto [largest, total] = sum_exponentials(x, axis);
  return elementwise(x.dtype(), {x, largest, total}, [](Scalars a) { return exp(a[0] - a[1]) * (1 / a[2]); });
}

Value log_softmax(Value x, std::int64_t axis) {
  const auto [largest, total] = sum_exponentials(x, axis);
  return elementwise(x.dtype(), {x, largest, total}, [](Scalars a) { return a[0] - a[1] - log(a[2]); });
}

Normalized layer_norm(Value x, const Axes& axes, double epsilon, Value scale, Value bias) {
  return normalize(x, axes, epsilon, scale, bias, true);
}

Normalized rms_norm(Value x, const Axes& axes, double epsilon, Value scale) {
  return normalize(x, axes, epsilon, scale, {}, false);
}

Value scan(Op op, Value x, std::int64_t axis) {
  const Value rows = move_axis(x, axis, -1);
  return move_axis(x.graph().add(ir::Scan{op}, {&rows, 1}, rows.type()), -1, axis);
}

Value argsort(Value x, std::int64_t axis, bool descending) {
  const Value rows = move_axis(x, axis, -1);
  return move_axis(x.graph().add(ir::Sort{descending}, {&rows, 1}, {DType::I64, rows.shape()}), -1, axis);
}

}  // namespace snugrt::ops
