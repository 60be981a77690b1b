#include "cpu/run/simd/requantize.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/run/simd/requantize.cc"
#include "cpu/run/simd/dispatch.h"

#include <hwy/foreach_target.h>

#include "cpu/run/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace snugrt::cpu::HWY_NAMESPACE {
namespace {

constexpr int kVectors = kChunk / kWidth;

/// Writes the low bytes of each of a chunk's values, rounded to even, plus `offset`. The values fit I16, unless it
/// `Saturates`: then a NaN, and whatever would be negative, becomes zero.
template <bool Saturates>
HWY_INLINE void write_codes(const Vector (&values)[kVectors], int offset, std::byte* out) {
#if HWY_TARGET == HWY_AVX2
  const __m256i shorts = _mm256_packs_epi32(_mm256_cvtps_epi32(values[0].raw), _mm256_cvtps_epi32(values[1].raw));
  __m256i codes = _mm256_adds_epi16(shorts, _mm256_set1_epi16(static_cast<std::int16_t>(offset)));
  if constexpr (!Saturates) codes = _mm256_and_si256(codes, _mm256_set1_epi16(0xff));
  // Packing keeps to the halves of a vector.
  const __m128i bytes = _mm_packus_epi16(_mm256_castsi256_si128(codes), _mm256_extracti128_si256(codes, 1));
  _mm_storeu_si128(reinterpret_cast<__m128i*>(out), _mm_shuffle_epi32(bytes, 0xd8));
#else
  static_assert(!Saturates);
  const hn::Rebind<std::uint8_t, Floats> d;
  for (int v = 0; v < kVectors; ++v) {
    const auto codes = hn::Add(hn::ConvertTo(Integers(), hn::Round(values[v])), hn::Set(Integers(), offset));
    hn::StoreU(hn::TruncateTo(d, hn::BitCast(hn::RebindToUnsigned<Floats>(), codes)), d,
               reinterpret_cast<std::uint8_t*>(out) + v * kWidth);
  }
#endif
}

/// A chunk of an operand.
struct Coefficients {
  HWY_INLINE Coefficients(Lanes lanes, int64_t column, float if_absent) {
    const int64_t first = lanes.mask == Lanes::kSplat ? 0 : column;
    for (int v = 0; v < kVectors; ++v)
      vectors[v] = lanes.data == nullptr ? all(if_absent) : load(lanes.from<float>(first + v * kWidth));
  }

  Vector vectors[kVectors];
};

template <bool Subtracts, bool Saturates>
void requantize_chunks(const float* sums, int64_t stride, Extent extent, const RequantizeOperands& operands,
                       ChainOutput out) {
  // The limits are whole, so they may come before the rounding, and the zero point after both.
  const CodeRange codes = operands.codes;
  const Vector low = all(static_cast<float>(codes.low - codes.zero_point));
  const Vector high = all(static_cast<float>(codes.high - codes.zero_point));
  const Vector for_nan = all(static_cast<float>(-codes.zero_point));
  const Vector scale = all(operands.scale);
  for (int64_t next = 0; next < extent.columns; next += kChunk) {
    // The last chunk overlaps the one before it.
    const int64_t column = std::max<int64_t>(std::min(next, extent.columns - kChunk), 0);
    const Coefficients subtrahend(operands.subtrahend, column, 0);
    const Coefficients factor(operands.factor, column, 1);
    const Coefficients addend(operands.addend, column, 0);
    const float* from = sums + column;
    std::byte* to = out.data + column;
#pragma GCC unroll 2
    for (int64_t row = 0; row < extent.rows; ++row, from += stride, to = displaced(to, out.stride, 1)) {
      Vector limited[kVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        const Vector sum = load(from + v * kWidth);
        Vector product = hn::Mul(Subtracts ? hn::Sub(sum, subtrahend.vectors[v]) : sum, factor.vectors[v]);
#if HWY_TARGET <= HWY_AVX2
        // It rounds by itself, as in a chain, so the compiler must not fuse it with the addition.
        asm("" : "+v"(product.raw));
#endif
        const Vector x = hn::Div(hn::Add(product, addend.vectors[v]), scale);
        limited[v] = at_most(x, high);
        if constexpr (!Saturates) limited[v] = hn::IfThenElse(hn::Eq(x, x), at_least(limited[v], low), for_nan);
      }
      fetch_to_write(displaced(to, out.next, 1));
      write_codes<Saturates>(limited, codes.zero_point + codes.shift, to);
    }
  }
}

void requantize(const float* sums, int64_t stride, Extent extent, const RequantizeOperands& operands, ChainOutput out) {
  const bool subtracts = operands.subtrahend.data != nullptr;
  auto loop = subtracts ? requantize_chunks<true, false> : requantize_chunks<false, false>;
#if HWY_TARGET == HWY_AVX2
  if (operands.codes.low == 0 && operands.codes.shift == 0)
    loop = subtracts ? requantize_chunks<true, true> : requantize_chunks<false, true>;
#endif
  loop(sums, stride, extent, operands, out);
}

}  // namespace
}  // namespace snugrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snugrt::cpu {

void requantize(const float* sums, int64_t stride, Extent extent, const RequantizeOperands& operands, ChainOutput out) {
  SNUGRT_DISPATCH(requantize)(sums, stride, extent, operands, out);
}

}  // namespace snugrt::cpu
#endif
