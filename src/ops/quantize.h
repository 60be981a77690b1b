#pragma once

#include <cstdint>

#include "ops/map.h"
#include "ops/products.h"

// Linear quantisation: real = (stored - zero point) * scale.
namespace snugrt::ops {

/// The scale, and likewise the zero point, is a single element, a vector along `axis`, or, given a `block_size`, shaped
/// like the tensor but with one entry for each block of that axis.
struct Quantization {
  Value scale;
  Value zero_point;  ///< Absent means zero.
  std::int64_t axis = 1;
  std::int64_t block_size = 0;
};

/// The zero point of a symmetric quantisation to an integer of at most 8 bits.
int middle_of(DType dtype);

Value dequantize(Value x, const Quantization& quantization, DType dtype);
/// Rounds to nearest even. `precision` is the type of the quotient; `saturate` matters only for 8-bit floats.
Value quantize(Value x, const Quantization& quantization, DType dtype, DType precision = DType::F32,
               bool saturate = true);

/// The U8 quantisation that spans the values of x, and zero.
Quantization fitted_quantization(Value x);

/// Exact I32 products of 8-bit tensors less their zero points, which broadcast against them and may be absent.
Value integer_matmul(Value a, Value a_zero_point, Value b, Value b_zero_point);
Value integer_conv(Value x, Value x_zero_point, Value weight, Value weight_zero_point, const ConvOptions& options);
/// The F32 product of two quantised tensors. Their parameters broadcast against them; the I32 bias may be absent.
Value quantized_matmul(Value a, const Quantization& of_a, Value b, const Quantization& of_b, Value bias = {});
/// The same for a real `a`, quantised by fitted_quantization.
Value dynamically_quantized_matmul(Value a, Value b, const Quantization& of_b);

}  // namespace snugrt::ops
