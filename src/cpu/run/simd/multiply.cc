#include "cpu/run/simd/products.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/run/simd/multiply.cc"
#include "cpu/run/simd/dispatch.h"

#include <hwy/foreach_target.h>

#include "cpu/run/simd/finish-inl.h"

HWY_BEFORE_NAMESPACE();
namespace snugrt::cpu::HWY_NAMESPACE {
namespace {

/// The fewest columns that a microkernel makes.
constexpr int64_t kColumnStep = kWidth >= 8 ? kWidth : kPanelWidth;

/// A tag for two I16 that follow each other in depth.
enum class ShortPair : std::uint32_t {};
/// A ShortPair, for processors that multiply and add pairs in one instruction.
enum class FusedPair : std::uint32_t {};
/// Four I8, which multiply four U8.
enum class ByteQuad : std::uint32_t {};

template <typename T>
constexpr bool kIsWhole = std::is_same_v<T, BytePair> || std::is_same_v<T, ShortPair> || std::is_same_v<T, FusedPair> ||
                          std::is_same_v<T, ByteQuad>;

using HWY_NAMESPACE::load;

HWY_INLINE Vector load(const ByteQuad* from) { return load(reinterpret_cast<const float*>(from)); }
HWY_INLINE Vector load(const ShortPair* from) { return load(reinterpret_cast<const float*>(from)); }
HWY_INLINE Vector load(const FusedPair* from) { return load(reinterpret_cast<const float*>(from)); }

template <typename T>
HWY_INLINE Vector add_whole_products(Vector a, Vector b, Vector total) {
  const Integers d;
#if HWY_TARGET == HWY_AVX2
  if constexpr (std::is_same_v<T, ByteQuad>) {
    // Spelled out to keep the ones in memory: all the registers are taken.
    static constexpr __v16hi kOnes{1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    __m256 products;
    asm("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
        : "+x"(total.raw), "=&x"(products)
        : "x"(a.raw), "x"(b.raw), "m"(kOnes));
    return total;
  }
#endif
#if HWY_TARGET <= HWY_AVX2
  if constexpr (std::is_same_v<T, FusedPair>) {
    // Spelled out, since a target of its own would compile every kernel once more for this one instruction.
    if constexpr (kWidth == 8) asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(total.raw) : "x"(a.raw), "x"(b.raw));
    if constexpr (kWidth == 16) asm("vpdpwssd %2, %1, %0" : "+v"(total.raw) : "v"(a.raw), "v"(b.raw));
    return total;
  }
  const hn::Repartition<std::int16_t, Floats> shorts;
  auto unused = hn::Zero(d);
  auto sum =
      hn::ReorderWidenMulAccumulate(d, hn::BitCast(shorts, a), hn::BitCast(shorts, b), hn::BitCast(d, total), unused);
  // Integer additions may be reordered, and the compiler would then keep more products than there are registers.
  asm("" : "+v"(sum.raw));
#else
  const auto low = [d](Vector x) { return hn::ShiftRight<16>(hn::ShiftLeft<16>(hn::BitCast(d, x))); };
  const auto high = [d](Vector x) { return hn::ShiftRight<16>(hn::BitCast(d, x)); };
  const auto sum = hn::Add(hn::BitCast(d, total), hn::Add(hn::Mul(low(a), low(b)), hn::Mul(high(a), high(b))));
#endif
  return hn::BitCast(Floats(), sum);
}

template <typename Visit>
HWY_INLINE void with_panel_type(DType type, Visit visit) {
  if (type == DType::I8) return visit(BytePair{});
#if HWY_TARGET <= HWY_AVX2
  if (type == DType::I16 && has_vnni()) return visit(FusedPair{});
#endif
#if HWY_TARGET == HWY_AVX2
  if (type == DType::U8) return visit(ByteQuad{});
#endif
  return type == DType::I16 ? visit(ShortPair{}) : with_float_type(type, visit);
}

/// As many as leave registers for the operands.
constexpr int panels_at_once(int rows) {
  if (kWidth == kPanelWidth) return 4;
  if (kWidth < 8 || rows > 3) return 1;
  return rows == 1 ? 4 : 2;
}

/// The microkernel: Height x Vectors sums stay in registers through the whole depth.
template <typename T, int Height, int Vectors>
HWY_NOINLINE void multiply_panels(const Strip& a, const Panels& b, int64_t depth, int64_t first, const Sums& sums,
                                  const Prefetch& prefetch) {
  constexpr int kPanels = ceil_div(Vectors, kVectorsPerPanel);
  const int64_t a_stride = a.stride;
  const int64_t panel_stride = b.panel_stride;
  const int64_t depth_stride = b.depth_stride;
  // Two bases reach all six rows through scaled indices, which spares registers and additions.
  const float* upper = a.data;
  const float* lower = a.data + 3 * a_stride;
  const T* right = reinterpret_cast<const T*>(b.data) + first * panel_stride;

  // What the end of this call reads and writes arrives while it multiplies.
  const auto fetch = [first](const float* data, int64_t stride, bool writes) SNUGRT_INLINE_LAMBDA {
    for (int row = 0; row < Height; ++row) {
      for (int panel = 0; panel < kPanels; ++panel) {
        const float* const line = data + row * stride + (first + panel) * kPanelWidth;
        writes ? fetch_to_write(line) : __builtin_prefetch(line);
      }
    }
  };
  if (sums.accumulate || sums.finish == nullptr) fetch(sums.data, sums.stride, true);
  if (const Finish* finish = sums.finish) {
    fetch(finish->out.data, finish->out.stride, true);
    if (finish->addends[1].data != nullptr) fetch(finish->addends[1].data, finish->addends[1].stride, false);
  }

  Vector totals[Height][Vectors];
  for_each_vector(totals, [](Vector& total, int, int) SNUGRT_INLINE_LAMBDA { total = all(0); });

  const std::byte* ahead = prefetch.data == nullptr ? b.data : prefetch.data + first * prefetch.panel_bytes;
  const int64_t ahead_step = prefetch.step;
  const int64_t ahead_panel = prefetch.panel_bytes;
  // Each call of a strip fetches a row of the next strip.
  const int64_t next_row = prefetch.next_strip ? (kStripRows + first / kPanels % kStripRows) * a_stride : 0;
  const int64_t run = a.run == 0 ? depth : a.run;
  for (; depth > 0; depth -= run, upper += a.gap, lower += a.gap) {
#pragma GCC unroll 2
    for (const float* const end = upper + run; upper != end;
         ++upper, ++lower, right += depth_stride, ahead += ahead_step) {
      // Hides the pointers' history, or the compiler keeps one for each row and runs out of registers.
      asm("" : "+r"(upper), "+r"(lower));
      for (int panel = 0; panel < kPanels; ++panel) __builtin_prefetch(ahead + panel * ahead_panel, 0, 2);
      if constexpr (Height == kStripRows) __builtin_prefetch(upper + next_row, 0, 2);
      const auto left = [&](int row)
                            SNUGRT_INLINE_LAMBDA { return all((row < 3 ? upper : lower)[row % 3 * a_stride]); };
      const auto column = [&](int v) SNUGRT_INLINE_LAMBDA {
        return load(right + v / kVectorsPerPanel * panel_stride + v % kVectorsPerPanel * kWidth);
      };
      const auto add = [&](int row, int v, Vector x, Vector y) SNUGRT_INLINE_LAMBDA {
        Vector& total = totals[row][v];
        total = kIsWhole<T> ? add_whole_products<T>(x, y, total) : hn::MulAdd(x, y, total);
      };
      // There are registers only for the shorter side.
      constexpr bool kHoldsRows = Height < Vectors;
      constexpr int kHeld = std::min(Height, Vectors);
      constexpr int kPassing = std::max(Height, Vectors);
      Vector held[kHeld];
#pragma GCC unroll 16
      for (int i = 0; i < kHeld; ++i) held[i] = kHoldsRows ? left(i) : column(i);
#pragma GCC unroll 16
      for (int j = 0; j < kPassing; ++j) {
        const Vector passing = kHoldsRows ? column(j) : left(j);
#pragma GCC unroll 16
        for (int i = 0; i < kHeld; ++i) kHoldsRows ? add(i, j, held[i], passing) : add(j, i, passing, held[i]);
      }
    }
  }

  float* const out = sums.data + first * kPanelWidth;
  const int64_t stride = sums.stride;
  const bool whole = kIsWhole<T> && sums.whole;
  if (kIsWhole<T> && !whole) {
    for_each_vector(totals, [](Vector& total, int, int)
                                SNUGRT_INLINE_LAMBDA { total = hn::ConvertTo(Floats(), as_integers(total)); });
  }
  if (sums.accumulate && whole) {
    for_each_vector(totals, [&](Vector& total, int row, int column) SNUGRT_INLINE_LAMBDA {
      total = as_floats(hn::Add(as_integers(total), as_integers(load(out + row * stride + column))));
    });
  } else if (sums.accumulate) {
    for_each_vector(totals, [&](Vector& total, int row, int column)
                                SNUGRT_INLINE_LAMBDA { total = hn::Add(total, load(out + row * stride + column)); });
  }
  if (sums.finish != nullptr) return finish_vectors(totals, *sums.finish, 0, first * kPanelWidth);
  for_each_vector(totals, [&](Vector& total, int row, int column)
                              SNUGRT_INLINE_LAMBDA { store(total, out + row * stride + column); });
}

template <typename T, int Height>
void multiply_rows(const Strip& a, const Panels& b, int64_t depth, Interval columns, const Sums& sums,
                   const Prefetch& prefetch) {
  if constexpr (Height > 1) {
    if (a.rows < Height) return multiply_rows<T, Height - 1>(a, b, depth, columns, sums, prefetch);
  }
  // The columns start a panel, and end one or are rounded up to kColumnStep.
  int64_t panel = columns.begin / kPanelWidth;
  const auto take = [&]<int Vectors>() SNUGRT_INLINE_LAMBDA {
    constexpr int64_t kColumns = Vectors * kWidth;
    for (; panel * kPanelWidth + kColumns <= round_up(columns.end, kColumnStep);
         panel += ceil_div(kColumns, kPanelWidth)) {
      multiply_panels<T, Height, Vectors>(a, b, depth, panel, sums, prefetch);
    }
  };
  constexpr int kPanels = panels_at_once(Height);
  take.template operator()<kPanels * kVectorsPerPanel>();
  if constexpr (kPanels > 2 && Height == kStripRows) take.template operator()<2 * kVectorsPerPanel>();
  if constexpr (kPanels > 1) take.template operator()<kVectorsPerPanel>();
  if constexpr (kColumnStep < kPanelWidth) take.template operator()<1>();
}

/// Without wide vectors, one row already fills the registers.
constexpr int kMaxRows = kWidth >= 8 ? kStripRows : 1;

void multiply_strip(const Strip& a, const Panels& b, int64_t depth, int64_t columns, const Sums& sums,
                    const Prefetch& prefetch) {
  if (a.rows > kMaxRows) {
    for (int64_t row = 0; row < a.rows; ++row) {
      const Finish finish = sums.finish == nullptr ? Finish{} : sums.finish->from(row, 0);
      HWY_NAMESPACE::multiply_strip(
          {a.data + row * a.stride, 0, 1, a.run, a.gap}, b, depth, columns,
          {sums.data + row * sums.stride, 0, sums.accumulate, sums.finish == nullptr ? nullptr : &finish, sums.whole},
          prefetch);
    }
    return;
  }
  with_panel_type(b.type, [&]<typename T>(T) HWY_ATTR {
    if (sums.finish == nullptr || columns % kColumnStep == 0)
      return multiply_rows<T, kMaxRows>(a, b, depth, {0, columns}, sums, prefetch);
    // A finish must not touch memory beyond the last column.
    const int64_t done = columns - columns % kPanelWidth;
    multiply_rows<T, kMaxRows>(a, b, depth, {0, done}, sums, prefetch);
    multiply_rows<T, kMaxRows>(a, b, depth, {done, columns}, {sums.data, sums.stride, sums.accumulate}, prefetch);
    cpu::finish_sums({sums.data + done, sums.stride}, {a.rows, columns - done}, sums.finish->from(0, done));
  });
}

void widen(const std::byte* from, DType type, float* out, int64_t count) {
  with_panel_type(type, [&]<typename T>(T) HWY_ATTR {
    for (int64_t i = 0; i < count; i += kWidth) store(load(reinterpret_cast<const T*>(from) + i), out + i);
  });
}

template <int Count, typename T>
HWY_INLINE void dot_columns(const float* a, const T* b, int64_t column_stride, int64_t depth, float* out,
                            bool accumulate) {
  Vector totals[Count];
  for (Vector& total : totals) total = all(0);
  const int64_t whole = depth - depth % kWidth;
  for (int64_t k = 0; k < whole; k += kWidth) {
    const Vector left = load(a + k);
    for (int i = 0; i < Count; ++i) totals[i] = hn::MulAdd(left, load(b + i * column_stride + k), totals[i]);
  }
  for (int i = 0; i < Count; ++i) {
    float total = sum_of(totals[i]);
#pragma GCC unroll 1
    for (int64_t k = whole; k < depth; ++k) {
      total += a[k] * load_one(b + i * column_stride + k);
    }
    out[i] = accumulate ? out[i] + total : total;
  }
}

void multiply_by_columns(const Strip& a, const std::byte* b, DType type, int64_t column_stride, int64_t depth,
                         int64_t columns, const Sums& sums) {
  with_float_type(type, [&]<typename T>(T) HWY_ATTR {
    for (int64_t column = 0; column < columns;) {
      const T* right = reinterpret_cast<const T*>(b) + column * column_stride;
      const bool several = column + 4 <= columns;
      for (int64_t row = 0; row < a.rows; ++row) {
        const float* left = a.data + row * a.stride;
        float* out = sums.data + row * sums.stride + column;
        if (several) {
          dot_columns<4>(left, right, column_stride, depth, out, sums.accumulate);
        } else {
          dot_columns<1>(left, right, column_stride, depth, out, sums.accumulate);
        }
      }
      column += several ? 4 : 1;
    }
  });
  if (sums.finish != nullptr) cpu::finish_sums({sums.data, sums.stride}, {a.rows, columns}, *sums.finish);
}

}  // namespace
}  // namespace snugrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snugrt::cpu {

