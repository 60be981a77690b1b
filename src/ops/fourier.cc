#include "ops/fourier.h"

#include <cmath>
#include <numbers>

#include "base/error.h"
#include "ops/arithmetic.h"
#include "ops/elementwise.h"
#include "ops/products.h"
#include "ops/rearrange.h"
#include "ops/values.h"
#include "ops/views.h"

namespace snugrt::ops {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
/// Up to this length a transform is a plain sum, and up to the next one matrix product.
constexpr std::int64_t kMaxSummedLength = 16;
constexpr std::int64_t kMaxMatrixLength = 512;

/// An absent imaginary part is zero.
struct Complex {
  Value real;
  Value imaginary;

  Complex each(const std::function<Value(Value)>& function) const {
    return {function(real), imaginary ? function(imaginary) : Value()};
  }
};

Scalar as_f64(Point& point, const Expr& value) { return real(point, value, DType::F64); }

Complex product(const Complex& a, const Complex& b, const std::function<Value(Value, Value)>& times) {
  if (!a.imaginary) return {times(a.real, b.real), times(a.real, b.imaginary)};
  return {times(a.real, b.real) - times(a.imaginary, b.imaginary),
          times(a.real, b.imaginary) + times(a.imaginary, b.real)};
}

/// exp(-2 pi i * row * column / length)
Complex roots(GraphBuilder& graph, DType dtype, const Shape& shape, const Expr& length) {
  const auto table = [&](Op op) {
    return map(graph, dtype, shape, [&](Point& point) {
      return ir::apply(op, {as_f64(point, point.at()[0] * point.at()[1] % length) * -kTurn / as_f64(point, length)});
    });
  };
  return {table(Op::Cos), table(Op::Sin)};
}

/// Takes quadratic time, but no more memory than the signal.
Complex summed_transform(const Complex& x, const Expr& count) {
  GraphBuilder& graph = x.real.graph();
  const Expr length = x.real.dim(-1);
  const int last = x.real.rank() - 1;
  const Complex powers = roots(graph, DType::F64, {2, length}, length);
  const Complex sums = product(x, powers, [&](Value signal, Value table) {
    return map_reduce(graph, DType::F64, with(signal.shape(), last, count), Op::Add, {length}, [&](Point& point) {
      const Expr& sample = point.inner()[0];
      return convert(point.load(signal, with(point.at(), last, sample)), DType::F64) *
             point.load(table, {1, sample * point.at()[last] % length});
    });
  });
  return sums.each([&](Value plane) { return convert(plane, x.real.dtype()); });
}

/// The first `count` frequencies along the last axis.
Complex transform(const Complex& x, const Expr& count) {
  GraphBuilder& graph = x.real.graph();
  const DType dtype = x.real.dtype();
  const std::int64_t length = x.real.dim(-1).constant().value_or(0);
  if (length <= kMaxSummedLength) return summed_transform(x, count);
  if (length <= kMaxMatrixLength) return product(x, roots(graph, dtype, {length, count}, length), matmul);

  auto rows = static_cast<std::int64_t>(std::sqrt(length));
  while (length % rows != 0) --rows;
  if (rows == 1) return summed_transform(x, count);

  // Cooley and Tukey: transform the columns of the signal folded into a matrix, twist, and transform its rows.
  const Shape batch = part(x.real.shape(), 0, x.real.rank() - 1);
  const Shape matrix{rows, length / rows};
  const auto turned = [](Value plane) { return move_axis(plane, -1, -2); };
  const Complex columns = x.each([&](Value plane) { return turned(reshape(plane, joined({batch, matrix}))); });
  const Complex twisted = product(transform(columns, rows).each(turned), roots(graph, dtype, matrix, length),
                                  [](Value a, Value b) { return a * b; });
  return transform(twisted, matrix[1]).each([&](Value plane) {
    return narrow(reshape(turned(plane), joined({batch, {length}})), -1, 0, count);
  });
}

/// The whole spectrum of a real signal, from its first half.
Complex mirrored(const Complex& half, const Expr& length) {
  const auto extend = [&](Value plane, bool negate) {
    const int last = plane.rank() - 1;
    return map(plane.graph(), plane.dtype(), with(plane.shape(), last, length), [&](Point& point) {
      const Expr& k = point.at()[last];
      const Scalar value = point.load_or(plane, with(point.at(), last, sym::min(k, length - k)), 0);
      return negate ? select(point.holds(Index{length - 2 * k}), value, -value) : value;
    });
  };
  return {extend(half.real, false), half.imaginary ? extend(half.imaginary, true) : Value()};
}

Value resized(Value plane, const Expr& length) {
  const Shape none(plane.rank(), 0);
  return pad(plane, none, with(none, plane.rank() - 1, length - plane.dim(-1)));
}

}  // namespace

