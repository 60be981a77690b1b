// Matrix products and convolutions with cp.async and mma.sync, or FMAs for strict float32. It takes any strides and
// alignment, so it also serves Hopper where TMA cannot describe an operand.
//
// Beyond what product.cuh lists, the constants are:
//   kWarpsM, kWarpsN       a block has kWarpsM x kWarpsN x kSplit warps; the kSplit sets divide each stage's K
//   kAVector, kBVector     the elements in one aligned, contiguous copy, which never straddles an edge
//   kDenseTaps             the weights of one tap follow straight on from those of the last
// Tile extents are powers of two.
#pragma once

#include "product.cuh"

namespace product {

/// One operand's part of a stage: rows along its contiguous axis, with 16-byte chunks swizzled across the banks.
template <typename P, int kExtent, bool kAlongK, int kVector>
struct SwizzledOperand {
  static constexpr int kElement = bytes_of(P::kType);
  static constexpr int kRows = kAlongK ? kExtent : P::kTileK;
  static constexpr int kColumns = kAlongK ? P::kTileK : kExtent;
  static constexpr int kRowBytes = kColumns * kElement;
  static constexpr int kBytes = kRows * kRowBytes;
  // Each thread copies the same columns of every kDown-th row.
  static constexpr int kThreads = P::kWarpsM * P::kWarpsN * P::kSplit * 32;
  static constexpr int kAcross = kColumns / kVector;
  static constexpr int kDown = least(kThreads / kAcross, kRows);
  static constexpr int kCopies = kRows / kDown;
  static_assert(kAcross <= kThreads);

  static __device__ __forceinline__ int row(int copy) { return threadIdx.x / kAcross + copy * kDown; }
  static __device__ __forceinline__ int column() { return threadIdx.x % kAcross * kVector; }

  static __device__ __forceinline__ u32 offset(u32 row, u32 column) {
    const u32 twist = row / greatest(128 / kRowBytes, 1) % least(kRowBytes / 16, 8);
    return row * kRowBytes + (column * kElement ^ twist * 16);
  }

  /// Makes this thread's copies. source(copy, index) says whether that one is in range, and sets its element's index.
  template <typename Source>
  static __device__ __forceinline__ void copy(char* stage, const void* data, Source source) {
    if (kAcross * kDown < kThreads && threadIdx.x >= kAcross * kDown) return;
    using Single = Either<kVector * kElement == 1, unsigned char, unsigned short>;  // Too small for cp.async.
    [[maybe_unused]] Single singles[kCopies];
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      long long index;
      const bool valid = source(i, index);
      const char* from = static_cast<const char*>(data) + (valid ? index * kElement : 0);
      if constexpr (kVector * kElement >= 4) {
        copy_async<kVector * kElement>(shared_address(stage) + offset(row(i), column()), from, valid);
      } else {
        singles[i] = valid ? *reinterpret_cast<const Single*>(from) : 0;
      }
    }
    if constexpr (kVector * kElement < 4) {
#pragma unroll
      for (int i = 0; i < kCopies; ++i) *reinterpret_cast<Single*>(stage + offset(row(i), column())) = singles[i];
    }
  }

  /// Copies lines from `first` (of `lines`) and depths from `k`, which counts through all the taps.
  static __device__ __forceinline__ void load(char* stage, const P& p, const Strided& from, int g, int first, int lines,
                                              int k) {
    copy(stage, from.data, [&](int i, long long& index) {
      const int line = first + (kAlongK ? row(i) : column());
      const u32 at = k + (kAlongK ? column() : row(i));
      index = g * from.group + line * from.line + (P::kDenseTaps ? at : at % p.sizes.k) * from.k;
      if constexpr (!P::kDenseTaps) {
        u32 tap = at / p.sizes.k;
#pragma unroll
        for (int axis = P::kRank - 1; axis >= 0; --axis) {
          index += tap % p.window.axes[axis].taps * from.spatial[axis];
          tap /= p.window.axes[axis].taps;
        }
      }
      return line < lines && at < p.sizes.k * p.window.taps();
    });
  }

  static __device__ __forceinline__ const char* element(const char* stage, int line, int k) {
    return stage + (kAlongK ? offset(line, k) : offset(k, line));
  }

  /// Four bytes of one line, from depth `k`.
  static __device__ __forceinline__ u32 word(const char* stage, int line, int k) {
    if constexpr (kElement == 4) return *reinterpret_cast<const u32*>(element(stage, line, k));
    const auto at = [&](int i) -> u32 { return static_cast<unsigned char>(*element(stage, line, k + i)); };
    return at(0) | at(1) << 8 | at(2) << 16 | at(3) << 24;
  }

