// What the two product kernels share: the problem's description, and the epilogue.
//
// Each takes a generated class of constants, with these members:
//   kType, kTileM, kTileN, kTileK, kStages   the operands' type, and a block's tile and pipeline depth
//   kSplit               how many partial sums make up each result; they are added in a fixed order
//   kRank                the spatial axes of a convolution; 0 for a matrix product
//   kAAlongK, kBAlongK   whether the operand is contiguous along K, rather than along M or N
//   kAEarly, kBEarly     whether the operand may be read before the previous kernel has ended
//   kSkipsTaps           whether to look for rows of taps that fall wholly in padding
//   kRunBatch            for how many rows at once a thread of the epilogue loads
//   kRowConstants        whether some constant that the epilogue loads varies with the row
#pragma once

#include "ptx.cuh"

namespace product {

using namespace ptx;

/// `groups` products of m x k by k x n. In a convolution, k and n count the input and output channels of one group.
struct Sizes {
  int groups, m, n, k;
  int backwards;  ///< 1 to start with the last tile.
};

/// Strides in elements. `line` steps along M for A, and along N for B. In a convolution, `spatial` steps along the
/// input's axes for A, whose `line` steps between images, and along the taps for B.
struct Strided {
  const void* data;
  long long group, line, k, spatial[3];
};

/// One spatial axis of a convolution.
struct Axis {
  int input, output, taps, stride, dilation, pad;
};

template <int kRank>
struct Window {
  Axis axes[greatest(kRank, 1)];

  __device__ __forceinline__ int taps() const {
    int count = 1;
#pragma unroll
    for (int i = 0; i < kRank; ++i) count *= axes[i].taps;
    return count;
  }

  /// Finds the input position of the first tap of output pixel `m`, and returns its image.
  __device__ __forceinline__ int locate(u32 m, int (&corner)[greatest(kRank, 1)]) const {
#pragma unroll
    for (int i = kRank - 1; i >= 0; --i) {
      corner[i] = static_cast<int>(m % axes[i].output) * axes[i].stride - axes[i].pad;
      m /= axes[i].output;
    }
    return m;
  }

  /// Narrows [begin, end), which runs evenly through all the taps from 0, to those rows of taps that reach the input
  /// from some output pixel in [top, bottom).
  __device__ __forceinline__ void skip_padding(int top, int bottom, int& begin, int& end) const {
    const Axis axis = axes[0];
    int first[greatest(kRank, 1)], last[greatest(kRank, 1)];
    if (locate(top, first) != locate(bottom - 1, last)) return;
    const int a_row = end / axis.taps;
    end = least(ceil_div(greatest(axis.input - first[0], 0), axis.dilation), axis.taps) * a_row;
    begin = least(ceil_div(greatest(-last[0], 0), axis.dilation) * a_row, end);
  }

  /// How far tap number `tap` lies from the first one.
  template <typename T>
  __device__ __forceinline__ void tap_offset(u32 tap, T (&offset)[greatest(kRank, 1)]) const {
#pragma unroll
    for (int i = kRank - 1; i >= 0; --i) {
      offset[i] = (i == 0 ? tap : tap % axes[i].taps) * axes[i].dilation;
      tap /= axes[i].taps;
    }
  }
};

/// `hook` is the epilogue over (g, m, n), as cuda/emit/hook.h describes it.
template <typename Constants, typename Hook>
struct Problem : Constants {
  using Loads = typename Hook::Loads;
  using Sum = Either<is_integer(Constants::kType), int, float>;
  static constexpr int kRun = Hook::kWidth;

  Sizes sizes;
  Window<Constants::kRank> window;
  Hook hook;
};

/// The first row and column of a tile.
struct Tile {
  int g, m, n;
};

/// Numbers tiles so that those in flight together form a compact patch, and share their operands in L2.
template <int kRows, int kColumns>
struct TileOrder {
  static constexpr int kBand = ceil_div(2048, kRows);
  u32 down, across, count, backwards;

  __device__ __forceinline__ explicit TileOrder(const Sizes& sizes)
      : down(ceil_div(sizes.m, kRows)),
        across(ceil_div(sizes.n, kColumns)),
        count(down * across * sizes.groups),
        backwards(sizes.backwards) {}