Value fourier_transform(Value x, std::int64_t axis, std::optional<Expr> given_length, bool inverse, bool one_sided) {
  expect_min_rank(x, 2, "the signal");
  check(x.dim(-1) == 1 || x.dim(-1) == 2, "the last extent of the signal must be 1 (real) or 2 (complex)");
  const int along = x.axis(axis);
  const auto plane = [&](int which) { return move_axis(convert(pick(x, -1, which), widened(x.dtype())), along, -1); };
  Complex signal{plane(0), x.dim(-1) == 2 ? plane(1) : Value()};

  const bool to_real = inverse && one_sided;
  const Expr length = given_length.value_or(to_real ? 2 * (x.dim(along) - 1) : x.dim(along));
  x.graph().require(sym::less(0, length), "the length of the transform must be positive");
  signal = to_real ? mirrored(signal, length) : signal.each([&](Value part) { return resized(part, length); });

  // The inverse is the conjugate of the transform of the conjugate.
  const auto conjugate = [](Complex z) { return Complex{z.real, z.imaginary ? apply(Op::Neg, z.imaginary) : Value()}; };
  Complex result = transform(inverse ? conjugate(signal) : signal, one_sided && !inverse ? length / 2 + 1 : length);
  if (inverse) {
    const Value divisor = convert(from_expr(x.graph(), length), result.real.dtype());
    result = conjugate(result).each([&](Value part) { return part / divisor; });
  }
  result = result.each([&](Value part) { return convert(move_axis(part, -1, along), x.dtype()); });
  return to_real ? unsqueeze(result.real, {-1}) : stack({result.real, result.imaginary}, -1);
}

Value short_time_fourier_transform(Value x, const Expr& hop, const Expr& frame_length, Value window, bool one_sided) {
  if (x.rank() == 2) x = unsqueeze(x, {2});
  expect_rank(x, 3, "the signal");
  x.graph().require(sym::less(0, hop), "the step between frames must be positive");
  x.graph().require(sym::less_equal(frame_length, x.dim(1)), "the signal is shorter than a frame");
  const Expr count = sym::max((x.dim(1) - frame_length) / hop + 1, 0);
  Value frames = reindex(x, {x.dim(0), count, frame_length, x.dim(2)},
                         [&](const Index& at) { return Index{at[0], at[1] * hop + at[2], at[3]}; });
  if (window) frames = frames * reshape(window, {frame_length, 1});
  return fourier_transform(frames, 2, frame_length, false, one_sided);
}

Value cosine_window(GraphBuilder& graph, DType dtype, const Expr& size, bool periodic, const std::array<double, 3>& a) {
  return map(graph, dtype, {size}, [&](Point& point) {
    const Scalar angle = as_f64(point, point.at()[0]) * kTurn / as_f64(point, periodic ? size : size - 1);
    return a[0] - ir::apply(Op::Cos, {angle}) * a[1] + ir::apply(Op::Cos, {angle * 2}) * a[2];
  });
}

Value mel_filters(DType dtype, const Expr& bands, const Expr& length, Value sample_rate, Value lowest, Value highest) {
  GraphBuilder& graph = lowest.graph();
  const auto scalar = [](Value x) { return convert(reshape(x, {}), DType::F64); };
  const std::array rates{scalar(sample_rate), scalar(lowest), scalar(highest)};
  // Mels are proportional to log(1 + hertz / 700).
  const Value corners = map(graph, DType::F64, {bands + 2}, [&](Point& point) {
    const auto mels = [&](Value hertz) { return ir::apply(Op::Log1p, {point.load(hertz, {}) / 700}); };
    const Scalar step = (mels(rates[2]) - mels(rates[1])) / as_f64(point, bands + 2);
    const Scalar hertz = ir::apply(Op::Expm1, {mels(rates[1]) + step * as_f64(point, point.at()[0])}) * 700;
    return floor(hertz * as_f64(point, length + 1) / point.load(rates[0], {}));
  });
  return map(graph, dtype, {length / 2 + 1, bands}, [&](Point& point) {
    const auto corner = [&](int offset) { return point.load(corners, {point.at()[1] + offset}); };
    const Scalar bin = as_f64(point, point.at()[0]);
    const Scalar far = select(bin < corner(1), corner(0), corner(2));
    return select(equal(bin, corner(1)), 1, select(equal(far, corner(1)), 0, max((bin - far) / (corner(1) - far), 0)));
  });
}

}  // namespace snugrt::ops
