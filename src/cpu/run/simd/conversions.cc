#include <bit>
#include <cstring>
#include <limits>

#include "cpu/run/simd/lanes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/run/simd/conversions.cc"
#include "cpu/run/simd/dispatch.h"

#include <hwy/foreach_target.h>

#include "cpu/run/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace snugrt::cpu::HWY_NAMESPACE {
namespace {

using std::int32_t, std::uint16_t, std::uint32_t, std::uint8_t;

/// One plain loop, so that the compiler can fill whole vectors of the narrower type. No conversion's operand repeats.
template <typename From, typename To, To (*Function)(From)>
void each(Lanes a, Lanes /*b*/, Lanes /*c*/, std::byte* out, int64_t count) {
  const From* HWY_RESTRICT from = a.from<From>(0);
  To* HWY_RESTRICT to = reinterpret_cast<To*>(out);
  for (int64_t i = 0, end = (count + kChunk - 1) & -kChunk; i < end; ++i) to[i] = Function(from[i]);
}

template <typename From, typename To>
HWY_INLINE To wrap(From value) {
  return static_cast<To>(value);
}

/// See ir::convert. The only one-byte register type is Bool.
template <typename From, typename To>
HWY_INLINE To convert(From value) {
  if constexpr (sizeof(To) == 1) {
    return value != 0 ? 1 : 0;
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    constexpr auto kBeyond = static_cast<From>((Limits::max() >> 1) + 1) * 2;
    const From floored = value > static_cast<From>(Limits::min()) ? value : static_cast<From>(Limits::min());
    const auto inside = static_cast<To>(value < kBeyond ? floored : From{0});
    return value >= kBeyond ? Limits::max() : inside;
  } else {
    return static_cast<To>(value);
  }
}

template <int Bits, bool Signed>
HWY_INLINE int32_t from_low_bits(uint8_t value) {
  constexpr int32_t kSign = Signed ? 1 << (Bits - 1) : 0;
  return ((value & ((1 << Bits) - 1)) ^ kSign) - kSign;
}

template <int Bits>
HWY_INLINE uint8_t to_low_bits(int32_t value) {
  return static_cast<uint8_t>(value & ((1 << Bits) - 1));
}

HWY_INLINE uint16_t to_bf16(float value) {
  uint32_t bits = 0;
  std::memcpy(&bits, &value, sizeof(bits));
  const uint32_t rounded = bits + 0x7fff + ((bits >> 16) & 1);
  return static_cast<uint16_t>(((bits & 0x7fffffff) > 0x7f800000 ? bits | 0x400000 : rounded) >> 16);
}

template <typename Half>
void from_half(Lanes a, Lanes /*b*/, Lanes /*c*/, std::byte* out, int64_t count) {
  for (int64_t i = 0, end = round_up(count, kChunk); i < end; i += kWidth) {
    store(load(a.from<Half>(i)), reinterpret_cast<float*>(out) + i);
  }
}

void to_f16(Lanes a, Lanes /*b*/, Lanes /*c*/, std::byte* out, int64_t count) {
  const int64_t end = round_up(count, kChunk);
#if HWY_TARGET <= HWY_AVX2
  const hn::Rebind<hwy::float16_t, Floats> halves;
  for (int64_t i = 0; i < end; i += kWidth) {
    hn::StoreU(hn::DemoteTo(halves, load(a.from<float>(i))), halves, reinterpret_cast<hwy::float16_t*>(out) + i);
  }
#else
  // Highway's emulation does not round to nearest.
  for (int64_t i = 0; i < end; ++i) reinterpret_cast<uint16_t*>(out)[i] = float_to_f16(a.at<float>(i));
#endif
}

/// The compiler's own loop takes several shuffles for what is one load.
template <typename Narrow>
void to_i32(Lanes a, Lanes /*b*/, Lanes /*c*/, std::byte* out, int64_t count) {
  for (int64_t i = 0, end = round_up(count, kChunk); i < end; i += kWidth) {
    const auto narrow = hn::LoadU(hn::Rebind<Narrow, Floats>(), a.from<Narrow>(0) + i);
    hn::StoreU(hn::PromoteTo(Integers(), narrow), Integers(), reinterpret_cast<int32_t*>(out) + i);
  }
}

template <typename From, typename To>
constexpr LaneFunction kWrap = each<From, To, wrap<From, To>>;
template <int Bits, bool Signed>
constexpr LaneFunction kFromLowBits = each<uint8_t, int32_t, from_low_bits<Bits, Signed>>;

/// Null for a register type.
LaneFunction widening(DType stored) {
  switch (stored) {
    case DType::F16: return from_half<F16>;
    case DType::BF16: return from_half<Bf16>;
    case DType::I8: return to_i32<std::int8_t>;
    case DType::I16: return to_i32<std::int16_t>;
    case DType::U16: return to_i32<uint16_t>;
    case DType::U32: return kWrap<uint32_t, int64_t>;
    case DType::I4: return kFromLowBits<4, true>;
    case DType::U4:
    case DType::F4E2M1: return kFromLowBits<4, false>;
    case DType::I2: return kFromLowBits<2, true>;
    case DType::U2: return kFromLowBits<2, false>;
    default: return bit_width(stored) == 8 ? to_i32<uint8_t> : nullptr;
  }
}

/// Null for a register type.
LaneFunction narrowing(DType stored) {
  if (stored == DType::F16) return to_f16;
  if (stored == DType::BF16) return each<float, uint16_t, to_bf16>;
  if (stored == DType::U32) return kWrap<int64_t, uint32_t>;
  switch (bit_width(stored)) {
    case 2: return each<int32_t, uint8_t, to_low_bits<2>>;
    case 4: return each<int32_t, uint8_t, to_low_bits<4>>;
    case 8: return kWrap<int32_t, uint8_t>;
    case 16: return kWrap<int32_t, uint16_t>;
    default: return nullptr;
  }
}

LaneFunction find_conversion(DType from, DType to) {
  if (const LaneFunction function = widening(from)) return function;
  if (const LaneFunction function = narrowing(to)) {
    check(from == ir::register_type(to), "{} is not stored as {}", name_of(from), name_of(to));
    return function;
  }
  return with_register_type(from, [to]<typename From>(From) {
    return with_register_type(to, []<typename To>(To) -> LaneFunction { return each<From, To, convert<From, To>>; });
  });
}

}  // namespace
}  // namespace snugrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snugrt::cpu {

LaneFunction lane_conversion(DType from, DType to) { return SNUGRT_DISPATCH(find_conversion)(from, to); }

}  // namespace snugrt::cpu
#endif