  __device__ __forceinline__ Tile operator[](u32 index) const {
    if (backwards != 0) index = count - 1 - index;
    const u32 g = index / (down * across);
    index -= g * (down * across);
    const u32 top = index / (kBand * across) * kBand;
    index -= top * across;
    const u32 column = down - top >= kBand ? index / kBand : index / greatest(down % kBand, 1);
    const u32 row = top + index - column * least(down - top, kBand);
    return {static_cast<int>(g), static_cast<int>(row * kRows), static_cast<int>(column * kColumns)};
  }
};

/// Sums on their way from the tensor cores' layout to the epilogue's: kSlices partial sums of each, as floats.
///
/// A lane's four sums of one row within 16 columns lie together, and the two rows of a pair share 128 bytes. The
/// exclusive-ors spread both the writers and the readers over all banks.
template <int kRows, int kColumns, int kSlices>
struct FloatStaging {
  static constexpr int kSliceBytes = kRows * kColumns * 4;

  /// Where columns 2 quad, 2 quad + 1, 2 quad + 8 and 2 quad + 9 of a row's 16-column `group` go.
  static __device__ __forceinline__ u32 offset(u32 row, u32 group, u32 quad) {
    const u32 twist = (group >> 1 ^ (row & 1) << 1 ^ (row >> 1 & 1)) & 3;
    return (row / 2 * (kColumns / 16) + group) * 128 + ((row ^ group) & 1) * 64 + (quad ^ twist) * 16;
  }

  /// From the eight accumulators that a lane has of a 16x16 tile, those of its upper (0) or lower (1) row.
  template <typename Sum>
  static __device__ __forceinline__ float4 row_of(const Sum* tile, int half) {
    return make_float4(tile[2 * half], tile[2 * half + 1], tile[2 * half + 4], tile[2 * half + 5]);
  }

  template <int kRun>
  struct Run {
    float sums[kRun];
    __device__ __forceinline__ float operator[](int i) const { return sums[i]; }
  };

  template <int kRun>
  static __device__ __forceinline__ Run<kRun> read(const char* staging, u32 row, u32 column) {
    Run<kRun> run;
#pragma unroll
    for (int i = 0; i < kRun; i += 2) {
      const char* at = staging + offset(row, column / 16, (column % 8 + i) / 2) + (column & 8);
      float2 pair = *reinterpret_cast<const float2*>(at);
#pragma unroll
      for (int slice = 1; slice < kSlices; ++slice) {
        const float2 part = *reinterpret_cast<const float2*>(at + slice * kSliceBytes);
        pair.x += part.x;
        pair.y += part.y;
      }
      if constexpr (kRun == 1) {
        run.sums[0] = column % 2 == 0 ? pair.x : pair.y;
      } else {
        run.sums[i] = pair.x;
        run.sums[i + 1] = pair.y;
      }
    }
    return run;
  }
};

/// The same in half the space, for sums that the model itself would round to 16 bits.
template <int kColumns, Operand kType>
struct HalfStaging {
  static constexpr int kPitch = kColumns * 2 + 16;

  /// The sums stay packed, so that nothing waits for the read before their first use.
  template <int kRun>
  struct alignas(greatest(kRun, 2) * 2) Run {
    u32 pairs[ceil_div(kRun, 2)];
    __device__ __forceinline__ float operator[](int i) const { return unpack<kType>(pairs[i / 2], i % 2); }
  };

  template <int kRun>
  static __device__ __forceinline__ Run<kRun> read(const char* staging, u32 row, u32 column) {
    Run<kRun> run = *reinterpret_cast<const Run<kRun>*>(staging + row * kPitch + column / 2 * 4);
    if constexpr (kRun == 1) run.pairs[0] >>= column % 2 * 16;
    return run;
  }
};

/// Which of the product's rows the first `count` staged rows are, if they start `top` rows into the tile at `m`.
struct PlainRows {
  int count, first;

  template <int kRank>
  __device__ __forceinline__ PlainRows(const Window<kRank>&, int m, int top, int staged)
      : count(staged), first(m + top) {}

  __device__ __forceinline__ bool has(int row) const { return row < count; }
  /// For a row that it lacks, this gives one that is safe to load.
  __device__ __forceinline__ int operator[](int row) const { return first + least(row, count - 1); }
};

/// One of kThreads threads that run the hook over at most kRows staged rows of a tile.
/// It keeps to one run of columns, so that what depends on the column alone is loaded once, and its loads go a batch
/// ahead of their use. Call load_constants(), load() and finish() in turn, each as early as its inputs allow.
template <typename P, typename Staging, typename Rows, int kRows, int kThreads>
class Epilogue {
 public:
  __device__ __forceinline__ Epilogue(const P& p, const Tile& tile, const Rows& rows, u32 thread)
      : p_(p), tile_(tile), rows_(rows), top_(thread / kAcross), column_(thread % kAcross * P::kRun) {
    columns_ = top_ < least(kDown, rows.count) ? least(P::kTileN, p.sizes.n - tile.n) : 0;
    if constexpr (P::kRank > 0) tile_ = {0, tile.m, tile.g * p.sizes.n + tile.n};
  }

