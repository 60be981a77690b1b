// Inclusive scans of rows. A block walks one segment of a row; long rows take one launch to total each segment and a
// second to scan it.
#pragma once

#include "scalar.cuh"

namespace snug {

/// A block's view of one row, cut into `segments` of `segment_length`.
struct ScanSegments {
  i64 length;
  i64 segment_length;
  int segments;
};

/// Gives each thread the combination of the values of the threads before it, and adds the block's to `carry`.
template <int kThreads, typename Value, typename Combine>
SNUG_INLINE Value scan_block(Value value, Value identity, Value& carry, Combine combine) {
  __shared__ Value warp_totals[kThreads / 32];
  const int lane = ptx::lane_index();
  const int warp = threadIdx.x / 32;
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const Value other = __shfl_up_sync(~0U, value, distance);
    if (lane >= distance) value = combine(other, value);
  }
  const Value previous_lane = __shfl_up_sync(~0U, value, 1);
  __syncthreads();
  if (lane == 31) warp_totals[warp] = value;
  __syncthreads();
  Value before = identity;
#pragma unroll
  for (int w = 0; w < kThreads / 32; ++w) {
    if (w == warp) before = carry;
    carry = combine(carry, warp_totals[w]);
  }
  return lane == 0 ? before : combine(before, previous_lane);
}

/// With kTotalsOnly it writes totals[row, segment]; otherwise it starts from the totals of the earlier segments.
/// `read(i)` and `write(i, value)` take positions in the whole tensor.
template <int kThreads, int kItems, bool kTotalsOnly, typename Value, typename Total, typename Read, typename Write,
          typename Combine>
SNUG_INLINE void scan(ScanSegments row, Total* totals, Value identity, Read read, Write write, Combine combine) {
  const i64 row_start = blockIdx.x * row.length;
  const i64 end = min(row.length, (blockIdx.y + 1) * row.segment_length);
  totals += i64{blockIdx.x} * row.segments;

  Value carry = identity;
  if constexpr (!kTotalsOnly) {
    for (int first = 0; first < blockIdx.y; first += kThreads) {
      const int segment = first + threadIdx.x;
      scan_block<kThreads, Value>(segment < blockIdx.y ? totals[segment] : identity, identity, carry, combine);
    }
  }
  for (i64 start = blockIdx.y * row.segment_length; start < end; start += kThreads * kItems) {
    const i64 first = start + threadIdx.x * kItems;
    Value values[kItems];
#pragma unroll
    for (int i = 0; i < kItems; ++i) values[i] = first + i < end ? read(row_start + first + i) : identity;
#pragma unroll
    for (int i = 1; i < kItems; ++i) values[i] = combine(values[i - 1], values[i]);
    const Value before = scan_block<kThreads>(values[kItems - 1], identity, carry, combine);
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (!kTotalsOnly && first + i < end) write(row_start + first + i, combine(before, values[i]));
    }
  }
  if (kTotalsOnly && threadIdx.x == 0) totals[blockIdx.y] = carry;
}

}  // namespace snug
