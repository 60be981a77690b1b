#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <string>

#include "snugrt/error.h"
#include "snugrt/tensor.h"

namespace snugrt::apps {

struct BFloat16 {
  std::uint16_t bits;

  explicit BFloat16(float value) {
    const auto word = std::bit_cast<std::uint32_t>(value);
    bits = (word + 0x7fff + (word >> 16 & 1)) >> 16;
  }
  explicit operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
};

/// Calls `visit` with the tensor's elements, as a span of their own type. They must be aligned.
template <typename Visit>
void with_elements(const Tensor& tensor, const Visit& visit) {
  const auto as = [&]<typename T>() { visit(std::span(tensor.as<T>(), tensor.elements())); };
  switch (tensor.dtype()) {
    case DType::Bool: return as.template operator()<bool>();
    case DType::I8: return as.template operator()<std::int8_t>();
    case DType::U8: return as.template operator()<std::uint8_t>();
    case DType::I16: return as.template operator()<std::int16_t>();
    case DType::U16: return as.template operator()<std::uint16_t>();
    case DType::I32: return as.template operator()<std::int32_t>();
    case DType::U32: return as.template operator()<std::uint32_t>();
    case DType::I64: return as.template operator()<std::int64_t>();
    case DType::U64: return as.template operator()<std::uint64_t>();
    case DType::F16: return as.template operator()<_Float16>();
    case DType::BF16: return as.template operator()<BFloat16>();
    case DType::F32: return as.template operator()<float>();
    case DType::F64: return as.template operator()<double>();
    default: throw Error(std::string(name_of(tensor.dtype())) + " values cannot be read or written one by one");
  }
}

/// The 16-bit floats become float; other types stay.
template <typename T>
auto widen(T value) {
  if constexpr (sizeof(T) == 2 && !std::is_integral_v<T>) {
    return static_cast<float>(value);
  } else {
    return value;
  }
}

}  // namespace snugrt::apps
