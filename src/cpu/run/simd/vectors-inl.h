// Highway compiles this once for each instruction set, so its guard flips between them.
#if defined(SNUGRT_CPU_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SNUGRT_CPU_VECTORS_INL_H
#undef SNUGRT_CPU_VECTORS_INL_H
#else
#define SNUGRT_CPU_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include "cpu/run/code.h"
#include "cpu/run/simd/lanes.h"

#undef SNUGRT_INLINE_LAMBDA
#define SNUGRT_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace snugrt::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, kChunk>;
using Integers = hn::RebindToSigned<Floats>;
using Vector = hn::Vec<Floats>;
inline constexpr int64_t kWidth = hn::MaxLanes(Floats());
inline constexpr int kVectorsPerPanel = kPanelWidth / kWidth;

/// Tags for the two kinds of 16-bit float in memory.
enum class F16 : std::uint16_t {};
enum class Bf16 : std::uint16_t {};

/// A tag for two I8 that follow each other in a product's depth.
enum class BytePair : std::uint16_t {};

/// Calls visit(T{}) with the type in memory of F32, F16 or BF16.
template <typename Visit>
HWY_INLINE void with_float_type(DType type, Visit visit) {
  if (type == DType::F32) return visit(float{});
  return type == DType::F16 ? visit(F16{}) : visit(Bf16{});
}

HWY_INLINE Vector all(float value) { return hn::Set(Floats(), value); }
HWY_INLINE void store(Vector value, float* to) { hn::StoreU(value, Floats(), to); }

// Integers travel in the bits of floats.
template <typename V>
HWY_INLINE Vector as_floats(V integers) {
  return hn::BitCast(Floats(), integers);
}
HWY_INLINE hn::Vec<Integers> as_integers(Vector bits) { return hn::BitCast(Integers(), bits); }

template <typename D = Floats>
HWY_INLINE hn::Vec<D> load(const float* from, D d = {}) {
  return hn::LoadU(d, from);
}

template <typename D = Floats>
HWY_INLINE hn::Vec<D> load(const Bf16* from, D d = {}) {
  const auto bits = hn::LoadU(hn::Rebind<std::uint16_t, D>(), reinterpret_cast<const std::uint16_t*>(from));
  return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<D>(), bits)));
}

template <typename D = Floats>
HWY_INLINE hn::Vec<D> load(const F16* from, D d = {}) {
#if HWY_TARGET <= HWY_AVX2
  return hn::PromoteTo(d, hn::LoadU(hn::Rebind<hwy::float16_t, D>(), reinterpret_cast<const hwy::float16_t*>(from)));
#else
  // Highway's emulation knows neither infinities nor NaN.
  float lanes[hn::MaxLanes(d)];
  for (std::size_t i = 0; i < hn::Lanes(d); ++i) lanes[i] = f16_to_float(static_cast<std::uint16_t>(from[i]));
  return hn::LoadU(d, lanes);
#endif
}

template <typename T>
HWY_INLINE float load_one(const T* from) {
  return hn::GetLane(load(from, hn::CappedTag<float, 1>()));
}

/// Gives a pair of I16 in each lane.
HWY_INLINE Vector load(const BytePair* from) {
  const auto* bytes = reinterpret_cast<const std::int8_t*>(from);
#if HWY_TARGET <= HWY_AVX2
  const hn::Repartition<std::int16_t, Floats> shorts;
  return as_floats(hn::PromoteTo(shorts, hn::LoadU(hn::Rebind<std::int8_t, decltype(shorts)>(), bytes)));
#else
  std::int16_t shorts[2 * kWidth];
  float lanes[kWidth];
  std::copy_n(bytes, 2 * kWidth, shorts);
  hwy::CopyBytes<sizeof(lanes)>(shorts, lanes);
  return load(lanes);
#endif
}

/// A line that another core has read must be taken from it first, which a plain prefetch leaves to the store.
HWY_INLINE void fetch_to_write(const void* address) {
#if HWY_TARGET <= HWY_AVX2
  asm("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(address, 1);
#endif
}

// Both keep a NaN in x. On x86, min and max return their second operand if either is NaN.
template <typename V>
HWY_INLINE V at_most(V x, V limit) {
  return HWY_TARGET <= HWY_AVX2 ? hn::Min(limit, x) : hn::IfThenElse(hn::Gt(x, limit), limit, x);
}

template <typename V>
HWY_INLINE V at_least(V x, V limit) {
  return HWY_TARGET <= HWY_AVX2 ? hn::Max(limit, x) : hn::IfThenElse(hn::Lt(x, limit), limit, x);
}

/// Unlike those, these keep a NaN in either operand.
HWY_INLINE Vector minimum(Vector a, Vector b) { return hn::IfThenElse(hn::Eq(a, a), at_most(b, a), a); }
HWY_INLINE Vector maximum(Vector a, Vector b) { return hn::IfThenElse(hn::Eq(a, a), at_least(b, a), a); }

HWY_INLINE float sum_of(Vector value) { return hn::GetLane(hn::SumOfLanes(Floats(), value)); }

}  // namespace snugrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