  /// Lines 0-7 and 8-15 from `line`, for the 16 bytes of depth from `k`, then for the next 16, as mma() takes them.
  static __device__ __forceinline__ void fragment(u32 (&r)[4], const char* stage, int line, int k) {
    constexpr int kHalf = 16 / kElement;
    const int lane = lane_index();
    if constexpr (kAlongK) {
      load_matrices(r, shared_address(element(stage, line + lane % 16, k + lane / 16 * kHalf)));
    } else if constexpr (kElement == 2) {
      load_matrices<true>(r, shared_address(element(stage, line + (lane & 8), k + lane % 8 + lane / 16 * kHalf)));
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        r[i] = word(stage, line + lane / 4 + i % 2 * 8, k + lane % 4 * (4 / kElement) + i / 2 * kHalf);
      }
    }
    if constexpr (P::kType == Operand::TF32) {
#pragma unroll
      for (int i = 0; i < 4; ++i) r[i] = round_to_tf32(r[i]);
    }
  }

  /// Four floats of one line, from depth `k`.
  static __device__ __forceinline__ float4 floats(const char* stage, int line, int k) {
    if constexpr (kAlongK) return *reinterpret_cast<const float4*>(element(stage, line, k));
    const auto at = [&](int i) { return *reinterpret_cast<const float*>(element(stage, line, k + i)); };
    return make_float4(at(0), at(1), at(2), at(3));
  }
};

/// Gathers the windows of a tile's output pixels as the rows of A.
template <typename P, typename A>
class PixelGather {
 public:
  __device__ __forceinline__ PixelGather(const P& p, const Strided& from, const Tile& tile) : p_(p), from_(from) {
#pragma unroll
    for (int i = 0; i < A::kCopies; ++i) {
      const int image = p.window.locate(least(tile.m + A::row(i), p.sizes.m - 1), corners_[i]);
      starts_[i] = tile.g * from.group + image * from.line + distance(corners_[i]);
    }
  }

  __device__ __forceinline__ void load(char* stage, int k) const {
    const u32 at = k + A::column();
    const u32 tap = at / p_.sizes.k;
    int offset[kAxes];
    p_.window.tap_offset(tap, offset);
    const long long shift = distance(offset) + (at - tap * p_.sizes.k);
    A::copy(stage, from_.data, [&](int i, long long& index) {
      bool valid = tap < p_.window.taps();
#pragma unroll
      for (int axis = 0; axis < P::kRank; ++axis) {
        valid &= static_cast<u32>(corners_[i][axis] + offset[axis]) < p_.window.axes[axis].input;
      }
      index = starts_[i] + shift;
      return valid;
    });
  }

 private:
  static constexpr int kAxes = greatest(P::kRank, 1);

  __device__ __forceinline__ long long distance(const int (&position)[kAxes]) const {
    long long sum = 0;
#pragma unroll
    for (int axis = 0; axis < P::kRank; ++axis) sum += position[axis] * from_.spatial[axis];
    return sum;
  }

  const P& p_;
  const Strided& from_;
  long long starts_[A::kCopies];
  int corners_[A::kCopies][kAxes];
};

/// A warp's share of a tile, as 16x16 tiles of accumulators.
template <typename P, typename A, typename B>
class WarpTile {
 public:
  __device__ __forceinline__ explicit WarpTile(int warp)
      : top_(warp % P::kWarpsM * kDown * 16),
        left_(warp / P::kWarpsM % P::kWarpsN * kAcross * 16),
        slice_(warp / (P::kWarpsM * P::kWarpsN)) {}

  __device__ __forceinline__ void multiply(const char* a, const char* b) {
    constexpr int kDepth = P::kTileK / P::kSplit;
    if constexpr (P::kType == Operand::F32) {
#pragma unroll 2
      for (int k = 0; k < kDepth; k += 4) step_with_fma(a, b, slice_ * kDepth + k);
    } else {
#pragma unroll
      for (int k = 0; k < kDepth; k += 32 / A::kElement) step_with_mma(a, b, slice_ * kDepth + k);
    }
  }

