#include "base/dtype.h"

#include <array>
#include <bit>
#include <cmath>

#include "base/error.h"

namespace snugrt {
namespace {

enum class Family : std::uint8_t { Bool, Signed, Unsigned, Float, Minifloat };

struct Traits {
  std::string_view name;
  int bits;
  Family family;
};

constexpr std::array<Traits, kDTypeCount> kTraits{{
    {"bool", 1, Family::Bool},
    {"int8", 8, Family::Signed},
    {"uint8", 8, Family::Unsigned},
    {"int16", 16, Family::Signed},
    {"uint16", 16, Family::Unsigned},
    {"int32", 32, Family::Signed},
    {"uint32", 32, Family::Unsigned},
    {"int64", 64, Family::Signed},
    {"uint64", 64, Family::Unsigned},
    {"float16", 16, Family::Float},
    {"bfloat16", 16, Family::Float},
    {"float32", 32, Family::Float},
    {"float64", 64, Family::Float},
    {"float8_e4m3fn", 8, Family::Minifloat},
    {"float8_e4m3fnuz", 8, Family::Minifloat},
    {"float8_e5m2", 8, Family::Minifloat},
    {"float8_e5m2fnuz", 8, Family::Minifloat},
    {"float8_e8m0fnu", 8, Family::Minifloat},
    {"float4_e2m1fn", 4, Family::Minifloat},
    {"int4", 4, Family::Signed},
    {"uint4", 4, Family::Unsigned},
    {"int2", 2, Family::Signed},
    {"uint2", 2, Family::Unsigned},
}};

const Traits& traits(DType dtype) {
  const auto code = static_cast<std::size_t>(dtype);
  check(code < kTraits.size(), "{} is not the code of an element type", code);
  return kTraits[code];
}

}  // namespace

std::size_t size_of(DType dtype) { return static_cast<std::size_t>(traits(dtype).bits + 7) / 8; }
std::string_view name_of(DType dtype) { return traits(dtype).name; }

DType dtype_named(std::string_view name) {
  for (std::size_t code = 0; code < kTraits.size(); ++code) {
    if (kTraits[code].name == name) return static_cast<DType>(code);
  }
  fail("'{}' is not a supported element type", name);
}

bool is_float(DType dtype) { return traits(dtype).family == Family::Float; }
bool is_minifloat(DType dtype) { return traits(dtype).family == Family::Minifloat; }
bool is_integer(DType dtype) { return is_signed_integer(dtype) || traits(dtype).family == Family::Unsigned; }
bool is_signed_integer(DType dtype) { return traits(dtype).family == Family::Signed; }
int bit_width(DType dtype) { return traits(dtype).bits; }

std::uint16_t float_to_f16(float value) { return std::bit_cast<std::uint16_t>(static_cast<_Float16>(value)); }
float f16_to_float(std::uint16_t bits) { return static_cast<float>(std::bit_cast<_Float16>(bits)); }

std::uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if (std::isnan(value)) return static_cast<std::uint16_t>((bits >> 16) | 0x40);
  return static_cast<std::uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

float bf16_to_float(std::uint16_t bits) { return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16); }

}  // namespace snugrt
