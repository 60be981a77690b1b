// Flash attention on mma.sync, for any head size.
//
// The query heads that share a key head are interleaved into one list of rows. A block takes 16 * kRowWarps of them and
// kValueTile columns of V. Its kKeyWarps warps for each 16 rows take kKeys keys each at a step, and merge at the end:
// that keeps a small problem's critical path short. The blocks along y share the keys further, as decoding needs, and
// leave partial results for merge_attention.
//
// Config: Element, kOperand, kCompensate, kKeySize, kValueSize, kValueTile, kRowWarps, kKeyWarps, kKeys, kStages,
// kCopyBytes, and what RunningSoftmax reads.
#pragma once

#include "attention.cuh"

namespace snug {

constexpr int power_of_two_from(int x) { return x <= 1 ? 1 : 2 * power_of_two_from((x + 1) / 2); }

/// For each row and split: the weighted sums, then the peak and the total weight.
template <typename Config>
constexpr int kPartialFloats = ptx::round_up(Config::kValueSize, 8) + 2;

template <typename Config>
struct MmaAttention {
  using Element = typename Config::Element;
  using Softmax = RunningSoftmax<Config>;

  static constexpr int kBytes = sizeof(Element);
  static constexpr int kThreads = 32 * Config::kRowWarps * Config::kKeyWarps;
  static constexpr int kRows = 16 * Config::kRowWarps;
  static constexpr int kStepKeys = Config::kKeys * Config::kKeyWarps;
  static constexpr int kColumns = Config::kValueTile;
  static constexpr int kKeyBytes = ptx::round_up(Config::kKeySize * kBytes, 32);
  // An odd count of 16-byte units spreads eight rows over all banks.
  static constexpr int kKeyPitch = kKeyBytes + 16;
  static constexpr int kValuePitch = kColumns * kBytes + 16;
  static constexpr int kStageBytes = kStepKeys * (kKeyPitch + kValuePitch);
  static constexpr int kResultPitch = kColumns + 8;  ///< In floats. The peak and the total follow the sums.

  /// A thread's part in copying tiles of kCount rows of kRowBytes: the same columns of every kRowStep-th row.
  template <int kCount, int kRowBytes, int kPitch>
  struct RowCopy {
    static constexpr int kUnit = Config::kCopyBytes;
    static constexpr int kLanes = power_of_two_from(ptx::least(kRowBytes / kUnit, 32));
    static constexpr int kRowStep = kThreads / kLanes;

    const int row = threadIdx.x / kLanes;
    const int byte = threadIdx.x % kLanes * kUnit;

    SNUG_INLINE const Element* own_columns(const Element* start) const { return start + byte / kBytes; }

    /// It writes zeros from `valid_bytes` and `valid_rows` on. source_at(i) gives own_columns() of row `row` + i.
    template <typename SourceAt>
    SNUG_INLINE void operator()(char* target, int valid_rows, int valid_bytes, SourceAt source_at) const {
#pragma unroll(kUnit == 16 ? 16 : 2)
      for (int i = 0; i < kCount; i += kRowStep) {
#pragma unroll 4
        for (int j = 0; j < kRowBytes; j += kLanes * kUnit) {
          if (kCount % kRowStep != 0 && row + i >= kCount) continue;
          if (kRowBytes % (kLanes * kUnit) != 0 && byte + j >= kRowBytes) continue;
          const bool valid = row + i < valid_rows && byte + j < valid_bytes;
          const Element* source = source_at(i) + j / kBytes;
          char* place = target + (row + i) * kPitch + byte + j;
          if constexpr (kUnit >= 4) {
            ptx::copy_async<kUnit>(ptx::shared_address(place), source, valid);
          } else {
            *reinterpret_cast<Pack<Element, 1>*>(place) = load<1>(source, valid);
          }
        }
      }
    }
  };

  /// With kCompensate, three TF32 products of high and low parts give float32's accuracy.
  static SNUG_INLINE void multiply(float* sums, const u32 (&a)[4], u32 b0, u32 b1) {
    if constexpr (kBytes == 2) {
      ptx::mma<Config::kOperand>(sums, a, b0, b1);
    } else {
      const auto high = [](u32 x) { return ptx::round_to_tf32(x); };
      const auto low = [&](u32 x) { return __float_as_uint(__uint_as_float(x) - __uint_as_float(high(x))); };
      const u32 a_high[4] = {high(a[0]), high(a[1]), high(a[2]), high(a[3])};
      if constexpr (Config::kCompensate) {
        ptx::mma<Config::kOperand>(sums, {low(a[0]), low(a[1]), low(a[2]), low(a[3])}, high(b0), high(b1));
        ptx::mma<Config::kOperand>(sums, a_high, low(b0), low(b1));
      }
      ptx::mma<Config::kOperand>(sums, a_high, high(b0), high(b1));
    }
  }

