#pragma once

#include <span>

#include "cpu/run/simd/products.h"

// The inner loops of products that take a row of U8 as a list of its quads that are not zero. Only AVX2 has them.
namespace snugrt::cpu::sparse {

/// A block of weights, which stays in L1, has this many columns and at most this many quads in depth.
inline constexpr int64_t kColumns = 4 * kPanelWidth;
inline constexpr int64_t kMaxQuads = 64;
/// Rows are listed this many quads at a time.
inline constexpr int64_t kQuadsAtOnce = 8;

/// Four quads of a row, and the bytes from the start of a block to their weights. Each quad is two pairs of U8.
/// - A *small* group's first pairs add up to at most 256, and so do its second pairs. Whatever the weights, their
///   products then fit I16, and are widened once for the whole group.
/// - In a *large* group, that holds only for each pair alone.
struct Group {
  std::uint32_t quads[4];
  std::uint32_t offsets[4];
};

/// A row's small groups come first.
struct Counts {
  std::int32_t small;
  std::int32_t large;
};

/// The room that a row of a block may need.
inline constexpr int64_t kMaxGroups = kMaxQuads / 2 + 1;

/// Lowers each byte of `floor` to the least in its column of a strip, which is not in runs.
void lower_floor(const Strip& a, int64_t quads, float* floor);

/// Lists the rows of such a strip, each less `floor`. Returns the end of the groups.
Group* list_rows(const Strip& a, int64_t quads, const float* floor, Group* groups, Counts* counts);

/// The sums of listed rows: [row, kColumns], I32 from one block to the next.
struct RowSums {
  float* data;
  bool accumulate;
  const float* finish = nullptr;  ///< If set, this row of I32 is added to each, and the sums become F32.
};

/// `block` is [quad, kColumns]. Each row fetches the next `ahead.step` bytes of each panel. Returns the end of the
/// groups.
const Group* multiply_rows(const Group* groups, std::span<const Counts> rows, const float* block, RowSums sums,
                           Prefetch ahead = {});

}  // namespace snugrt::cpu::sparse
