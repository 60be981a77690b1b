#include "cpu/run/simd/bytes.h"

#include <algorithm>
#include <bit>
#include <span>
#include <utility>

#include "cpu/run/arena.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/run/simd/bytes.cc"
#include "cpu/run/simd/dispatch.h"

#include <hwy/foreach_target.h>

#include "cpu/run/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace snugrt::cpu::HWY_NAMESPACE {
namespace {

/// Calls visit(bytes, count) for each contiguous piece of a strip of quads, in order.
template <typename Visit>
HWY_INLINE void for_each_run(const Strip& a, int64_t quads, Visit visit) {
  if (a.run == 0 && a.stride == quads) return visit(reinterpret_cast<const std::uint8_t*>(a.data), 4 * quads * a.rows);
  const int64_t run = a.run == 0 ? quads : a.run;
  for (int64_t row = 0; row < a.rows; ++row) {
    for (int64_t done = 0, at = row * a.stride; done < quads; done += run, at += run + a.gap) {
      visit(reinterpret_cast<const std::uint8_t*>(a.data + at), 4 * run);
    }
  }
}

void widen_strip(const Strip& a, int64_t quads, std::int16_t* out) {
  for_each_run(a, quads, [&](const std::uint8_t* HWY_RESTRICT bytes, int64_t count) SNUGRT_INLINE_LAMBDA {
    for (int64_t i = 0; i < count; ++i) out[i] = bytes[i];
    out += count;
  });
}

void add_products(std::span<const Excess> taken, const Panels& pairs, int64_t columns, Rows<float> sums) {
  for (const Excess& excess : taken) {
    const BytePair* const step = reinterpret_cast<const BytePair*>(pairs.data) + excess.step * kPanelWidth;
    float* const row = sums.from(excess.row, 0).data;
    for (int64_t column = 0; column < columns; column += kWidth) {
      const Vector both = load(step + column / kPanelWidth * pairs.panel_stride + column % kPanelWidth);
      const Vector second = hn::ConvertTo(Floats(), hn::ShiftRight<16>(as_integers(both)));
      store(hn::MulAdd(all(excess.value), second, load(row + column)), row + column);
    }
  }
}

#if HWY_TARGET == HWY_AVX2

using Shorts = hn::Repartition<std::int16_t, Floats>;

HWY_INLINE __m256i load_bytes(const void* from) { return _mm256_loadu_si256(static_cast<const __m256i*>(from)); }

HWY_INLINE bool all_at_most(__m256i shorts, std::int16_t limit) {
  return hn::AllFalse(Shorts(), hn::Gt(hn::Vec<Shorts>{shorts}, hn::Set(Shorts(), limit)));
}

bool is_light(const Strip& a, int64_t quads) {
  constexpr int64_t kStep = sizeof(__m256i);
  if (4 * (a.run == 0 ? quads : a.run) < kStep) return false;
  __m256i worst = _mm256_setzero_si256();
  for_each_run(a, quads, [&](const std::uint8_t* bytes, int64_t count) SNUGRT_INLINE_LAMBDA {
    for (int64_t i = 0; i < count; i += kStep) {
      const __m256i piece = load_bytes(bytes + std::min(i, count - kStep));
      worst = _mm256_max_epi16(worst, _mm256_maddubs_epi16(piece, _mm256_set1_epi8(1)));
    }
  });
  return all_at_most(worst, 256);
}

/// Copies a strip to `out`, less what keeps it from being light. Gives how much that was, or -1 if `taken` is too
/// short.
int64_t lighten(const Strip& a, int64_t quads, std::uint8_t* out, std::span<Excess> taken) {
  std::uint8_t* end = out;
  for_each_run(a, quads, [&](const std::uint8_t* bytes, int64_t count) SNUGRT_INLINE_LAMBDA {
    end = std::copy_n(bytes, count, end);
  });
  std::fill_n(end, sizeof(__m256i), 0);
  int64_t count = 0;
  for (const std::uint8_t* piece = out; piece < end; piece += sizeof(__m256i)) {
    const __m256i sums = _mm256_maddubs_epi16(load_bytes(piece), _mm256_set1_epi8(1));
    constexpr unsigned kSecondBytes = 0xaaaaaaaa;
    unsigned heavy = _mm256_movemask_epi8(_mm256_cmpgt_epi16(sums, _mm256_set1_epi16(256))) & kSecondBytes;
    for (; heavy != 0; heavy &= heavy - 1) {
      if (count == std::ssize(taken)) return -1;
      const auto at = static_cast<std::uint32_t>(piece - out + std::countr_zero(heavy));
      const auto length = static_cast<std::uint32_t>(4 * quads);
      taken[count++] = {at / length, at % length / 2, static_cast<float>(std::exchange(out[at], 0))};
    }
  }
  return count;
}

bool interleave_pairs(const std::byte* pairs, int64_t quads, Rows<float> rows) {
  constexpr int kAcrossHalves = 0xd8;  // Unpacking keeps to the halves of a vector.
  __m256i worst = _mm256_setzero_si256();
  for (int64_t step = 0; step < quads; ++step, pairs += 4 * kPanelWidth) {
    float* out = rows.data + step * rows.stride;
    const __m256i first = _mm256_permute4x64_epi64(load_bytes(pairs), kAcrossHalves);
    const __m256i second = _mm256_permute4x64_epi64(load_bytes(pairs + 2 * kPanelWidth), kAcrossHalves);
    for (const __m256i& half : {_mm256_unpacklo_epi16(first, second), _mm256_unpackhi_epi16(first, second)}) {
      worst = _mm256_max_epi16(worst, _mm256_abs_epi16(_mm256_maddubs_epi16(_mm256_set1_epi8(1), half)));
      store(as_floats(hn::Vec<Shorts>{half}), out);
      out += kWidth;
    }
  }
  return all_at_most(worst, 128);
}

#else

bool is_light(const Strip& /*a*/, int64_t /*quads*/) { return false; }
int64_t lighten(const Strip& /*a*/, int64_t /*quads*/, std::uint8_t* /*out*/, std::span<Excess> /*taken*/) {
  return -1;
}
bool interleave_pairs(const std::byte* /*pairs*/, int64_t /*quads*/, Rows<float> /*rows*/) { return false; }

#endif

}  // namespace
}  // namespace snugrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snugrt::cpu {
namespace {

/// A light copy of a strip, and the bytes that it lacks.
struct Lightened {
  Lightened(const Strip& a, int64_t depth) {
    // With more, multiplying I16 is as fast.
    const std::span room(arena.take<Excess>(depth / 8), depth / 8);
    auto* const bytes = arena.take<std::uint8_t>(2 * a.rows * depth + 32);
    const int64_t count = SNUGRT_DISPATCH(lighten)(a, depth / 2, bytes, room);
    if (count < 0) return;
    strip = {reinterpret_cast<const float*>(bytes), depth / 2, a.rows};
    taken = room.first(count);
  }