  __device__ __forceinline__ void load_constants() {
    if (column_ < columns_) load_batch<true, false>(top_);
  }
  __device__ __forceinline__ void load() {
    if (column_ < columns_) load_batch<false, true>(top_);
  }

  /// kStreams adds a second, faster copy of the loop, for PlainRows. It pays where few threads take many rows, and
  /// need no long batches of loads.
  template <bool kStreams = false>
  __device__ __forceinline__ void finish(const char* staging) {
    if (column_ >= columns_) return;
#pragma unroll 1
    while (true) {
      int first = top_;
      if constexpr (kStreams) stream_whole_batches(staging, first);
      if (!kStreams || first < rows_.count) finish_rows(staging, first);
      column_ += kAcross * P::kRun;
      if (kAcross * P::kRun >= P::kTileN || column_ >= columns_) return;
      load_batch<true, true>(top_);
    }
  }

 private:
  using Run = typename Staging::template Run<P::kRun>;
  static constexpr int kAcross = least(P::kTileN / P::kRun, kThreads);
  static constexpr int kDown = least(kThreads / kAcross, kRows);
  static constexpr int kBatches = ceil_div(ceil_div(kRows, kDown), P::kRunBatch);
  static constexpr int kBatch = ceil_div(ceil_div(kRows, kDown), kBatches);

  template <bool kConstants, bool kOthers>
  __device__ __forceinline__ void load_batch(int first) {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int m = rows_[first + i * kDown];
      if constexpr (kConstants) p_.hook.load_constants(ahead_[i], tile_.g, m, tile_.n + column_);
      if constexpr (kOthers) p_.hook.load(ahead_[i], tile_.g, m, tile_.n + column_);
    }
  }

  __device__ __forceinline__ Run read(const char* staging, int row) const {
    return Staging::template read<P::kRun>(staging, least(row, kRows - 1), column_);
  }

  /// Takes the loads of the batch at `first`, and starts those of the next.
  __device__ __forceinline__ void take_batch(typename P::Loads (&loads)[kBatch], int first) {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) loads[i] = ahead_[i];
    const int next = first + kBatch * kDown;
    if (kBatches > 1 && next < rows_.count) load_batch<P::kRowConstants, true>(next);
  }

  static __device__ __forceinline__ void widen(float (&sums)[P::kRun], const Run& run) {
#pragma unroll
    for (int i = 0; i < P::kRun; ++i) sums[i] = run[i];
  }

  /// With no branch between them, the rows of a batch interleave. Reads of the staging queue behind those of the tensor
  /// cores, so each has a whole turn of the loop to arrive.
  __device__ __forceinline__ void stream_whole_batches(const char* staging, int& first) {
    float sums[kBatch][P::kRun];
    Run next[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      widen(sums[i], read(staging, first + i * kDown));
      next[i] = read(staging, first + (kBatch + i) * kDown);
    }
#pragma unroll 1
    while (first + (kBatch - 1) * kDown < rows_.count) {
      typename P::Loads loads[kBatch];
      take_batch(loads, first);
#pragma unroll
      for (int i = 0; i < kBatch; ++i, first += kDown) {
        p_.hook.finish(loads[i], sums[i], tile_.g, rows_.first + first, tile_.n + column_);
        widen(sums[i], next[i]);
        next[i] = read(staging, first + 2 * kBatch * kDown);
      }
    }
  }

  __device__ __forceinline__ void finish_rows(const char* staging, int first) {
#pragma unroll 1
    do {
      typename P::Loads loads[kBatch];
      take_batch(loads, first);
#pragma unroll
      for (int i = 0; i < kBatch; ++i, first += kDown) {
        float sums[P::kRun];
        widen(sums, read(staging, first));
        if (rows_.has(first)) p_.hook.finish(loads[i], sums, tile_.g, rows_[first], tile_.n + column_);
      }
    } while (kBatches > 1 && first < rows_.count);
  }

  const P& p_;
  Tile tile_;
  Rows rows_;
  int top_, column_, columns_;
  typename P::Loads ahead_[kBatch];
};

}  // namespace product