  static SNUG_INLINE void multiply_keys(float (&products)[Config::kKeys / 2], const char* queries, const char* keys) {
    const int lane = ptx::lane_index();
    const u32 query_row = ptx::shared_address(queries) + lane % 16 * kKeyPitch + lane / 16 * 16;
    const u32 key_row = ptx::shared_address(keys) + (lane / 16 * 8 + lane % 8) * kKeyPitch + lane / 8 % 2 * 16;
#pragma unroll 8
    for (int byte = 0; byte < kKeyBytes; byte += 32) {
      u32 a[4];
      ptx::load_matrices(a, query_row + byte);
#pragma unroll
      for (int key = 0; key < Config::kKeys; key += 16) {
        u32 b[4];
        ptx::load_matrices(b, key_row + key * kKeyPitch + byte);
        multiply(products + key / 2, a, b[0], b[1]);
        multiply(products + key / 2 + 4, a, b[2], b[3]);
      }
    }
  }

  static SNUG_INLINE void multiply_values(float (&sums)[kColumns / 2], const float (&weights)[Config::kKeys / 2],
                                          const char* values) {
    const int lane = ptx::lane_index();
    if constexpr (kBytes == 2) {
      const u32 row = ptx::shared_address(values) + lane % 16 * kValuePitch + lane / 16 * 16;
#pragma unroll
      for (int key = 0; key < Config::kKeys; key += 16) {
        u32 a[4];
        pack_weights<Config::kOperand>(a, weights + key / 2);
#pragma unroll
        for (int column = 0; column < kColumns; column += 16) {
          u32 b[4];
          ptx::load_matrices<true>(b, row + key * kValuePitch + column * 2);
          multiply(sums + column / 2, a, b[0], b[1]);
          multiply(sums + column / 2 + 4, a, b[2], b[3]);
        }
      }
    } else {
      // A lane has keys 2i and 2i + 1 where the instruction expects i and i + 4, so V's rows are taken in that order.
      const u32* row = reinterpret_cast<const u32*>(values + lane % 4 * 2 * kValuePitch) + lane / 4;
#pragma unroll
      for (int key = 0; key < Config::kKeys; key += 8) {
        const float* w = weights + key / 2;
        const u32 a[4] = {__float_as_uint(w[0]), __float_as_uint(w[2]), __float_as_uint(w[1]), __float_as_uint(w[3])};
#pragma unroll
        for (int column = 0; column < kColumns; column += 8) {
          multiply(sums + column / 2, a, row[key * kValuePitch / 4 + column],
                   row[(key + 1) * kValuePitch / 4 + column]);
        }
      }
    }
  }

  /// Merges kWidth columns of `count` partial results, `pitch` floats apart, into `values`. Returns {peak, total}.
  template <int kWidth>
  static SNUG_INLINE float2 merge(float (&values)[kWidth], const float* sums, const float* statistics, int count,
                                  int pitch) {
    float2 merged{minus_infinity(), 0};
#pragma unroll 8
    for (int part = 0; part < count; ++part) merged.x = fmaxf(merged.x, statistics[part * pitch]);
#pragma unroll 8
    for (int part = 0; part < count; ++part) {
      const float correction = Softmax::correction(statistics[part * pitch], merged.x);
      merged.y += correction * statistics[part * pitch + 1];
#pragma unroll
      for (int i = 0; i < kWidth; ++i) values[i] += correction * sums[part * pitch + i];
    }
    return merged;
  }

