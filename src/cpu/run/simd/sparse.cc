#include "cpu/run/simd/sparse.h"

#include <algorithm>
#include <array>
#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/run/simd/sparse.cc"
#include "cpu/run/simd/dispatch.h"

#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace snugrt::cpu::HWY_NAMESPACE {
namespace {

using sparse::Counts, sparse::Group, sparse::kColumns, sparse::kMaxQuads, sparse::kQuadsAtOnce, sparse::RowSums;

#if HWY_TARGET == HWY_AVX2

constexpr int kVectors = kColumns / 8;
constexpr int kQuadShift = std::countr_zero<unsigned>(4 * kColumns);

/// For each mask of eight bits, the positions of its zeros.
constexpr auto kKeptLanes = [] {
  std::array<std::array<std::uint8_t, 8>, 256> table{};
  for (unsigned mask = 0; mask < table.size(); ++mask) {
    for (unsigned lane = 0, count = 0; lane < 8; ++lane) {
      if ((mask >> lane & 1) == 0) table[mask][count++] = lane;
    }
  }
  return table;
}();

HWY_INLINE __m128i load_four(const void* from) { return _mm_loadu_si128(static_cast<const __m128i*>(from)); }
HWY_INLINE __m256i load_eight(const void* from) { return _mm256_loadu_si256(static_cast<const __m256i*>(from)); }
HWY_INLINE void store_eight(__m256i value, void* to) { _mm256_storeu_si256(static_cast<__m256i*>(to), value); }

/// A row's quads that are not zero, then zeros to the end of a group.
struct Kept {
  HWY_INLINE void fill(const float* row, const float* floor, int64_t length) {
    int64_t found = 0;
    __m256i first = _mm256_setzero_si256();
    for (int64_t i = 0; i < length; i += kQuadsAtOnce) {
      const __m256i values = _mm256_sub_epi8(load_eight(row + i), load_eight(floor + i));
      const unsigned zeros =
          _mm256_movemask_ps(_mm256_castsi256_ps(_mm256_cmpeq_epi32(values, _mm256_setzero_si256())));
      const __m256i lanes = _mm256_cvtepu8_epi32(_mm_loadu_si64(&kKeptLanes[zeros]));
      store_eight(_mm256_permutevar8x32_epi32(values, lanes), quads + found);
      store_eight(_mm256_add_epi32(first, _mm256_slli_epi32(lanes, kQuadShift)), offsets + found);
      found += kQuadsAtOnce - __builtin_popcount(zeros);
      first = _mm256_add_epi32(first, _mm256_set1_epi32(kQuadsAtOnce << kQuadShift));
    }
    std::fill_n(quads + found, 4, 0);
    std::fill_n(offsets + found, 4, 0);
    count = found;
  }

  int64_t count;
  std::uint32_t quads[kMaxQuads + kQuadsAtOnce];
  std::uint32_t offsets[kMaxQuads + kQuadsAtOnce];
};

HWY_INLINE Counts sort_groups(const Kept& kept, Group* groups) {
  Group large[sparse::kMaxGroups];
  Counts counts{};
  const auto exceeds = [](__m128i sums)
                           HWY_ATTR { return _mm_movemask_epi8(_mm_cmpgt_epi16(sums, _mm_set1_epi16(256))); };
  for (int64_t i = 0; i < kept.count; i += 4) {
    const __m128i quads = load_four(kept.quads + i);
    const __m256i group = _mm256_set_m128i(load_four(kept.offsets + i), quads);
    const __m128i pairs = _mm_maddubs_epi16(quads, _mm_set1_epi8(1));
    if (HWY_UNLIKELY(exceeds(pairs) != 0)) {
      // The pairs' first bytes, and then their second ones.
      for (const int bytes : {0x00ff00ff, ~0x00ff00ff}) {
        store_eight(_mm256_and_si256(group, _mm256_set_m128i(_mm_set1_epi32(-1), _mm_set1_epi32(bytes))),
                    &large[counts.large++]);
      }
      continue;
    }
    const __m128i halves = _mm_add_epi16(pairs, _mm_srli_si128(pairs, 8));
    const int is_large = exceeds(_mm_add_epi16(halves, _mm_srli_si128(halves, 4))) != 0 ? 1 : 0;
    // No branch could predict it.
    store_eight(group, &groups[counts.small]);
    store_eight(group, &large[counts.large]);
    counts.small += 1 - is_large;
    counts.large += is_large;
  }
  std::copy_n(large, counts.large, groups + counts.small);
  return counts;
}

void lower_floor(const Strip& a, int64_t quads, float* floor) {
  for (int64_t i = 0; i < quads; i += kQuadsAtOnce) {
    __m256i least = load_eight(floor + i);
    for (int64_t row = 0; row < a.rows; ++row) least = _mm256_min_epu8(least, load_eight(a.data + row * a.stride + i));
    store_eight(least, floor + i);
  }
}

Group* list_rows(const Strip& a, int64_t quads, const float* floor, Group* groups, Counts* counts) {
  // A load waits long for stores that it only partly overlaps, so all rows are stored before any is read.
  Kept kept[kStripRows];
  for (int64_t row = 0; row < a.rows; ++row) kept[row].fill(a.data + row * a.stride, floor, quads);
  for (int64_t row = 0; row < a.rows; ++row) {
    counts[row] = sort_groups(kept[row], groups);
    groups += counts[row].small + counts[row].large;
  }
  return groups;
}

/// Adds the products of `Count` quads, summed as I16. The empty statements keep the compiler from multiplying ahead
/// and running out of registers.
template <int Count>
HWY_INLINE void add_quads(const Group& group, int first, const std::byte* block, __m256i (&totals)[kVectors]) {
  __m256i quads[Count];
  const std::byte* weights[Count];
#pragma GCC unroll 4
  for (int i = 0; i < Count; ++i) {
    quads[i] = _mm256_set1_epi32(static_cast<int>(group.quads[first + i]));
    weights[i] = block + group.offsets[first + i];
    asm("" : "+r"(weights[i]));
  }
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) {
    __m256i sum = _mm256_maddubs_epi16(quads[0], load_eight(weights[0] + v * sizeof(__m256i)));
#pragma GCC unroll 4
    for (int i = 1; i < Count; ++i) {
      sum = _mm256_add_epi16(sum, _mm256_maddubs_epi16(quads[i], load_eight(weights[i] + v * sizeof(__m256i))));
      asm volatile("" : "+x"(sum));
    }
    totals[v] = _mm256_add_epi32(totals[v], _mm256_madd_epi16(sum, _mm256_set1_epi16(1)));
    asm volatile("" : "+x"(totals[v]));
  }
}