  template <typename Staging>
  __device__ __forceinline__ void stage(char* staging) const {
#pragma unroll
    for (int i = 0; i < 2 * kDown; ++i) {
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        const u32 offset = Staging::offset(top_ + 8 * i + lane_index() / 4, left_ / 16 + j, lane_index() % 4);
        *reinterpret_cast<float4*>(staging + slice_ * Staging::kSliceBytes + offset) =
            Staging::row_of(sums_[i / 2][j], i % 2);
      }
    }
  }

 private:
  static constexpr int kDown = P::kTileM / P::kWarpsM / 16;
  static constexpr int kAcross = P::kTileN / P::kWarpsN / 16;

  __device__ __forceinline__ void step_with_mma(const char* a, const char* b, int k) {
    u32 rows[kDown][4];
#pragma unroll
    for (int i = 0; i < kDown; ++i) A::fragment(rows[i], a, top_ + 16 * i, k);
#pragma unroll
    for (int j = 0; j < kAcross; ++j) {
      u32 columns[4];
      B::fragment(columns, b, left_ + 16 * j, k);
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        mma<P::kType>(&sums_[i][j][0], rows[i], columns[0], columns[2]);
        mma<P::kType>(&sums_[i][j][4], rows[i], columns[1], columns[3]);
      }
    }
  }

  /// Keeps the accumulators in the layout of mma().
  __device__ __forceinline__ void step_with_fma(const char* a, const char* b, int k) {
    float4 rows[2 * kDown];
#pragma unroll
    for (int i = 0; i < 2 * kDown; ++i) rows[i] = A::floats(a, top_ + 8 * i + lane_index() / 4, k);
#pragma unroll
    for (int j = 0; j < 4 * kAcross; ++j) {
      const float4 column = B::floats(b, left_ + j / 2 * 8 + lane_index() % 4 * 2 + j % 2, k);
#pragma unroll
      for (int i = 0; i < 2 * kDown; ++i) {
        auto& sum = sums_[i / 2][j / 4][j / 2 % 2 * 4 + i % 2 * 2 + j % 2];
        sum = fmaf(rows[i].x, column.x, sum);
        sum = fmaf(rows[i].y, column.y, sum);
        sum = fmaf(rows[i].z, column.z, sum);
        sum = fmaf(rows[i].w, column.w, sum);
      }
    }
  }

  int top_, left_, slice_;
  typename P::Sum sums_[kDown][kAcross][8] = {};
};

template <typename Constants, typename Hook>
__device__ __forceinline__ void run_mma(const Sizes& sizes, const Window<Constants::kRank>& window, const Hook& hook,
                                        const Strided& a, const Strided& b) {
  extern __shared__ __align__(128) char mma_shared[];
  using P = Problem<Constants, Hook>;
  using A = SwizzledOperand<P, P::kTileM, P::kAAlongK, P::kAVector>;
  using B = SwizzledOperand<P, P::kTileN, P::kBAlongK, P::kBVector>;
  using Staging = FloatStaging<P::kTileM, P::kTileN, P::kSplit>;

  const P p{{}, sizes, window, hook};
  const Tile tile = TileOrder<P::kTileM, P::kTileN>(sizes)[blockIdx.x];
  int begin = 0;
  int end = sizes.k * window.taps();
  if constexpr (P::kSkipsTaps) window.skip_padding(tile.m, least(tile.m + P::kTileM, sizes.m), begin, end);
  const int steps = ceil_div(end - begin, P::kTileK);
  const PixelGather<P, A> pixels(p, a, tile);
  const auto a_stage = [&](int stage) { return mma_shared + stage * (A::kBytes + B::kBytes); };
  const auto load_b = [&](int step, int stage) {
    B::load(a_stage(stage) + A::kBytes, p, b, tile.g, tile.n, sizes.n, begin + step * P::kTileK);
  };
  const auto load = [&](int step, int stage, bool with_b) {
    if (step < steps) {
      if constexpr (P::kRank > 0) {
        pixels.load(a_stage(stage), begin + step * P::kTileK);
      } else {
        A::load(a_stage(stage), p, a, tile.g, tile.m, sizes.m, step * P::kTileK);
      }
      if (with_b) load_b(step, stage);
    }
    copy_async_commit();
  };

  constexpr bool kStartsEarly = P::kBEarly && __CUDA_ARCH__ >= 900;
#pragma unroll 1
  for (int step = 0; kStartsEarly && step < least(P::kStages - 1, steps); ++step) load_b(step, step);
  wait_for_previous_kernel();
  allow_next_kernel();
  WarpTile<P, A, B> sums(warp_index());
#pragma unroll 1
  for (int step = 0; step < P::kStages - 1; ++step) load(step, step, !kStartsEarly);
#pragma unroll 1
  for (int step = 0, stage = 0, vacant = P::kStages - 1; step < steps; ++step) {
    copy_async_wait<P::kStages - 2>();
    __syncthreads();
    load(step + P::kStages - 1, vacant, true);
    sums.multiply(a_stage(stage), a_stage(stage) + A::kBytes);
    vacant = stage;
    stage = stage + 1 == P::kStages ? 0 : stage + 1;
  }

  __syncthreads();
  sums.template stage<Staging>(mma_shared);
  const PlainRows rows(window, tile.m, 0, least(P::kTileM, sizes.m - tile.m));
  Epilogue<P, Staging, PlainRows, P::kTileM, A::kThreads> epilogue(p, tile, rows, threadIdx.x);
  epilogue.load_constants();
  epilogue.load();
  __syncthreads();
  epilogue.finish(mma_shared);
}

}  // namespace product
