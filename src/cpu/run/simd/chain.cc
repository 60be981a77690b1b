#include "cpu/run/simd/chain.h"

#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/run/simd/chain.cc"
#include "cpu/run/simd/dispatch.h"

#include <hwy/foreach_target.h>

#include "cpu/run/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace snugrt::cpu::HWY_NAMESPACE {
namespace {

/// Out of line, or the compiler keeps the coefficients in registers throughout the chain, and spills the tile instead.
template <Vector (*Function)(Vector), int Count>
HWY_NOINLINE void transform(float* lanes) {
#pragma GCC unroll 4
  for (int i = 0; i < Count; ++i) store(Function(load(lanes + i * kWidth)), lanes + i * kWidth);
}

/// See ir::convert.
HWY_INLINE Vector to_whole(Vector x) {
#if HWY_TARGET == HWY_AVX2
  // The instruction gives the least integer for whatever does not fit. Highway mends that at twice the cost.
  const Vector truncated{_mm256_castsi256_ps(_mm256_cvttps_epi32(x.raw))};
  return hn::And(hn::VecFromMask(Floats(), hn::Eq(x, x)),
                 hn::Xor(truncated, hn::VecFromMask(Floats(), hn::Ge(x, all(0x1p31F)))));
#else
  return as_floats(hn::ConvertTo(Integers(), hn::IfThenElseZero(hn::Eq(x, x), x)));
#endif
}

/// Count vectors that stay in registers from the first link to the last, and so share the cost of each dispatch.
template <int Count>
class Tile {
 public:
  HWY_INLINE Tile(ChainInput first, int64_t lane) : lane_(lane) {
    if (first.type == DType::U8) {
      widen<std::uint8_t>(first.lanes);
    } else if (first.type == DType::I8) {
      widen<std::int8_t>(first.lanes);
    } else {
      combine(first.lanes, [](Vector, Vector y) SNUGRT_INLINE_LAMBDA { return y; });
    }
  }

  HWY_INLINE void follow(const Link& link, const Lanes* values) {
#define SNUGRT_UNARY(name, result) \
  case LinkCode::name: return change([](Vector x) SNUGRT_INLINE_LAMBDA { return result; })
#define SNUGRT_BINARY(name, result) \
  case LinkCode::name:              \
    return combine(values[link.operand], [](Vector x, Vector y) SNUGRT_INLINE_LAMBDA { return result; })
    switch (link.code) {
      SNUGRT_BINARY(Add, hn::Add(x, y));
      SNUGRT_BINARY(Sub, hn::Sub(x, y));
      SNUGRT_BINARY(SubFrom, hn::Sub(y, x));
      SNUGRT_BINARY(Mul, hn::Mul(x, y));
      SNUGRT_BINARY(Div, hn::Div(x, y));
      SNUGRT_BINARY(DivInto, hn::Div(y, x));
      SNUGRT_BINARY(Min, minimum(x, y));
      SNUGRT_BINARY(Max, maximum(x, y));
      SNUGRT_BINARY(AtMost, at_most(x, y));
      SNUGRT_BINARY(AtLeast, at_least(x, y));
      SNUGRT_BINARY(AddWhole, as_floats(hn::Add(as_integers(x), as_integers(y))));
      SNUGRT_BINARY(SubWhole, as_floats(hn::Sub(as_integers(x), as_integers(y))));
      SNUGRT_UNARY(Neg, hn::Neg(x));
      SNUGRT_UNARY(Abs, hn::Abs(x));
      SNUGRT_UNARY(Round, hn::Round(x));
      SNUGRT_UNARY(ToWhole, to_whole(x));
      SNUGRT_UNARY(ToReal, hn::ConvertTo(Floats(), as_integers(x)));
      case LinkCode::Quantize: return quantize(link, values);
      case LinkCode::Dequantize: return dequantize(link, values);
      case LinkCode::Exp: return call(transform<math::exp, Count>);
      case LinkCode::Log: return call(transform<math::log, Count>);
      case LinkCode::Erf: return call(transform<math::erf, Count>);
      case LinkCode::Tanh: return call(transform<math::tanh, Count>);
      case LinkCode::Sigmoid: return call(transform<math::sigmoid, Count>);
    }
#undef SNUGRT_BINARY
#undef SNUGRT_UNARY
  }

