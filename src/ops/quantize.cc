#include "ops/quantize.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"
#include "ops/arithmetic.h"
#include "ops/cast.h"
#include "ops/elementwise.h"
#include "ops/rearrange.h"
#include "ops/reduce.h"
#include "ops/values.h"
#include "ops/views.h"
#include "sym/shape.h"

namespace snugrt::ops {
namespace {

/// A scale or zero point, as `dtype` and shaped to broadcast against x.
Value spread(Value parameter, Value x, const Quantization& quantization, DType dtype) {
  if (!parameter) return full(x.graph(), dtype, {}, 0);
  parameter = cast(parameter, dtype);
  const std::int64_t block = quantization.block_size;
  if (block <= 0 || parameter.size() == 1) return along_axis(parameter, x, quantization.axis);
  const int axis = x.axis(quantization.axis);
  require_shape(parameter, with(x.shape(), axis, sym::ceil_div(x.dim(axis), block)), "the blocks' parameters");
  return reindex(parameter, x.shape(), [&](const Index& at) { return with(at, axis, at[axis] / block); });
}

bool is_symmetric(Value x, Value zero_point) {
  const auto known = zero_point ? constant_integers(zero_point) : std::vector<std::int64_t>{0};
  return known && std::all_of(known->begin(), known->end(), [&](std::int64_t z) { return z == middle_of(x.dtype()); });
}

/// Quantisers write a zero point for each channel even if all are the middle. As one number, kernels can see that.
Value simplified(Value zero_point, Value x) {
  const bool is_byte = zero_point && is_integer(x.dtype()) && bit_width(x.dtype()) == 8;
  return is_byte && is_symmetric(x, zero_point) ? scalar_like(x, middle_of(x.dtype())) : zero_point;
}

/// The largest magnitude of an element less its zero point.
std::int64_t largest_difference(Value x, Value zero_point) {
  check(is_integer(x.dtype()) && bit_width(x.dtype()) <= 8, "expected 8-bit integers, but found {}",
        name_of(x.dtype()));
  return is_symmetric(x, zero_point) ? 128 : 255;
}

Value centred(Value x, Value zero_point, DType dtype) {
  return zero_point ? convert(x, dtype) - convert(simplified(zero_point, x), dtype) : convert(x, dtype);
}

/// The sum over [0, depth) of `partial`, a product over a range of it, whose terms reach at most `largest_term`.
///
/// Float32 holds every integer up to 2^24, and its products have fast kernels. So the depth is cut into ranges whose
/// sums cannot pass that, and only the ranges are added as integers.
Value exact_sum(const Expr& depth, std::int64_t largest_term, bool divisible,
                const std::function<Value(DType, const Expr& start, const Expr& count)>& partial) {
  constexpr std::int64_t kMaxRanges = 64;
  const std::int64_t longest = (std::int64_t{1} << 24) / std::max<std::int64_t>(largest_term, 1);
  const std::int64_t total = depth.constant().value_or(0);
  if (total == 0 || total > longest * (divisible ? kMaxRanges : 1)) return partial(DType::I32, 0, depth);

  const std::int64_t ranges = ceil_div(total, longest);
  const std::int64_t length = std::min(longest, round_up(ceil_div(total, ranges), 16));
  Value sum;
  for (std::int64_t start = 0; start < total; start += length) {
    sum = plus_optional(convert(partial(DType::F32, start, std::min(length, total - start)), DType::I32), sum);
  }
  return sum;
}

}  // namespace

int middle_of(DType dtype) { return is_signed_integer(dtype) ? 0 : 1 << (bit_width(dtype) - 1); }

Value dequantize(Value x, const Quantization& quantization, DType dtype) {
  // Exact for what is stored, so that only the product rounds.
  const DType stored = is_minifloat(x.dtype()) || bit_width(x.dtype()) < 24 ? DType::F32 : DType::I64;
  Value difference = cast(x, stored);
  if (const Value zero_point = quantization.zero_point) {
    difference = difference -
                 spread(quantization.block_size > 0 ? zero_point : simplified(zero_point, x), x, quantization, stored);
  }
  return elementwise(dtype, {difference, spread(quantization.scale, x, quantization, DType::F32)},
                     [](Scalars s) { return convert(s[0], DType::F32) * s[1]; });
}

Value quantize(Value x, const Quantization& quantization, DType dtype, DType precision, bool saturate) {
  const Value quotient = convert(x, precision) / spread(quantization.scale, x, quantization, precision);
  const Value steps = convert(quotient, DType::F32);
  const Value zero = quantization.zero_point ? spread(quantization.zero_point, x, quantization, DType::F32) : Value();
  if (is_minifloat(dtype))
    return cast(plus_optional(steps, dtype == DType::F4E2M1 ? zero : Value()), dtype, {saturate});
  check(is_integer(dtype), "cannot quantise to {}", name_of(dtype));
  return saturate_to(plus_optional(apply(Op::Round, steps), zero), dtype);
}

Quantization fitted_quantization(Value x) {
  const Value real = convert(x, DType::F32);
  const Value zero = scalar_like(real, 0);
  const Value low = apply(Op::Min, reduce(Op::Min, real, axis_range(0, x.rank()), false), zero);
  const Value high = apply(Op::Max, reduce(Op::Max, real, axis_range(0, x.rank()), false), zero);
  const Value scale = unary(high - low, [](const Scalar& span) { return select(equal(span, 0), 1, span / 255); });
  return {scale, saturate_to(apply(Op::Round, (zero - low) / scale), DType::U8)};
}

Value integer_matmul(Value a, Value a_zero_point, Value b, Value b_zero_point) {
  if (largest_difference(b, b_zero_point) > 128) {
    // Centred on its middle, b still fits a byte. What that leaves of its zero point multiplies the sums of a's rows.
    const Value middle = scalar_like(b, middle_of(b.dtype()));
    const Value rest = b_zero_point ? centred(b_zero_point, middle, DType::I32)
                                    : full(b.graph(), DType::I32, {}, -middle_of(b.dtype()));
    const Value row_sums = reduce(Op::Add, centred(a, a_zero_point, DType::I32), {-1}, b.rank() > 1);
    return integer_matmul(a, a_zero_point, b, middle) - row_sums * rest;
  }
  const std::int64_t largest = largest_difference(a, a_zero_point) * largest_difference(b, b_zero_point);
  const int b_axis = b.rank() == 1 ? -1 : -2;
  const Expr depth = require_equal(a.graph(), a.dim(-1), b.dim(b_axis), "the inner extents of the product");
  return exact_sum(depth, largest, true, [&](DType dtype, const Expr& start, const Expr& count) {
    return matmul(narrow(centred(a, a_zero_point, dtype), -1, start, count),
                  narrow(centred(b, b_zero_point, dtype), b_axis, start, count));
  });
}

Value quantized_matmul(Value a, const Quantization& of_a, Value b, const Quantization& of_b, Value bias) {
  const Value sums = plus_optional(integer_matmul(a, of_a.zero_point, b, of_b.zero_point), bias);
  return convert(sums, DType::F32) * (convert(of_a.scale, DType::F32) * convert(of_b.scale, DType::F32));
}

Value dynamically_quantized_matmul(Value a, Value b, const Quantization& of_b) {
  const Quantization fitted = fitted_quantization(a);
  return quantized_matmul(quantize(a, fitted, DType::U8), fitted, b, of_b);
}

Value integer_conv(Value x, Value x_zero_point, Value weight, Value weight_zero_point, const ConvOptions& options) {
  const std::int64_t taps = sym::product(part(weight.shape(), 2)).constant().value_or(sym::kMaxSize);
  const std::int64_t largest = largest_difference(x, x_zero_point) * largest_difference(weight, weight_zero_point);
  require_equal(x.graph(), x.dim(1), weight.dim(1) * options.groups, "the channels of the input and the weight");
  return exact_sum(weight.dim(1), largest * taps, options.groups == 1,
                   [&](DType dtype, const Expr& start, const Expr& count) {
                     return conv(narrow(centred(x, x_zero_point, dtype), 1, start, count * options.groups),
                                 narrow(centred(weight, weight_zero_point, dtype), 1, start, count), {}, options);
                   });
}

}  // namespace snugrt::ops