  Arena arena;
  Strip strip;  ///< Its data is null if it would lack too many.
  std::span<const Excess> taken;
};

}  // namespace

bool multiplies_bytes() { return active_isa() == Isa::Avx2 && !has_vnni(); }

bool interleave_pairs(const std::byte* pairs, int64_t quads, Rows<float> out) {
  return SNUGRT_DISPATCH(interleave_pairs)(pairs, quads, out);
}

ByteBlock::ByteBlock(const Panels& pairs, int64_t depth, int64_t columns, int64_t rows, const Strip& sample,
                     float* buffer)
    : pairs_(pairs) {
  if (rows <= kMaxUnpreparedRows || !make_quads(depth, columns, sample, buffer)) {
    pairs_ = prepared(pairs, depth, columns, rows, buffer);
  }
}

bool ByteBlock::make_quads(int64_t depth, int64_t columns, const Strip& sample, float* buffer) {
  constexpr int64_t kSampledPanels = 3;
  const int64_t panels = ceil_div(columns, kPanelWidth);
  if (!multiplies_bytes() || panels > 64) return false;
  const int64_t panel_stride = depth / 2 * kPanelWidth;
  all_mild_ = true;
  for (int64_t panel = 0; panel < panels; ++panel) {
    const bool mild = interleave_pairs(pairs_.data + 2 * panel * pairs_.panel_stride, depth / 2,
                                       {buffer + panel * panel_stride, kPanelWidth});
    mild_ |= (mild ? std::uint64_t{1} : 0) << panel;
    all_mild_ = all_mild_ && mild;
    if (panel + 1 == std::min(panels, kSampledPanels) && mild_ == 0 && sample.data != nullptr &&
        Lightened(sample, depth).strip.data == nullptr) {
      return false;
    }
  }
  quads_ = {reinterpret_cast<const std::byte*>(buffer), DType::U8, panel_stride};
  return true;
}

bool ByteBlock::multiply_lightened(const Strip& a, int64_t depth, int64_t columns, const Sums& sums,
                                   const Prefetch& prefetch) const {
  const Lightened light(a, depth);
  if (light.strip.data == nullptr) return false;
  sums.start({a.rows, columns});
  SNUGRT_DISPATCH(add_products)(light.taken, pairs_, round_up(columns, kPanelWidth), {sums.data, sums.stride});
  multiply_strip(light.strip, quads_, depth / 2, columns, {sums.data, sums.stride, true, sums.finish},
                 {prefetch.data, prefetch.panel_bytes, 2 * prefetch.step});
  return true;
}

void ByteBlock::multiply(const Strip& a, int64_t depth, int64_t columns, const Sums& sums,
                         const Prefetch& prefetch) const {
  const bool all_safe = quads_.data != nullptr && (all_mild_ || SNUGRT_DISPATCH(is_light)(a, depth / 2));
  if (quads_.data != nullptr && !all_safe && multiply_lightened(a, depth, columns, sums, prefetch)) return;
  const auto is_safe = [&](int64_t column) {
    return all_safe || (mild_ != 0 && (mild_ >> (column / kPanelWidth) & 1) != 0);
  };
  Arena arena;
  Strip widened{nullptr, depth, a.rows};
  for (int64_t begin = 0, end = 0; begin < columns; begin = end) {
    const bool safe = is_safe(begin);
    while (end < columns && is_safe(end) == safe) end = std::min(end + kPanelWidth, columns);
    if (!safe && widened.data == nullptr) {
      auto* const shorts = arena.take<std::int16_t>(2 * a.rows * depth);
      SNUGRT_DISPATCH(widen_strip)(a, depth / 2, shorts);
      widened.data = reinterpret_cast<const float*>(shorts);
    }
    const int64_t panel = begin / kPanelWidth;
    Panels b = safe ? quads_ : pairs_;
    b.data += panel * b.panel_stride * (b.type == DType::I8 ? 2 : 4);
    const Finish finish = sums.finish == nullptr ? Finish{} : sums.finish->from(0, begin);
    const Prefetch ahead{prefetch.data == nullptr ? nullptr : prefetch.data + panel * prefetch.panel_bytes,
                         prefetch.panel_bytes, prefetch.step * (safe ? 2 : 1), prefetch.next_strip && safe};
    multiply_strip(safe ? a : widened, b, safe ? depth / 2 : depth, end - begin,
                   {sums.data + begin, sums.stride, sums.accumulate, sums.finish == nullptr ? nullptr : &finish},
                   ahead);
  }
}

}  // namespace snugrt::cpu
#endif