const Group* multiply_rows(const Group* groups, std::span<const Counts> rows, const float* block, RowSums sums,
                           Prefetch ahead) {
  const auto* const weights = reinterpret_cast<const std::byte*>(block);
  for (const Counts counts : rows) {
    for (const std::byte* const end = ahead.data + ahead.step; ahead.data < end; ahead.data += kCacheLine) {
      for (int panel = 0; panel < kColumns / kPanelWidth; ++panel)
        __builtin_prefetch(ahead.data + panel * ahead.panel_bytes, 0, 2);
    }
    __m256i totals[kVectors];
#pragma GCC unroll 8
    for (int64_t v = 0; v < kVectors; ++v)
      totals[v] = sums.accumulate ? load_eight(sums.data + 8 * v) : _mm256_setzero_si256();
    for (const Group* const end = groups + counts.small; groups != end; ++groups)
      add_quads<4>(*groups, 0, weights, totals);
    for (const Group* const end = groups + counts.large; groups != end; ++groups) {
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) add_quads<1>(*groups, i, weights, totals);
    }
#pragma GCC unroll 8
    for (int64_t v = 0; v < kVectors; ++v) {
      if (sums.finish != nullptr)
        totals[v] =
            _mm256_castps_si256(_mm256_cvtepi32_ps(_mm256_add_epi32(totals[v], load_eight(sums.finish + 8 * v))));
      store_eight(totals[v], sums.data + 8 * v);
    }
    sums.data += kColumns;
  }
  return groups;
}

#else

[[noreturn]] void refuse() { fail("sparse products need AVX2"); }

void lower_floor(const Strip& /*a*/, int64_t /*quads*/, float* /*floor*/) { refuse(); }

Group* list_rows(const Strip& /*a*/, int64_t /*quads*/, const float* /*floor*/, Group* /*groups*/, Counts* /*counts*/) {
  refuse();
}

const Group* multiply_rows(const Group* /*groups*/, std::span<const Counts> /*rows*/, const float* /*block*/,
                           RowSums /*sums*/, Prefetch /*ahead*/) {
  refuse();
}

#endif

}  // namespace
}  // namespace snugrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snugrt::cpu::sparse {

void lower_floor(const Strip& a, int64_t quads, float* floor) { SNUGRT_DISPATCH(lower_floor)(a, quads, floor); }

Group* list_rows(const Strip& a, int64_t quads, const float* floor, Group* groups, Counts* counts) {
  return SNUGRT_DISPATCH(list_rows)(a, quads, floor, groups, counts);
}

const Group* multiply_rows(const Group* groups, std::span<const Counts> rows, const float* block, RowSums sums,
                           Prefetch ahead) {
  return SNUGRT_DISPATCH(multiply_rows)(groups, rows, block, sums, ahead);
}

}  // namespace snugrt::cpu::sparse
#endif