  /// `partials` is used only if the grid splits the keys. `spans` is null, or as ir::KeyTable::Spans says.
  template <typename Score, typename Bias, typename KeyEnd, typename Epilogue>
  static SNUG_INLINE void run(AttentionSizes sizes, HeadTensor<Element> q, HeadTensor<Element> k, HeadTensor<Element> v,
                              const Score& score, const Bias& bias, const KeyEnd& key_end, const Epilogue& epilogue,
                              float* partials, const int* spans) {
    extern __shared__ __align__(16) char shared[];
    const int lane = ptx::lane_index();
    const int row_warp = ptx::warp_index() % Config::kRowWarps;
    const int key_warp = ptx::warp_index() / Config::kRowWarps;

    // Later rows may see more keys, so they start first.
    const int all_rows = sizes.queries * sizes.group;
    const u32 row_tiles = ptx::ceil_div(all_rows, kRows);
    const int first_row = (row_tiles - 1 - blockIdx.x % row_tiles) * kRows;
    const int key_head = blockIdx.x / row_tiles % sizes.key_heads;
    const int batch = blockIdx.x / row_tiles / sizes.key_heads;
    const int first_column = Config::kValueSize > kColumns ? blockIdx.z * kColumns : 0;
    const auto query_row = [&](int row) SNUG_LAMBDA {
      const u32 position = min(first_row + row, all_rows - 1);
      const int head = key_head * sizes.group + position % sizes.group;
      const int query = position / sizes.group;
      return QueryRow{head, query, static_cast<int>(key_end(batch, head, query))};
    };
    const QueryRow rows[2] = {query_row(16 * row_warp + lane / 4), query_row(16 * row_warp + lane / 4 + 8)};
    int block_end = 0;
    for (int i = 0; i < sizes.group; ++i) {
      block_end =
          max(block_end, static_cast<int>(key_end(batch, key_head * sizes.group + i, query_row(kRows - 1).query)));
    }
    const int common_end = __reduce_min_sync(~0U, min(rows[0].key_end, rows[1].key_end));
    const int stride = gridDim.y * kStepKeys;
    int start = blockIdx.y * kStepKeys;
    if (spans != nullptr) {
      ptx::wait_for_previous_kernel();
      start += max(spans[2 * query_row(0).query], 0) / 16 * 16;
      block_end = min(block_end, spans[2 * query_row(kRows - 1).query + 1]);
    }

    const auto stage_at = [&](int stage) { return shared + kRows * kKeyPitch + stage * kStageBytes; };
    const RowCopy<kRows, kKeyBytes, kKeyPitch> copy_queries;
    const RowCopy<kStepKeys, kKeyBytes, kKeyPitch> copy_keys;
    const RowCopy<kStepKeys, kColumns * kBytes, kValuePitch> copy_values;
    const auto query_source = [&](int i) SNUG_LAMBDA {
      const QueryRow at = query_row(copy_queries.row + i);
      return copy_queries.own_columns(q.row(batch, at.head, at.query));
    };
    const Element* keys = copy_keys.own_columns(k.row(batch, key_head, start + copy_keys.row));
    const Element* values = copy_values.own_columns(v.row(batch, key_head, start + copy_values.row)) + first_column;
    const auto copy_step = [&](int first, int stage) SNUG_LAMBDA {
      if (first < block_end) {
        copy_keys(stage_at(stage), block_end - first, Config::kKeySize * kBytes,
                  [&](int i) { return keys + i * k.row_stride; });
        // With one stage, the values arrive during the softmax.
        if constexpr (Config::kStages == 1) ptx::copy_async_commit();
        copy_values(stage_at(stage) + kStepKeys * kKeyPitch, block_end - first,
                    (Config::kValueSize - first_column) * kBytes, [&](int i) { return values + i * v.row_stride; });
        keys += stride * k.row_stride;
        values += stride * v.row_stride;
      }
      ptx::copy_async_commit();
    };

    KeyBias<Config, Config::kKeys, Bias> key_bias;
    const auto load_bias = [&](int first) SNUG_LAMBDA {
      if (first < block_end) key_bias.load(bias, batch, rows[0].head, first + key_warp * Config::kKeys, sizes.keys);
    };

    compute_now(query_source(0), keys, values);
    take_turn();
    load_bias(start);
    copy_queries(shared, kRows, Config::kKeySize * kBytes, query_source);
    copy_step(start, 0);

    Softmax softmax;
    float sums[kColumns / 2] = {};
#pragma unroll 1
    for (int first = start, stage = 0; first < block_end; first += stride, stage = (stage + 1) % Config::kStages) {
      if constexpr (Config::kStages == 2) copy_step(first + stride, stage ^ 1);
      const int first_key = first + key_warp * Config::kKeys;
      ScoreTile<Config::kKeys, Score> tile;
      tile.template load<true>(score, batch, rows, first_key, sizes.keys);
      ptx::copy_async_wait<1>();
      __syncthreads();

      float scores[Config::kKeys / 2] = {};
      if (first_key < block_end) {
        multiply_keys(scores, shared + 16 * row_warp * kKeyPitch,
                      stage_at(stage) + key_warp * Config::kKeys * kKeyPitch);
        const bool biased = key_bias.add_to(scores, bias, batch, rows[0].head, first_key, sizes.keys);
        if (first_key + Config::kKeys > common_end) {
          tile.template apply<true>(scores, score, batch, rows, first_key, sizes.keys);
        } else {
          tile.template apply<false>(scores, score, batch, rows, first_key, sizes.keys);
        }
        float corrections[2];
        softmax.absorb(scores, corrections, biased);
        scale_rows(sums, corrections);
      }
      load_bias(first + stride);
      if constexpr (Config::kStages == 1) {
        ptx::copy_async_wait<0>();
        __syncthreads();
      }
      if (first_key < block_end) {
        multiply_values(sums, scores, stage_at(stage) + kStepKeys * kKeyPitch + key_warp * Config::kKeys * kValuePitch);
      }
      __syncthreads();
      if constexpr (Config::kStages == 1) copy_step(first + stride, 0);
    }

    // The results take the stages' place. If the loop never ran, the copy of Q is still in flight.
    ptx::copy_async_wait<0>();
    float* const results = reinterpret_cast<float*>(stage_at(0));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float* const row = results + (key_warp * kRows + 16 * row_warp + 8 * half + lane / 4) * kResultPitch;
#pragma unroll
      for (int column = 0; column < kColumns; column += 8) {
        store(row + column + lane % 4 * 2, {sums[column / 2 + 2 * half], sums[column / 2 + 2 * half + 1]});
      }
      store(row + kColumns, {softmax.peak[half], softmax.total(half)}, lane % 4 == 0);
    }
    __syncthreads();

