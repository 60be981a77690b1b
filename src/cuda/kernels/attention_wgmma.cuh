// Flash attention on Hopper, for 16-bit heads of up to 128.
//
// Blocks are persistent. One thread feeds rings of Q, K and V tiles through TMA, running ahead into the next work item.
// Each of kConsumers warpgroups takes 64 queries, and works on one tile's softmax while the tensor cores multiply the
// previous tile by V. With kTakeTurns the warpgroups also issue their products in rotation, so that one's softmax hides
// behind another's products (Shah et al., FlashAttention-3).
//
// Config: Element, kOperand, kKeySize, kValueSize, kPanels (of 64 columns), kConsumers, kKeys, kStages, kTakeTurns,
// multiply_keys() and multiply_values() (wgmma), and what RunningSoftmax reads.
#pragma once

#include "attention.cuh"
#include "ptx_sm90.cuh"

namespace snug {

/// A map over (column, row, head, batch). A step of zero broadcasts that axis.
struct HeadMap {
  const ptx::TensorMap& map;
  int head_step;
  int batch_step;
};

template <typename Config>
struct WgmmaAttention {
  using Softmax = RunningSoftmax<Config>;

  static constexpr int kRowBytes = 128;
  static constexpr int kRows = 64 * Config::kConsumers;
  static constexpr int kKeys = Config::kKeys;
  static constexpr int kColumns = 64 * Config::kPanels;
  static constexpr int kLaunchRegisters = Config::kConsumers == 2 ? 168 : 128;

  /// A ring of tiles, each of kPanels panels of kTileRows swizzled rows, with a full and an empty barrier for each.
  template <int kStages, int kTileRows>
  struct Tiles : ptx::Ring<kStages> {
    static constexpr int kPanelBytes = kTileRows * kRowBytes;
    static constexpr int kTileBytes = Config::kPanels * kPanelBytes;

    u32 base;
    u32 barriers;

    SNUG_INLINE Tiles(u32 base, u32 barriers) : base(base), barriers(barriers) {}
    SNUG_INLINE u32 end() const { return base + kStages * kTileBytes; }
    SNUG_INLINE u32 barriers_end() const { return barriers + kStages * 16; }
    SNUG_INLINE u32 tile() const { return base + this->stage * kTileBytes; }
    SNUG_INLINE u32 full() const { return barriers + this->stage * 16; }

    SNUG_INLINE void initialize() const {
      for (int stage = 0; stage < kStages; ++stage) {
        ptx::barrier_init(barriers + stage * 16, 1);
        ptx::barrier_init(barriers + stage * 16 + 8, 4 * Config::kConsumers);
      }
    }

    SNUG_INLINE void fill(const HeadMap& source, int batch, int head, int row) {
      ptx::barrier_wait(full() + 8, this->parity ^ 1);
      ptx::barrier_arrive_expecting(full(), kTileBytes);
#pragma unroll
      for (int panel = 0; panel < Config::kPanels; ++panel) {
        ptx::load_box(tile() + panel * kPanelBytes, source.map, full(), 64 * panel, row, head * source.head_step,
                      batch * source.batch_step);
      }
      this->advance();
    }

    SNUG_INLINE void acquire() const { ptx::barrier_wait(full(), this->parity); }
    SNUG_INLINE void release() {
      if (ptx::lane_index() == 0) ptx::barrier_arrive(full() + 8);
      this->advance();
    }
  };

  struct Rings {
    Tiles<2, kRows> q;
    Tiles<Config::kStages, kKeys> k;
    Tiles<Config::kStages, kKeys> v;

    SNUG_INLINE Rings(u32 base, u32 barriers)
        : q(base, barriers), k(q.end(), q.barriers_end()), v(k.end(), k.barriers_end()) {}
  };

  struct Item {
    int batch;
    int head;
    int first_query;
    int tiles;  ///< At least one.
  };

  template <typename KeyEnd, typename Visit>
  static SNUG_INLINE void for_each_item(AttentionSizes sizes, const KeyEnd& key_end, Visit visit) {
    const u32 query_tiles = ptx::ceil_div(sizes.queries, kRows);
    const u32 heads = sizes.key_heads * sizes.group;
#pragma unroll 1
    for (u32 position = blockIdx.x; position < query_tiles * heads * sizes.batch; position += gridDim.x) {
      Item item;
      item.batch = position / query_tiles / heads;
      item.head = position / query_tiles % heads;
      // Heads start at different tiles, so that a block meets long and short causal rows alike.
      item.first_query = (position + position / query_tiles) % query_tiles * kRows;
      const int end = key_end(item.batch, item.head, min(item.first_query + kRows, sizes.queries) - 1);
      item.tiles = max(ptx::ceil_div(end, kKeys), 1);
      visit(item);
    }
  }

