#include "cpu/run/simd/blocks.h"

#include "cpu/run/arena.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/run/simd/blocks.cc"
#include "cpu/run/simd/dispatch.h"

#include <hwy/foreach_target.h>

#include "cpu/run/simd/finish-inl.h"

HWY_BEFORE_NAMESPACE();
namespace snugrt::cpu::HWY_NAMESPACE {
namespace {

/// In words. The codes go by too fast for the processor's own prefetching.
constexpr int64_t kFetchAhead = 32 * kPanelWidth;

using Words = hn::RebindToUnsigned<Floats>;

template <int Bits>
struct Codes {
  static constexpr int kPerWord = 32 / Bits;

  /// Code i of each word, times 2^shift(i). Leaving it where it lies spares a shift.
  static HWY_INLINE Vector in_place(Vector word, int i) {
    const auto bits = hn::BitCast(Words(), word);
    const auto code = i == kPerWord - 1 ? hn::ShiftRight<32 - Bits>(bits)
                                        : hn::And(bits, hn::Set(Words(), ((1U << Bits) - 1) << shift(i)));
    return hn::ConvertTo(Floats(), hn::BitCast(hn::RebindToSigned<Floats>(), code));
  }
  static constexpr int shift(int i) { return i == kPerWord - 1 ? 0 : i * Bits; }
  /// What undoes the shift.
  static constexpr float factor(int i) { return 1 / static_cast<float>(1 << shift(i)); }
};

HWY_INLINE Vector zero_points(const float* block, const BlockFormat& format) {
  return format.header_words == 2 ? load(block + kPanelWidth) : all(static_cast<float>(1 << (format.bits - 1)));
}

template <int Bits>
void dequantize(const BlockPanels& b, int64_t depth, int64_t columns, float* out) {
  const BlockFormat format = b.format;
  for (int64_t panel = 0; panel * kPanelWidth < columns; ++panel) {
    const auto* block = reinterpret_cast<const float*>(b.data + panel * b.panel_bytes);
    for (int64_t done = 0; done < depth; done += format.depth) {
      for (int64_t column = 0; column < kPanelWidth; column += kWidth) {
        const Vector scale = load(block + column);
        const Vector zero = zero_points(block + column, format);
        float* to = out + column;
        for (int64_t word = format.header_words; word < format.words(); ++word) {
          const Vector codes = load(block + word * kPanelWidth + column);
#pragma GCC unroll 8
          for (int i = 0; i < Codes<Bits>::kPerWord; ++i, to += kPanelWidth) {
            store(hn::Mul(hn::MulSub(Codes<Bits>::in_place(codes, i), all(Codes<Bits>::factor(i)), zero), scale), to);
          }
        }
      }
      block += format.words() * kPanelWidth;
      out += format.depth * kPanelWidth;
    }
  }
}

/// Rows of the left operand, each element times the factor of its code, and the plain sum of each block.
struct Prepared {
  Rows<float> elements;
  Rows<float> block_sums;
};

template <int Bits>
void prepare(const Strip& a, int64_t depth, int64_t block_depth, const Prepared& out) {
  float factors[kChunk];
  for (int i = 0; i < kChunk; ++i) factors[i] = Codes<Bits>::factor(i % Codes<Bits>::kPerWord);
  for (int64_t row = 0; row < a.rows; ++row) {
    for (int64_t block = 0, k = 0; k < depth; ++block) {
      Vector sum = all(0);
      for (const int64_t end = k + block_depth; k < end; k += kWidth) {
        const Vector element = load(a.data + row * a.stride + k);
        sum = hn::Add(sum, element);
        store(hn::Mul(element, load(factors + k % kChunk)), out.elements.from(row, k).data);
      }
      *out.block_sums.from(row, block).data = sum_of(sum);
    }
  }
}

/// Adds scale * (a . codes - zero point * sum of a) to `sums`, a block at a time.
template <int Bits, int Height, int Panels>
HWY_NOINLINE void multiply_codes(const Prepared& a, const BlockPanels& b, int64_t blocks, Rows<float> sums) {
  constexpr int kVectors = Panels * kVectorsPerPanel;
  // A lone row alternates between two sets of sums, or each addition would wait for the last.
  constexpr int kSets = 2;
  const BlockFormat format = b.format;
  const int64_t panel_stride = b.panel_bytes / static_cast<int64_t>(sizeof(float));
  const auto place = [panel_stride](int v) SNUGRT_INLINE_LAMBDA {
    return v / kVectorsPerPanel * panel_stride + v % kVectorsPerPanel * kWidth;
  };
  const auto* words = reinterpret_cast<const float*>(b.data);
  const float* left = a.elements.data;
  for (int64_t block = 0; block < blocks; ++block) {
    const float* const header = words;
    Vector totals[kSets][kVectors];
    for_each_vector(totals, [](Vector& total, int, int) SNUGRT_INLINE_LAMBDA { total = all(0); });
    for (int panel = 0; panel < Panels; ++panel) __builtin_prefetch(words + panel * panel_stride + kFetchAhead);
    words += format.header_words * kPanelWidth;
    for (const float* const end = left + format.depth; left != end;
         left += Codes<Bits>::kPerWord, words += kPanelWidth) {
      for (int panel = 0; panel < Panels; ++panel) __builtin_prefetch(words + panel * panel_stride + kFetchAhead);
#pragma GCC unroll 8
      for (int i = 0; i < Codes<Bits>::kPerWord; ++i) {
        // Stops the compiler from unpacking all the codes first, which would spill them.
        asm("" : "+r"(words));
#pragma GCC unroll 16
        for (int v = 0; v < kVectors; ++v) {
          const Vector codes = Codes<Bits>::in_place(load(words + place(v)), i);
#pragma GCC unroll 2
          for (int row = 0; row < Height; ++row) {
            Vector& total = totals[Height == 1 ? i % kSets : row][v];
            total = hn::MulAdd(all(left[row * a.elements.stride + i]), codes, total);
          }
        }
      }
    }
#pragma GCC unroll 2
    for (int row = 0; row < Height; ++row) {
      const Vector block_sum = all(a.block_sums.data[row * a.block_sums.stride + block]);
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) {
        const Vector total = Height == 1 ? hn::Add(totals[0][v], totals[1][v]) : totals[row][v];
        const Vector centred = hn::NegMulAdd(zero_points(header + place(v), format), block_sum, total);
        float* const out = sums.data + row * sums.stride + v * kWidth;
        store(hn::MulAdd(centred, load(header + place(v)), load(out)), out);
      }
    }
  }
}

template <int Bits>
void multiply(const Strip& a, const BlockPanels& b, int64_t depth, int64_t columns, Rows<float> sums) {
  constexpr int kPanels = kWidth >= 8 ? 32 / kPanelWidth * (kWidth / 8) : 1;
  const int64_t blocks = depth / b.format.depth;
  Arena arena;
  const Prepared whole{{arena.take<float>(a.rows * depth), depth}, {arena.take<float>(a.rows * blocks), blocks}};
  prepare<Bits>(a, depth, b.format.depth, whole);
  for (int64_t column = 0; column < columns;) {
    const bool wide = column + kPanels * kPanelWidth <= round_up(columns, kPanelWidth);
    const BlockPanels right{b.data + column / kPanelWidth * b.panel_bytes, b.panel_bytes, b.format};
    for (int64_t row = 0; row < a.rows; row += 2) {
      const auto kernel = row + 1 < a.rows ? (wide ? multiply_codes<Bits, 2, kPanels> : multiply_codes<Bits, 2, 1>)
                                           : (wide ? multiply_codes<Bits, 1, kPanels> : multiply_codes<Bits, 1, 1>);
      kernel({whole.elements.from(row, 0), whole.block_sums.from(row, 0)}, right, blocks, sums.from(row, column));
    }
    column += (wide ? kPanels : 1) * kPanelWidth;
  }
}

void multiply_blocks(const Strip& a, const BlockPanels& b, int64_t depth, int64_t columns, Rows<float> sums) {
  (b.format.bits == 4 ? multiply<4> : multiply<8>)(a, b, depth, columns, sums);
}

void dequantize_panels(const BlockPanels& b, int64_t depth, int64_t columns, float* out) {
  (b.format.bits == 4 ? dequantize<4> : dequantize<8>)(b, depth, columns, out);
}

}  // namespace
}  // namespace snugrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snugrt::cpu {

void dequantize_panels(const BlockPanels& b, int64_t depth, int64_t columns, float* out) {
  SNUGRT_DISPATCH(dequantize_panels)(b, depth, columns, out);
}

void multiply_blocks(const Strip& a, const BlockPanels& b, int64_t depth, int64_t columns, const Sums& sums) {
  const Rows<float> rows{sums.data, sums.stride};
  sums.start({a.rows, columns});
  SNUGRT_DISPATCH(multiply_blocks)(a, b, depth, columns, rows);
  if (sums.finish != nullptr) finish_sums(rows, {a.rows, columns}, *sums.finish);
}

}  // namespace snugrt::cpu
#endif
