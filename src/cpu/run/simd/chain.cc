#include "cpu/run/simd/chain.h"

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
  HWY_INLINE Tile(Lanes first, int64_t lane) : lane_(lane) {
    combine(first, [](Vector, Vector y) SNUGRT_INLINE_LAMBDA { return y; });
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

  HWY_INLINE void write(float* out) const {
#pragma GCC unroll 8
    for (int i = 0; i < Count; ++i) store(vectors_[i], out + i * kWidth);
  }

 private:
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
    change([&](Vector x) SNUGRT_INLINE_LAMBDA {
      return to_whole(at_most(at_least(hn::Add(hn::Round(hn::Div(x, scale)), zero_point), low), high));
    });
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
int64_t run_tiles(Lanes first, std::span<const Link> links, const Lanes* values, Extent extent, int64_t begin,
                  ChainOutput out) {
  constexpr int64_t kStep = Count * kWidth;
  const int64_t end = extent.columns - (extent.columns - begin) % kStep;
  for (int64_t row = 0; row < extent.rows; ++row) {
    for (int64_t column = begin; column < end; column += kStep) {
      float* const to = out.data + row * out.stride + column;
      for (int64_t i = 0; i < kStep && out.next != 0; i += kChunk) fetch_to_write(to + out.next + i);
      Tile<Count> tile(first, row * extent.columns + column);
      for (const Link& link : links) tile.follow(link, values);
      tile.write(to);
    }
  }
  return end;
}

void run_chain(Lanes first, std::span<const Link> links, const Lanes* values, Extent extent, ChainOutput out) {
  int64_t done = 0;
  if constexpr (kWidth >= 8) done = run_tiles<kChainLanes / kWidth>(first, links, values, extent, 0, out);
  if (done < extent.columns) run_tiles<(kWidth >= 8 ? kChunk / kWidth : 1)>(first, links, values, extent, done, out);
}

}  // namespace
}  // namespace snugrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snugrt::cpu {

void run_chain(Lanes first, std::span<const Link> links, const Lanes* values, Extent extent, ChainOutput out) {
  SNUGRT_DISPATCH(run_chain)(first, links, values, extent, out);
}

}  // namespace snugrt::cpu
#endif
