// A stable sort of rows. Blocks sort tiles in shared memory. Each further launch merges groups of sorted runs: an
// item's place is the number of items before it, found by a binary search in each other run of its group.
#pragma once

#include "scalar.cuh"

namespace snug {

// Unsigned keys in the order of the values. The zeros are equal, and NaN is the largest.
SNUG_INLINE u32 sort_key(int x) { return static_cast<u32>(x) ^ 1U << 31; }
SNUG_INLINE u32 sort_key(bool x) { return x; }
SNUG_INLINE u64 sort_key(i64 x) { return static_cast<u64>(x) ^ 1ULL << 63; }
SNUG_INLINE u64 sort_key(u64 x) { return x; }
SNUG_INLINE u32 sort_key(float x) { return x != x ? ~0U : x < 0 ? ~__float_as_uint(x) : __float_as_uint(x) | 1U << 31; }
SNUG_INLINE u64 sort_key(double x) {
  const u64 bits = __double_as_longlong(x);
  return x != x ? ~0ULL : x < 0 ? ~bits : bits | 1ULL << 63;
}

/// Rows whose runs are sorted. The last launch writes no keys.
template <typename Key>
struct SortedRuns {
  Key* keys;
  i64* indices;
};

/// `key_at(i)` takes a position in the whole tensor.
template <int kThreads, int kTile, typename Key, typename KeyAt>
SNUG_INLINE void sort_tile(i64 length, KeyAt key_at, SortedRuns<Key> runs, i64* result) {
  __shared__ Key keys[kTile];
  __shared__ u16 places[kTile];
  const i64 tiles = (length + kTile - 1) / kTile;
  const i64 first = blockIdx.x % tiles * kTile;
  const i64 start = blockIdx.x / tiles * length + first;
  const int count = min(length - first, i64{kTile});
  const int size = 1 << (32 - __clz(count - 1));
  for (int i = threadIdx.x; i < size; i += kThreads) {
    keys[i] = i < count ? key_at(start + i) : ~Key{0};
    places[i] = i;
  }
  // A bitonic network. Ties go by place, which makes it stable and keeps the padding last.
  for (int span = 2; span <= size; span *= 2) {
    for (int distance = span / 2; distance > 0; distance /= 2) {
      __syncthreads();
      for (int pair = threadIdx.x; pair < size / 2; pair += kThreads) {
        const int low = 2 * pair - (pair & (distance - 1));
        const int high = low + distance;
        const Key a = keys[low], b = keys[high];
        const u16 a_place = places[low], b_place = places[high];
        if ((a > b || (a == b && a_place > b_place)) == ((low & span) == 0)) {
          keys[low] = b, keys[high] = a;
          places[low] = b_place, places[high] = a_place;
        }
      }
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += kThreads) {
    (tiles == 1 ? result : runs.indices)[start + i] = first + places[i];
    if (tiles > 1) runs.keys[start + i] = keys[i];
  }
}

/// Merges each kWays runs of `run` items.
template <int kThreads, int kWays, typename Key>
SNUG_INLINE void merge_runs(i64 items, i64 length, i64 run, SortedRuns<Key> from, SortedRuns<Key> to, i64* result) {
  const i64 item = i64{blockIdx.x} * kThreads + threadIdx.x;
  if (item >= items) return;
  const i64 position = item % length;
  const i64 row = item - position;
  const i64 own_run = position - position % run;
  const i64 group = position - position % (run * kWays);
  const Key key = from.keys[item];
  i64 place = group + position - own_run;
  for (i64 other = group; other < min(length, group + run * kWays); other += run) {
    if (other == own_run) continue;
    i64 low = other;
    for (i64 high = min(length, other + run); low < high;) {
      const i64 middle = (low + high) / 2;
      const Key found = from.keys[row + middle];
      if (found < key || (found == key && other < own_run)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    place += low - other;
  }
  const bool last = run * kWays >= length;
  (last ? result : to.indices)[row + place] = from.indices[item];
  if (!last) to.keys[row + place] = key;
}

}  // namespace snug
