// Attention of one query over the rows of a pool that a table lists: a decoding step over a paged cache.
//
// It does one multiplication for each element read, so it needs loads in flight, not tensor cores. A block takes one
// head of one sequence. A team of kLanes lanes takes a key, and has kUnroll keys and values under way at once, with a
// softmax of its own; the teams merge at the end.
//
// Config: Element, kKeySize, kValueSize, kVector (elements in a load), kLanes, kUnroll, kThreads, and what
// RunningSoftmax reads.
#pragma once

#include "attention.cuh"

namespace snug {

template <typename Config>
struct PagedAttention {
  using Element = typename Config::Element;
  using Softmax = RunningSoftmax<Config>;

  static constexpr int kVector = Config::kVector;
  static constexpr int kLanes = Config::kLanes;
  static constexpr int kUnroll = Config::kUnroll;
  static constexpr int kTeams = Config::kThreads / kLanes;
  static constexpr int kWarps = Config::kThreads / 32;

  /// A lane's share of a row of kSize elements: every kLanes-th vector.
  template <int kSize>
  struct Share {
    static constexpr int kVectors = ptx::ceil_div(kSize, kLanes* kVector);
    static constexpr int kCount = kVectors * kVector;
    Pack<Element, kVector> vectors[kVectors];

    static SNUG_INLINE int column(int i) {
      return (i / kVector * kLanes + threadIdx.x % kLanes) * kVector + i % kVector;
    }
    SNUG_INLINE float operator[](int i) const { return vectors[i / kVector][i % kVector]; }
    SNUG_INLINE void read(const Element* row, bool valid) {
#pragma unroll
      for (int i = 0; i < kCount; i += kVector) {
        vectors[i / kVector] = load<kVector>(row + column(i), valid && (kCount * kLanes == kSize || column(i) < kSize));
      }
    }
  };
  using Key = Share<Config::kKeySize>;
  using Value = Share<Config::kValueSize>;

  struct Partial {
    float peak = minus_infinity();
    float total = 0;
    float sums[Value::kCount] = {};

    SNUG_INLINE void raise_to(float next) {
      const float correction = Softmax::correction(peak, next);
      peak = next;
      total *= correction;
#pragma unroll
      for (float& sum : sums) sum *= correction;
    }
  };

  /// Combines the lanes kFirst, 2 * kFirst, ... apart, below kEnd.
  template <int kFirst, int kEnd, typename Combine>
  static SNUG_INLINE float across(float value, Combine combine) {
#pragma unroll
    for (int apart = kFirst; apart < kEnd; apart *= 2) value = combine(value, __shfl_xor_sync(~0U, value, apart));
    return value;
  }
  template <int kFirst, int kEnd>
  static SNUG_INLINE float sum_across(float value) {
    return across<kFirst, kEnd>(value, [](float a, float b) { return a + b; });
  }

  template <typename Epilogue>
  static SNUG_INLINE void merge_and_finish(Partial& own, const Epilogue& epilogue, int batch, int head) {
    __shared__ float peaks[kWarps];
    __shared__ float totals[kWarps];
    __shared__ float sums[kWarps][Config::kValueSize];
    own.raise_to(across<kLanes, 32>(own.peak, [](float a, float b) { return fmaxf(a, b); }));
    const int warp = ptx::warp_index();
    peaks[warp] = own.peak;
    totals[warp] = sum_across<kLanes, 32>(own.total);
#pragma unroll
    for (int i = 0; i < Value::kCount; ++i) {
      const float sum = sum_across<kLanes, 32>(own.sums[i]);
      if (ptx::lane_index() < kLanes && Value::column(i) < Config::kValueSize) sums[warp][Value::column(i)] = sum;
    }
    __syncthreads();

    for (int column = threadIdx.x; column < Config::kValueSize; column += Config::kThreads) {
      float peak = minus_infinity();
#pragma unroll
      for (const float other : peaks) peak = fmaxf(peak, other);
      float total = 0;
      float result[1] = {};
#pragma unroll
      for (int other = 0; other < kWarps; ++other) {
        const float correction = Softmax::correction(peaks[other], peak);
        total += correction * totals[other];
        result[0] += correction * sums[other][column];
      }
      result[0] *= Softmax::normalizer(total);
      epilogue(result, batch, head, 0, column);
    }
  }

  template <typename Score, typename Epilogue>
  static SNUG_INLINE void run(AttentionSizes sizes, HeadTensor<Element> q, HeadTensor<Element> k, HeadTensor<Element> v,
                              const int* table, u32 pool_rows, const Score& score, const Epilogue& epilogue) {
    const int head = blockIdx.x % sizes.key_heads;
    const int batch = blockIdx.x / sizes.key_heads;
    const int team = threadIdx.x / kLanes;
    const auto key_at = [&](int first, int i) { return first + i * kTeams + team; };
    table += i64{batch} * sizes.keys;
    u32 rows[kUnroll];
    const auto look_up = [&](int first) SNUG_LAMBDA {
#pragma unroll
      for (int i = 0; i < kUnroll; ++i) rows[i] = key_at(first, i) < sizes.keys ? table[key_at(first, i)] : -1;
    };

    compute_now(table, q.row(batch, head, 0));
    yield_turn();
    look_up(0);
    Key query;
    query.read(q.row(batch, head, 0), true);

    Partial own;
#pragma unroll 1
    for (int first = 0; __any_sync(~0U, rows[0] < pool_rows); first += kUnroll * kTeams) {
      bool valid[kUnroll];
      Key keys[kUnroll];
      Value values[kUnroll];
      typename Score::Loads loads[kUnroll];
#pragma unroll
      for (int i = 0; i < kUnroll; ++i) {
        valid[i] = rows[i] < pool_rows;
        keys[i].read(k.row(0, head, rows[i]), valid[i]);
        values[i].read(v.row(0, head, rows[i]), valid[i]);
        score.load_constants(loads[i], batch, head, 0, valid[i] ? key_at(first, i) : 0);
        score.load(loads[i], batch, head, 0, valid[i] ? key_at(first, i) : 0);
      }
      look_up(first + kUnroll * kTeams);

      float scores[kUnroll];
      float peak = own.peak;
#pragma unroll
      for (int i = 0; i < kUnroll; ++i) {
        float product = 0;
#pragma unroll
        for (int j = 0; j < Key::kCount; ++j) product = fmaf(query[j], keys[i][j], product);
        scores[i] = sum_across<1, kLanes>(product);
        score.finish(loads[i], scores + i, batch, head, 0, valid[i] ? key_at(first, i) : 0);
        if (!valid[i]) scores[i] = minus_infinity();
        peak = fmaxf(peak, scores[i]);
      }
      own.raise_to(peak);
#pragma unroll
      for (int i = 0; i < kUnroll; ++i) {
        const float weight = Softmax::weight(scores[i], peak);
        own.total += weight;
#pragma unroll
        for (int j = 0; j < Value::kCount; ++j) own.sums[j] = fmaf(weight, values[i][j], own.sums[j]);
      }
    }
    merge_and_finish(own, epilogue, batch, head);
  }
};

}  // namespace snug