  template <typename Narrow>
  HWY_INLINE void write_narrow(Narrow* out) const {
#if HWY_TARGET == HWY_AVX2
    // Packing saturates, and keeps to the halves of a vector.
    const auto low = [this](int i) SNUGRT_INLINE_LAMBDA {
      return _mm256_and_si256(as_integers(vectors_[i]).raw, _mm256_set1_epi32(std::numeric_limits<Narrow>::max()));
    };
    const auto pack = [&](int i) SNUGRT_INLINE_LAMBDA { return _mm256_packus_epi32(low(i), low(i + 1)); };
    constexpr int kAtOnce = sizeof(float) / sizeof(Narrow);
    if constexpr (Count >= kAtOnce) {
#pragma GCC unroll 4
      for (int i = 0; i < Count; i += kAtOnce) {
        const __m256i packed = kAtOnce == 2 ? _mm256_permute4x64_epi64(pack(i), 0xd8)
                                            : _mm256_permutevar8x32_epi32(_mm256_packus_epi16(pack(i), pack(i + 2)),
                                                                          _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + i * kWidth), packed);
      }
      return;
    }
#endif
    const hn::Rebind<Narrow, Floats> d;
#pragma GCC unroll 8
    for (int i = 0; i < Count; ++i)
      hn::StoreU(hn::TruncateTo(d, hn::BitCast(hn::RebindToUnsigned<Floats>(), vectors_[i])), d, out + i * kWidth);
  }

  HWY_INLINE void write(float* out) const {
#pragma GCC unroll 8
    for (int i = 0; i < Count; ++i) store(vectors_[i], out + i * kWidth);
  }

 private:
  template <typename Narrow>
  HWY_INLINE void widen(Lanes codes) {
#pragma GCC unroll 8
    for (int i = 0; i < Count; ++i) {
      const Narrow* const from = codes.from<Narrow>(lane_ + i * kWidth / kChunk * kChunk) + i * kWidth % kChunk;
      vectors_[i] = as_floats(hn::PromoteTo(Integers(), hn::LoadU(hn::Rebind<Narrow, Floats>(), from)));
    }
  }

  template <typename Function>
  HWY_INLINE void change(Function function) {
#pragma GCC unroll 8
    for (int i = 0; i < Count; ++i) vectors_[i] = function(vectors_[i]);
  }

  static HWY_INLINE Vector single(ValueId id, const Lanes* values) {
    return all(id == kNone ? 0 : values[id].at<float>(0));
  }

  HWY_INLINE void quantize(const Link& link, const Lanes* values) {
    const Vector scale = single(link.operand, values);
    const Vector zero_point = single(link.zero_point, values);
    const Vector low = single(link.low, values);
    const Vector high = single(link.high, values);
    change([&](Vector x) SNUGRT_INLINE_LAMBDA { return hn::Div(x, scale); });
    change([](Vector x) SNUGRT_INLINE_LAMBDA { return hn::Round(x); });
    if (link.zero_point != kNone) change([&](Vector x) SNUGRT_INLINE_LAMBDA { return hn::Add(x, zero_point); });
#if HWY_TARGET == HWY_AVX2
    // For unsigned codes the limits do all that to_whole adds: Max gives its second operand for a NaN.
    if (hn::GetLane(low) == 0 && hn::GetLane(high) >= 0 && hn::GetLane(high) < 0x1p31F) {
      return change([&](Vector x) SNUGRT_INLINE_LAMBDA {
        return Vector{_mm256_castsi256_ps(_mm256_cvttps_epi32(hn::Min(hn::Max(x, low), high).raw))};
      });
    }
#endif
    change([&](Vector x) SNUGRT_INLINE_LAMBDA { return to_whole(at_most(at_least(x, low), high)); });
  }