    constexpr int kRuns = kColumns / Epilogue::kWidth;
    for (int run = threadIdx.x; run < kRows * kRuns; run += kThreads) {
      const int row = run / kRuns;
      const int offset = run % kRuns * Epilogue::kWidth;
      const int column = first_column + offset;
      if (first_row + row >= all_rows || column >= Config::kValueSize) continue;
      float merged_sums[Epilogue::kWidth] = {};
      const float* const result = results + row * kResultPitch;
      const float2 merged =
          merge(merged_sums, result + offset, result + kColumns, Config::kKeyWarps, kRows * kResultPitch);
      const QueryRow at = query_row(row);
      if (partials == nullptr || gridDim.y == 1) {
        // With no keys at all the result is an empty sum, not 0 / 0.
        finish(merged_sums, sizes.keys == 0 ? 1 : merged.y, epilogue, batch, at.head, at.query, column);
        continue;
      }
      const i64 position = (i64{batch} * sizes.key_heads * sizes.group + at.head) * sizes.queries + at.query;
      float* const partial = partials + (position * gridDim.y + blockIdx.y) * kPartialFloats<Config>;
#pragma unroll
      for (int i = 0; i < Epilogue::kWidth; ++i) partial[column + i] = merged_sums[i];
      store(partial + kPartialFloats<Config> - 2, {merged.x, merged.y}, column == 0);
    }
  }

  template <typename Epilogue, typename... At>
  static SNUG_INLINE void finish(float (&values)[Epilogue::kWidth], float total, const Epilogue& epilogue, At... at) {
    const float normalizer = Softmax::normalizer(total);
#pragma unroll
    for (float& value : values) value *= normalizer;
    epilogue(values, at...);
  }

  /// A block takes one row, and a thread one column at a time.
  template <typename Epilogue>
  static SNUG_INLINE void merge_attention(AttentionSizes sizes, const float* partials, int splits,
                                          const Epilogue& epilogue) {
    constexpr int kPitch = kPartialFloats<Config>;
    const int heads = sizes.key_heads * sizes.group;
    const int query = blockIdx.x % sizes.queries;
    const int head = blockIdx.x / sizes.queries % heads;
    const int batch = blockIdx.x / sizes.queries / heads;
    partials += i64{blockIdx.x} * splits * kPitch;
    take_turn();
    for (int column = threadIdx.x; column < Config::kValueSize; column += blockDim.x) {
      float value[1] = {};
      const float2 merged = merge(value, partials + column, partials + kPitch - 2, splits, kPitch);
      finish(value, merged.y, epilogue, batch, head, query, column);
    }
  }
};

}  // namespace snug