  static SNUG_INLINE void multiply_keys(float (&scores)[kKeys / 2], const Rings& rings, int consumer) {
    const u64 q = ptx::matrix_descriptor<kRowBytes>(rings.q.tile() + consumer * 64 * kRowBytes);
    const u64 k = ptx::matrix_descriptor<kRowBytes>(rings.k.tile());
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < ptx::ceil_div(Config::kKeySize, 16); ++step) {
      Config::multiply_keys(scores, q + (step / 4 * kRows * kRowBytes + step % 4 * 32) / 16,
                            k + (step / 4 * kKeys * kRowBytes + step % 4 * 32) / 16, step > 0);
    }
    ptx::wgmma_commit();
  }

  static SNUG_INLINE void multiply_values(float (&sums)[kColumns / 2], const u32 (&weights)[kKeys / 16][4],
                                          const Rings& rings, bool accumulate) {
    const u64 v = ptx::matrix_descriptor<kRowBytes>(rings.v.tile(), kKeys * kRowBytes);
    rings.v.acquire();
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
      Config::multiply_values(sums, weights[step], v + step * kRowBytes, accumulate || step > 0);
    }
    ptx::wgmma_commit();
  }

  /// Passes a warp's results through its own rows of the Q tile, so that each lane gets eight adjacent columns,
  /// and releases the tile.
  template <typename Epilogue>
  static SNUG_INLINE void write_results(const float (&sums)[kColumns / 2], Tiles<2, kRows>& q, const Item& item,
                                        int first_row, int queries, const Epilogue& epilogue) {
    const int lane = ptx::lane_index();
    const auto address = [&](int row, int unit) {
      return q.tile() + (unit / 8 * kRows + first_row + row) * kRowBytes + (unit % 8 ^ row % 8) * 16;
    };
#pragma unroll
    for (int column = 0; column < kColumns; column += 16) {
      u32 packed[4];
      pack_weights<Config::kOperand>(packed, sums + column / 2);
      ptx::store_matrices(address(lane % 16, column / 8 + lane / 16), packed[0], packed[1], packed[2], packed[3]);
    }
    __syncwarp();
    const auto row_of = [&](int run) { return run % 4 * 4 + lane / 8; };
    const auto unit_of = [&](int run) { return run / 4 * 8 + lane % 8; };
    using Run = Pack<typename Config::Element, 8>;
    Run runs[kColumns / 16];
#pragma unroll
    for (int run = 0; run < kColumns / 16; ++run) {
      runs[run] = *static_cast<const Run*>(__cvta_shared_to_generic(address(row_of(run), unit_of(run))));
    }
    // After the epilogue, the fence would wait for its stores.
    ptx::async_proxy_fence();
    __syncwarp();
    q.release();
#pragma unroll
    for (int run = 0; run < kColumns / 16; ++run) {
      float values[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) values[i] = runs[run][i];
      const int query = item.first_query + first_row + row_of(run);
      const int column = 8 * unit_of(run);
      if (query < queries && column < Config::kValueSize) epilogue(values, item.batch, item.head, query, column);
    }
  }

  template <typename Score, typename Bias, typename KeyEnd, typename Epilogue>
  static SNUG_INLINE void consume(AttentionSizes sizes, Rings& rings, const Score& score, const Bias& bias,
                                  const KeyEnd& key_end, const Epilogue& epilogue) {
    const int first_row = 16 * (ptx::warp_index() - 4);
    const int consumer = first_row / 64;
    const auto pass_turn = [&] {
      if constexpr (Config::kTakeTurns) ptx::named_barrier_arrive(1 + (consumer + 1) % Config::kConsumers, 256);
    };
    if (consumer == Config::kConsumers - 1) pass_turn();

    for_each_item(sizes, key_end, [&](const Item& item) SNUG_LAMBDA {
      const auto query_row = [&](int row) SNUG_LAMBDA {
        const int query = min(item.first_query + first_row + row, sizes.queries - 1);
        return QueryRow{item.head, query, static_cast<int>(key_end(item.batch, item.head, query))};
      };
      const QueryRow rows[2] = {query_row(ptx::lane_index() / 4), query_row(ptx::lane_index() / 4 + 8)};
      const int common_end = query_row(0).key_end;
      Softmax softmax;
      float scores[kKeys / 2];
      float sums[kColumns / 2];
      u32 weights[kKeys / 16][4];
      float corrections[2];
      KeyBias<Config, kKeys, Bias> key_bias;

      const auto absorb = [&](int first_key) SNUG_LAMBDA {
        ptx::pin_registers(scores);
        rings.k.release();
        const bool biased = key_bias.add_to(scores, bias, item.batch, item.head, first_key, sizes.keys);
        ScoreTile<kKeys, Score> tile;
        if (first_key + kKeys > common_end) {
          tile.template load<true>(score, item.batch, rows, first_key, sizes.keys);
          tile.template apply<true>(scores, score, item.batch, rows, first_key, sizes.keys);
        } else {
          tile.template load<false>(score, item.batch, rows, first_key, sizes.keys);
          tile.template apply<false>(scores, score, item.batch, rows, first_key, sizes.keys);
        }
        softmax.absorb(scores, corrections, biased);
      };
      const auto pack = [&]() SNUG_LAMBDA {
#pragma unroll
        for (int step = 0; step < kKeys / 16; ++step) pack_weights<Config::kOperand>(weights[step], scores + 8 * step);
      };
      const auto finish_values = [&]() SNUG_LAMBDA {
        ptx::wgmma_wait<0>();
        ptx::pin_registers(sums);
        rings.v.release();
      };

      key_bias.load(bias, item.batch, item.head, 0, sizes.keys);
      rings.q.acquire();
      rings.k.acquire();
      multiply_keys(scores, rings, consumer);
      ptx::wgmma_wait<0>();
      absorb(0);
      pack();
      if (item.tiles > 1) rings.k.acquire();
#pragma unroll 1
      for (int tile = 1; tile < item.tiles; ++tile) {
        key_bias.load(bias, item.batch, item.head, tile * kKeys, sizes.keys);
        if constexpr (Config::kTakeTurns) ptx::named_barrier_sync(1 + consumer, 256);
        multiply_keys(scores, rings, consumer);
        multiply_values(sums, weights, rings, tile > 1);
        pass_turn();
        ptx::wgmma_wait<1>();
        absorb(tile * kKeys);
        // Only a branch here keeps the assembler from moving the next wait ahead of the softmax that should hide it.
        ptx::pin_registers(scores);
        if (tile + 1 < item.tiles) rings.k.acquire();
        finish_values();
        pack();
        if (__any_sync(~0U, corrections[0] != 1 || corrections[1] != 1)) scale_rows(sums, corrections);
      }
      multiply_values(sums, weights, rings, item.tiles > 1);
      const float normalizers[2] = {Softmax::normalizer(softmax.total(0)), Softmax::normalizer(softmax.total(1))};
      finish_values();
      scale_rows(sums, normalizers);
      write_results(sums, rings.q, item, first_row, sizes.queries, epilogue);
    });
  }

  template <typename Score, typename Bias, typename KeyEnd, typename Epilogue>
  static SNUG_INLINE void run(AttentionSizes sizes, HeadMap q, HeadMap k, HeadMap v, const Score& score,
                              const Bias& bias, const KeyEnd& key_end, const Epilogue& epilogue) {
    extern __shared__ __align__(16) char shared[];
    // Swizzled tiles start at a multiple of 1,024 bytes. The barriers fit in the gap before them.
    constexpr int kBarrierBytes = 16 * (2 + 2 * Config::kStages);
    const u32 barriers = ptx::shared_address(shared);
    Rings rings((barriers + kBarrierBytes + 1023) & ~1023U, barriers);
    if (threadIdx.x == 0) {
      ptx::prefetch_map(q.map);
      ptx::prefetch_map(k.map);
      ptx::prefetch_map(v.map);
      rings.q.initialize();
      rings.k.initialize();
      rings.v.initialize();
      ptx::barrier_init_fence();
    }
    __syncthreads();
    take_turn();

    if (ptx::warp_index() < 4) {
      ptx::set_registers<kLaunchRegisters, Config::kConsumers == 2 ? 40 : 32>();
      if (ptx::warp_index() != 0 || !ptx::elect_one()) return;
      for_each_item(sizes, key_end, [&](const Item& item) SNUG_LAMBDA {
        const int key_head = item.head / sizes.group;
        rings.q.fill(q, item.batch, item.head, item.first_query);
        rings.k.fill(k, item.batch, key_head, 0);
        for (int tile = 0; tile < item.tiles; ++tile) {
          if (tile + 1 < item.tiles) rings.k.fill(k, item.batch, key_head, (tile + 1) * kKeys);
          rings.v.fill(v, item.batch, key_head, tile * kKeys);
        }
      });
    } else {
      ptx::set_registers<kLaunchRegisters, Config::kConsumers == 2 ? 232 : 160>();
      consume(sizes, rings, score, bias, key_end, epilogue);
    }
  }
};

}  // namespace snug