void multiply_strip(const Strip& a, const Panels& b, int64_t depth, int64_t columns, const Sums& sums,
                    const Prefetch& prefetch) {
  SNUGRT_DISPATCH(multiply_strip)(a, b, depth, columns, sums, prefetch);
}

void multiply_by_columns(const Strip& a, const std::byte* b, DType type, int64_t column_stride, int64_t depth,
                         int64_t columns, const Sums& sums) {
  SNUGRT_DISPATCH(multiply_by_columns)(a, b, type, column_stride, depth, columns, sums);
}

void widen(const std::byte* from, DType type, float* out, int64_t count) {
  SNUGRT_DISPATCH(widen)(from, type, out, count);
}

Panels prepared(const Panels& panels, int64_t depth, int64_t columns, int64_t rows, float* buffer) {
  if (panels.type == DType::F32 || rows <= kMaxUnpreparedRows) return panels;
  for (int64_t panel = 0; panel * kPanelWidth < columns; ++panel) {
    widen(panels.data + 2 * panel * panels.panel_stride, panels.type, buffer + panel * depth * kPanelWidth,
          depth * kPanelWidth);
  }
  return {reinterpret_cast<const std::byte*>(buffer), panels.type == DType::I8 ? DType::I16 : DType::F32,
          depth * kPanelWidth};
}

}  // namespace snugrt::cpu
#endif
