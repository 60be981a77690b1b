#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "snugrt/error.h"

namespace snugrt {

/// The type of a tensor's elements. Types narrower than a byte take one byte an element, in its low bits, as in
/// NumPy's ml_dtypes. Engine files store these numbers, so new types go at the end.
enum class DType : std::uint8_t {
  Bool,
  I8,
  U8,
  I16,
  U16,
  I32,
  U32,
  I64,
  U64,
  F16,
  BF16,
  F32,
  F64,
  F8E4M3FN,
  F8E4M3FNUZ,
  F8E5M2,
  F8E5M2FNUZ,
  F8E8M0,
  F4E2M1,
  I4,
  U4,
  I2,
  U2,
};

inline constexpr int kDTypeCount = static_cast<int>(DType::U2) + 1;

/// Bytes an element.
SNUGRT_API std::size_t size_of(DType dtype);

/// The name that NumPy and ml_dtypes use, such as "float32".
SNUGRT_API std::string_view name_of(DType dtype);

/// The inverse of name_of. Throws Error for an unknown name.
SNUGRT_API DType dtype_named(std::string_view name);

}  // namespace snugrt