  HWY_INLINE void dequantize(const Link& link, const Lanes* values) {
    const Vector scale = single(link.operand, values);
    const Vector zero_point = single(link.zero_point, values);
    change([&](Vector x) SNUGRT_INLINE_LAMBDA {
      return hn::Mul(hn::Sub(hn::ConvertTo(Floats(), as_integers(x)), zero_point), scale);
    });
  }

  HWY_INLINE void call(void (*function)(float*)) {
    alignas(64) float lanes[Count * kWidth];
    write(lanes);
    function(lanes);
#pragma GCC unroll 8
    for (int i = 0; i < Count; ++i) vectors_[i] = load(lanes + i * kWidth);
  }

  template <typename Function>
  HWY_INLINE void combine(Lanes operand, Function function) {
    if (Count * kWidth > kChunk && operand.mask == Lanes::kSplat) {
      Vector chunk[kChunk / kWidth];
      for (int i = 0; i < kChunk / kWidth; ++i) chunk[i] = load(operand.from<float>(i * kWidth));
#pragma GCC unroll 8
      for (int i = 0; i < Count; ++i) vectors_[i] = function(vectors_[i], chunk[i % (kChunk / kWidth)]);
      return;
    }
#pragma GCC unroll 8
    for (int i = 0; i < Count; ++i) {
      const float* const chunk = operand.from<float>(lane_ + i * kWidth / kChunk * kChunk);
      vectors_[i] = function(vectors_[i], load(chunk + i * kWidth % kChunk));
    }
  }

  Vector vectors_[Count] = {};
  int64_t lane_;
};

/// Does as many whole tiles of each row as the columns from `begin` on hold, and returns their end.
template <int Count>
int64_t run_tiles(ChainInput first, std::span<const Link> links, const Lanes* values, Extent extent, int64_t begin,
                  ChainOutput out) {
  constexpr int64_t kStep = Count * kWidth;
  const int64_t end = extent.columns - (extent.columns - begin) % kStep;
  for (int64_t row = 0; row < extent.rows; ++row) {
    for (int64_t column = begin; column < end; column += kStep) {
      std::byte* const to = out.data + (row * out.stride + column) * out.element_bytes;
      for (int64_t i = 0; i < kStep * out.element_bytes && out.next != 0; i += kCacheLine)
        fetch_to_write(displaced(to + i, out.next, out.element_bytes));
      Tile<Count> tile(first, row * extent.columns + column);
      for (const Link& link : links) tile.follow(link, values);
      if (out.element_bytes == 1) {
        tile.write_narrow(reinterpret_cast<std::uint8_t*>(to));
      } else if (out.element_bytes == 2) {
        tile.write_narrow(reinterpret_cast<std::uint16_t*>(to));
      } else {
        tile.write(reinterpret_cast<float*>(to));
      }
    }
  }
  return end;
}

void run_chain(ChainInput first, std::span<const Link> links, const Lanes* values, Extent extent, ChainOutput out) {
  int64_t done = 0;
  if constexpr (kWidth >= 8) done = run_tiles<kChainLanes / kWidth>(first, links, values, extent, 0, out);
  if (done < extent.columns) run_tiles<(kWidth >= 8 ? kChunk / kWidth : 1)>(first, links, values, extent, done, out);
}

}  // namespace
}  // namespace snugrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snugrt::cpu {

void run_chain(ChainInput first, std::span<const Link> links, const Lanes* values, Extent extent, ChainOutput out) {
  SNUGRT_DISPATCH(run_chain)(first, links, values, extent, out);
}

}  // namespace snugrt::cpu
#endif
