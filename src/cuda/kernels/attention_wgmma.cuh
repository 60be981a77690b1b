// Flash attention on Hopper, for 16-bit heads of up to 128.
//
// Blocks are persistent. One thread feeds rings of Q, K and V tiles through TMA, running ahead into the next work item.
// Each of kConsumers warpgroups takes 64 queries. With kTakeTurns they issue their products in rotation, so that one's
// softmax hides behind another's products (Shah et al., FlashAttention-3). How they do so is a Method's business:
// see attention_halves.cuh and attention_fp8.cuh.
//
// Config: Element, kOperand, kKeySize, kValueSize, kPanels (of 64 columns), kConsumers, kKeys, kStages, kCluster,
// kTakeTurns, kOverlap, kFp8, multiply_keys() and multiply_values() (wgmma), and what RunningSoftmax reads.
#pragma once

#include "attention_fp8.cuh"
#include "attention_halves.cuh"

namespace snug {

template <typename Config>
struct WgmmaAttention {
  using Rings = AttentionRings<Config>;
  using Item = typename Rings::Item;

  static constexpr int kColumns = 64 * Config::kPanels;
  static constexpr int kLaunchRegisters = Config::kConsumers == 2 ? 168 : 128;

  /// Passes a warp's results through its own rows of the Q tile, so that each lane gets eight adjacent columns,
  /// and releases the tile.
  template <typename Epilogue>
  static SNUG_INLINE void write_results(const float (&sums)[kColumns / 2], Rings& rings, const Item& item,
                                        int first_row, int queries, const Epilogue& epilogue) {
    const int lane = ptx::lane_index();
    __syncwarp();
#pragma unroll
    for (int column = 0; column < kColumns; column += 16) {
      u32 packed[4];
      pack_weights<Config::kOperand>(packed, sums + column / 2);
      ptx::store_matrices(rings.q.address(first_row + lane % 16, column / 8 + lane / 16), packed[0], packed[1],
                          packed[2], packed[3]);
    }
    __syncwarp();
    const auto row_of = [&](int run) { return first_row + run % 4 * 4 + lane / 8; };
    const auto unit_of = [&](int run) { return run / 4 * 8 + lane % 8; };
    using Run = Pack<typename Config::Element, 8>;
    Run runs[kColumns / 16];
#pragma unroll
    for (int run = 0; run < kColumns / 16; ++run) {
      runs[run] = *static_cast<const Run*>(__cvta_shared_to_generic(rings.q.address(row_of(run), unit_of(run))));
    }
    // After the epilogue, the fence would wait for its stores.
    ptx::async_proxy_fence();
    __syncwarp();
    rings.q.release();
#pragma unroll
    for (int run = 0; run < kColumns / 16; ++run) {
      float values[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) values[i] = runs[run][i];
      const int query = item.first_query + row_of(run);
      const int column = 8 * unit_of(run);
      if (query < queries && column < Config::kValueSize) epilogue(values, item.batch, item.head, query, column);
    }
  }

  template <typename Score, typename Bias, typename KeyEnd, typename Epilogue, typename Method>
  static SNUG_INLINE void run(AttentionSizes sizes, HeadMap q, HeadMap k, HeadMap v, const Score& score,
                              const Bias& bias, const KeyEnd& key_end, const Epilogue& epilogue, const Method& method) {
    extern __shared__ __align__(16) char shared[];
    Rings rings(shared);
    if (threadIdx.x == 0) {
      ptx::prefetch_map(q.map);
      ptx::prefetch_map(k.map);
      ptx::prefetch_map(v.map);
      rings.initialize();
    }
    __syncthreads();
    if constexpr (Config::kCluster > 1) ptx::cluster_sync_after_init();
    take_turn();

    const int warp = ptx::warp_index();
    if (warp < 4) {
      ptx::set_registers<kLaunchRegisters, Config::kConsumers == 2 ? 40 : 32>();
      if (warp == 0) {
        if (ptx::elect_one()) rings.produce(sizes, q, k, v, key_end);
      } else if constexpr (Config::kKeyBias) {
        rings.scout(warp - 1, sizes, bias, key_end);
      }
    } else {
      ptx::set_registers<kLaunchRegisters, Config::kConsumers == 2 ? 232 : 160>();
      if (Config::kTakeTurns && Rings::consumer() == Config::kConsumers - 1) Rings::pass_turn();
      Rings::for_each_item(sizes, key_end, [&](const Item& item) SNUG_LAMBDA {
        float sums[kColumns / 2];
        method.attend(sums, item, sizes, rings, score, bias, key_end);
        write_results(sums, rings, item, Rings::first_row(), sizes.queries, epilogue);
      });
    }
  }
};

}  // namespace snug
