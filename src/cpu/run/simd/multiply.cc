#include "cpu/run/simd/products.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/run/simd/multiply.cc"
#include "cpu/run/simd/dispatch.h"

#include <hwy/foreach_target.h>

#include "cpu/run/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace snugrt::cpu::HWY_NAMESPACE {
namespace {

constexpr int kVectorsPerPanel = kPanelWidth / kWidth;

/// As many as leave registers for the operands.
constexpr int panels_at_once(int rows) {
  if (kWidth == kPanelWidth) return 4;
  if (kWidth < 8 || rows > 3) return 1;
  return rows == 1 ? 4 : 2;
}

/// The microkernel: Rows x Count panels of sums stay in registers through the whole depth.
template <typename T, int Rows, int Count>
HWY_NOINLINE void multiply_panels(const Strip& a, const Panels& b, int64_t depth, int64_t first, const Sums& sums,
                                  const Prefetch& prefetch) {
  constexpr int kVectors = Count * kVectorsPerPanel;
  const int64_t a_stride = a.stride;
  const int64_t panel_stride = b.panel_stride;
  const int64_t depth_stride = b.depth_stride;
  // Two bases reach all six rows through scaled indices, which spares registers and additions.
  const float* upper = a.data;
  const float* lower = a.data + 3 * a_stride;
  const T* right = reinterpret_cast<const T*>(b.data) + first * panel_stride;

  Vector totals[Rows][kVectors];
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) totals[row][v] = all(0);
  }

  const auto step = [&](int k) HWY_ATTR __attribute__((always_inline)) {
    Vector columns[kVectors];
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) {
      columns[v] = load(right + v / kVectorsPerPanel * panel_stride + v % kVectorsPerPanel * kWidth);
    }
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const Vector left = all((row < 3 ? upper : lower)[row % 3 * a_stride + k]);
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) totals[row][v] = hn::MulAdd(left, columns[v], totals[row][v]);
    }
    right += depth_stride;
  };

  const std::byte* ahead = prefetch.data == nullptr ? b.data : prefetch.data + first * prefetch.panel_bytes;
  const int64_t ahead_step = prefetch.step;
  const int64_t ahead_panel = prefetch.panel_bytes;
  if constexpr (std::is_same_v<T, float> && kWidth > 1) {
    for (; depth >= 4; depth -= 4, upper += 4, lower += 4, ahead += ahead_step) {
      for (int panel = 0; panel < Count; ++panel) __builtin_prefetch(ahead + panel * ahead_panel, 0, 2);
      step(0);
      step(1);
      step(2);
      step(3);
    }
  }
#pragma GCC unroll 1
  for (; depth > 0; --depth, ++upper, ++lower) step(0);

  float* out = sums.data + first * kPanelWidth;
  const int64_t out_stride = sums.stride;
  const bool accumulate = sums.accumulate;
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row, out += out_stride) {
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) {
      store(accumulate ? hn::Add(totals[row][v], load(out + v * kWidth)) : totals[row][v], out + v * kWidth);
    }
  }
}

template <typename T, int Rows = kStripRows>
void multiply_rows(const Strip& a, const Panels& b, int64_t depth, int64_t panels, const Sums& sums,
                   const Prefetch& prefetch) {
  if constexpr (kWidth == 1 && Rows > 1) {
    // Without vectors one row already fills the registers.
    for (int64_t row = 0; row < a.rows; ++row) {
      multiply_rows<T, 1>({a.data + row * a.stride, 0, 1}, b, depth, panels,
                          {sums.data + row * sums.stride, 0, sums.accumulate}, prefetch);
    }
  } else {
    if constexpr (Rows > 1) {
      if (a.rows < Rows) return multiply_rows<T, Rows - 1>(a, b, depth, panels, sums, prefetch);
    }
    constexpr int kCount = panels_at_once(Rows);
    int64_t first = 0;
    for (; first + kCount <= panels; first += kCount) {
      multiply_panels<T, Rows, kCount>(a, b, depth, first, sums, prefetch);
    }
    if constexpr (kCount > 2 && Rows == kStripRows) {
      for (; first + 2 <= panels; first += 2) multiply_panels<T, Rows, 2>(a, b, depth, first, sums, prefetch);
    }
    for (; first < panels; ++first) multiply_panels<T, Rows, 1>(a, b, depth, first, sums, prefetch);
  }
}

void multiply_strip(const Strip& a, const Panels& b, int64_t depth, int64_t columns, const Sums& sums,
                    const Prefetch& prefetch) {
  with_float_type(b.type, [&]<typename T>(T) HWY_ATTR {
    multiply_rows<T>(a, b, depth, ceil_div(columns, kPanelWidth), sums, prefetch);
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
      total += a[k] * hn::GetLane(load(b + i * column_stride + k, hn::CappedTag<float, 1>()));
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

}  // namespace snugrt::cpu
#endif
