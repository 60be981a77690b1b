#include "cpu/run/simd/moves.h"

#include <cstring>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/run/simd/moves.cc"
#include "cpu/run/simd/dispatch.h"

#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace snugrt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Beyond this the C library's copy is the faster one.
constexpr int64_t kLongRowBytes = 1024;

/// The last vector of a row overlaps the one before it. `load` gives the vector at a row and column.
template <typename D, typename T, typename Load>
HWY_INLINE void write_rows(D d, Strided<T> to, Extent extent, Load load) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const int64_t last = extent.columns - lanes;
  for (int64_t row = 0; row < extent.rows; ++row) {
    T* out = to.data + row * to.row_stride;
    const auto at = load(row);
    for (int64_t column = 0; column < last; column += lanes) hn::StoreU(at(column), d, out + column);
    hn::StoreU(at(last), d, out + last);
  }
}

template <typename D, typename T>
HWY_INLINE void copy_rows(D d, Strided<T> to, Strided<const T> from, Extent extent) {
  if (from.column_stride == 0) {
    write_rows(d, to, extent, [&](int64_t row) HWY_ATTR {
      return [value = hn::Set(d, from.data[row * from.row_stride])](int64_t) HWY_ATTR { return value; };
    });
  } else {
    write_rows(d, to, extent, [&](int64_t row) HWY_ATTR {
      return [d, in = from.data + row * from.row_stride](int64_t column) HWY_ATTR { return hn::LoadU(d, in + column); };
    });
  }
}

#if HWY_TARGET != HWY_SCALAR
/// `to` runs along its rows and `from` down its columns. Both sides of the extent are at least one 128-bit vector.
template <typename T>
void transpose(Strided<T> to, Strided<const T> from, Extent extent) {
  const hn::Full128<T> d;
  constexpr int64_t kSide = 16 / sizeof(T);
  for (int64_t next_column = 0; next_column < extent.columns; next_column += kSide) {
    const int64_t column = std::min(next_column, extent.columns - kSide);
    for (int64_t next_row = 0; next_row < extent.rows; next_row += kSide) {
      const int64_t row = std::min(next_row, extent.rows - kSide);
      hn::Vec<decltype(d)> square[kSide];
      for (int i = 0; i < kSide; ++i) square[i] = hn::LoadU(d, from.data + (column + i) * from.column_stride + row);
      // Each perfect shuffle moves one bit of the row number into the column number.
      for (int round = 1; round < kSide; round *= 2) {
        hn::Vec<decltype(d)> shuffled[kSide];
        for (int i = 0; i < kSide / 2; ++i) {
          shuffled[2 * i] = hn::InterleaveLower(d, square[i], square[i + kSide / 2]);
          shuffled[2 * i + 1] = hn::InterleaveUpper(d, square[i], square[i + kSide / 2]);
        }
        for (int i = 0; i < kSide; ++i) square[i] = shuffled[i];
      }
      for (int i = 0; i < kSide; ++i) hn::StoreU(square[i], d, to.data + (row + i) * to.row_stride + column);
    }
  }
}
#endif

template <typename T>
void copy_elements(Strided<T> to, Strided<const T> from, Extent extent) {
  const auto flip = [&] {
    std::swap(extent.rows, extent.columns);
    std::swap(to.row_stride, to.column_stride);
    std::swap(from.row_stride, from.column_stride);
  };
  if (extent.columns == 1 || (extent.rows > 1 && to.column_stride != 1 && to.row_stride == 1)) flip();
  if (to.row_stride == extent.columns * to.column_stride && from.row_stride == extent.columns * from.column_stride) {
    extent = {1, extent.lanes()};
  }

  constexpr int64_t kNarrow = 16 / sizeof(T);
  if (to.column_stride == 1 && extent.columns >= kNarrow) {
    const int64_t row_bytes = extent.columns * static_cast<int64_t>(sizeof(T));
    if (from.column_stride == 1 && row_bytes > kLongRowBytes) {
      for (int64_t row = 0; row < extent.rows; ++row) {
        std::memcpy(to.data + row * to.row_stride, from.data + row * from.row_stride, row_bytes);
      }
      return;
    }
    if (from.column_stride == 0 || from.column_stride == 1) {
      const hn::ScalableTag<T> d;
      if (extent.columns >= static_cast<int64_t>(hn::Lanes(d))) return copy_rows(d, to, from, extent);
      return copy_rows(hn::CappedTag<T, kNarrow>(), to, from, extent);
    }
#if HWY_TARGET != HWY_SCALAR
    if (from.row_stride == 1 && extent.rows >= kNarrow) return transpose(to, from, extent);
#endif
  }

  if (extent.columns < 8 && extent.rows > extent.columns) flip();
  for (int64_t row = 0; row < extent.rows; ++row) {
    T* out = to.data + row * to.row_stride;
    const T* in = from.data + row * from.row_stride;
    for (int64_t i = 0; i < extent.columns; ++i) out[i * to.column_stride] = in[i * from.column_stride];
  }
}

void copy_block(Strided<void> to, Strided<const void> from, Extent extent, int element_bytes) {
  with_element_type(element_bytes, [&]<typename T>(T) HWY_ATTR {
    copy_elements<T>({static_cast<T*>(to.data), to.row_stride, to.column_stride},
                     {static_cast<const T*>(from.data), from.row_stride, from.column_stride}, extent);
  });
}

void splat(const std::byte* element, int element_bytes, std::byte* out, int64_t count) {
  with_element_type(element_bytes, [&]<typename T>(T value) HWY_ATTR {
    std::memcpy(&value, element, sizeof(T));
    const hn::CappedTag<T, kChunk> d;
    const auto lanes = hn::Set(d, value);
    const int64_t end = round_up(count, kChunk);
    for (int64_t i = 0; i < end; i += hn::Lanes(d)) hn::StoreU(lanes, d, reinterpret_cast<T*>(out) + i);
  });
}

}  // namespace
}  // namespace snugrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snugrt::cpu {

void copy_block(Strided<void> to, Strided<const void> from, Extent extent, int element_bytes) {
  SNUGRT_DISPATCH(copy_block)(to, from, extent, element_bytes);
}

void splat(const std::byte* element, int element_bytes, std::byte* out, int64_t count) {
  SNUGRT_DISPATCH(splat)(element, element_bytes, out, count);
}

}  // namespace snugrt::cpu
#endif
