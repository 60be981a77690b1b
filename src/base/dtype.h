#pragma once

#include <cstdint>
#include <string_view>

#include "snugrt/dtype.h"

namespace snugrt {

/// F16, BF16, F32 and F64: the floats that kernels compute with.
bool is_float(DType dtype);
inline bool is_half(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }
/// The 8-bit and 4-bit floats. Kernels see only their bits; ops::cast decodes and encodes them.
bool is_minifloat(DType dtype);
/// Signed and unsigned integers of any width, without Bool.
bool is_integer(DType dtype);
bool is_signed_integer(DType dtype);
/// Significant bits: 4 for I4, 1 for Bool.
int bit_width(DType dtype);

/// Round to nearest, ties to even.
std::uint16_t float_to_f16(float value);
std::uint16_t float_to_bf16(float value);
float f16_to_float(std::uint16_t bits);
float bf16_to_float(std::uint16_t bits);

}  // namespace snugrt
