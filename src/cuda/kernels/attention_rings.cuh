// The shared memory of Hopper's attention kernel, its work items, and the warps that feed it. See attention_wgmma.cuh.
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

constexpr int kSwizzledRowBytes = 128;
/// The keys in a tile of E4M3, and its columns.
constexpr int kFp8TileSide = 128;
/// A tile of V is then transposed, and has eight more rows of ones, which sum the weights.
constexpr int kFp8ValueRows = kFp8TileSide + 8;

/// A lane's two rows, and the keys that all the rows of its warp see.
struct WarpRows {
  QueryRow own[2];
  int common_end;
};

/// A ring of tiles, each of kPanels panels of kRows swizzled rows, with a full and an empty barrier for each. The
/// kBlocks blocks of a cluster get the same tiles, and each loads a part of the rows for all.
template <int kStages, int kPanels, int kRows, int kBlocks>
struct TileRing : ptx::Ring<kStages> {
  static constexpr int kPanelBytes = kRows * kSwizzledRowBytes;
  static constexpr int kTileBytes = kPanels * kPanelBytes;

  u32 base;
  u32 barriers;

  SNUG_INLINE TileRing(u32 base, u32 barriers) : base(base), barriers(barriers) {}
  SNUG_INLINE u32 end() const { return base + kStages * kTileBytes; }
  SNUG_INLINE u32 barriers_end() const { return barriers + kStages * 16; }
  SNUG_INLINE u32 tile() const { return base + this->stage * kTileBytes; }
  SNUG_INLINE u32 full() const { return barriers + this->stage * 16; }

  /// The address of a row's 16-byte unit.
  SNUG_INLINE u32 address(int row, int unit) const {
    return tile() + (unit / 8 * kRows + row) * kSwizzledRowBytes + (unit % 8 ^ row % 8) * 16;
  }

  SNUG_INLINE void initialize(int writers, int reading_warps) const {
    for (int stage = 0; stage < kStages; ++stage) {
      ptx::barrier_init(barriers + stage * 16, writers);
      ptx::barrier_init(barriers + stage * 16 + 8, reading_warps * kBlocks);
    }
  }

  SNUG_INLINE void wait_for_room() const { ptx::barrier_wait(full() + 8, this->parity ^ 1); }

  SNUG_INLINE void fill(const HeadMap& source, int batch, int head, int row) {
    const int first = blockIdx.x % kBlocks * (kRows / kBlocks);
    wait_for_room();
    ptx::barrier_arrive_expecting(full(), kTileBytes);
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      ptx::load_box<kBlocks>(tile() + panel * kPanelBytes + first * kSwizzledRowBytes, source.map, full(), 64 * panel,
                             row + first, head * source.head_step, batch * source.batch_step);
    }
    this->advance();
  }

  /// A block must not end while another may still arrive on its barriers.
  SNUG_INLINE void drain() {
    for (int i = 0; kBlocks > 1 && i < kStages; ++i, this->advance()) wait_for_room();
  }

  SNUG_INLINE void acquire() const { ptx::barrier_wait(full(), this->parity); }
  SNUG_INLINE void release() {
    if constexpr (kBlocks > 1) {
      if (ptx::lane_index() < kBlocks) ptx::barrier_arrive_in_block(full() + 8, ptx::lane_index());
    } else if (ptx::lane_index() == 0) {
      ptx::barrier_arrive(full() + 8);
    }
    this->advance();
  }
};

template <typename Config>
struct AttentionRings {
  static constexpr int kRows = 64 * Config::kConsumers;
  static constexpr int kKeys = Config::kKeys;
  static constexpr int kKeyPanels = Config::kFp8 ? 1 : Config::kPanels;
  static constexpr int kValueRows = Config::kFp8 ? kFp8ValueRows : kKeys;
  /// The warps that look for tiles with a key bias, and so spare the consumers all others.
  static constexpr int kScouts = Config::kKeyBias ? 3 : 0;
  static constexpr int kNoteBytes = 32;
  static constexpr int kBarrierBytes = 16 * (2 + 2 * Config::kStages);

  struct Item {
    int batch;
    int head;
    int first_query;
    int tiles;  ///< At least one.
  };

  u32* notes;  ///< For each stage of Q, a word from each scout.
  TileRing<2, Config::kPanels, kRows, 1> q;
  TileRing<Config::kStages, kKeyPanels, kKeys, Config::kCluster> k;
  TileRing<Config::kStages, kKeyPanels, kValueRows, Config::kCluster> v;

  // Swizzled tiles start at a multiple of 1,024 bytes. The notes and barriers fit in the gap before them.
  SNUG_INLINE explicit AttentionRings(char* shared)
      : notes(reinterpret_cast<u32*>(shared)),
        q((ptx::shared_address(shared) + kNoteBytes + kBarrierBytes + 1023) & ~1023U,
          ptx::shared_address(shared) + kNoteBytes),
        k(q.end(), q.barriers_end()),
        v(k.end(), k.barriers_end()) {}

  SNUG_INLINE void initialize() const {
    q.initialize(1 + kScouts, 4 * Config::kConsumers);
    k.initialize(1, 4 * Config::kConsumers);
    v.initialize(1, 4 * Config::kConsumers);
    ptx::barrier_init_fence();
  }

  template <typename KeyEnd, typename Visit>
  static SNUG_INLINE void for_each_item(AttentionSizes sizes, const KeyEnd& key_end, Visit visit) {
    constexpr int kClusterRows = kRows * Config::kCluster;
    const u32 query_tiles = ptx::ceil_div(sizes.queries, kClusterRows);
    const u32 heads = sizes.key_heads * sizes.group;
    const u32 count = query_tiles * heads * sizes.batch;
#pragma unroll 1
    for (u32 position = blockIdx.x / Config::kCluster; position < count; position += gridDim.x / Config::kCluster) {
      Item item;
      item.batch = position / query_tiles / heads;
      item.head = position / query_tiles % heads;
      // Heads start at different tiles, so that a block meets long and short causal rows alike.
      const int first_query = (position + position / query_tiles) % query_tiles * kClusterRows;
      item.first_query = first_query + blockIdx.x % Config::kCluster * kRows;
      const int end = key_end(item.batch, item.head, min(first_query + kClusterRows, sizes.queries) - 1);
      item.tiles = max(ptx::ceil_div(end, kKeys), 1);
      visit(item);
    }
  }

  /// Of a consumer: its number, and the first row of its warp.
  static SNUG_INLINE int consumer() { return ptx::warp_index() / 4 - 1; }
  static SNUG_INLINE int first_row() { return 16 * (ptx::warp_index() - 4); }

  static SNUG_INLINE void wait_for_turn() { ptx::named_barrier_sync(threadIdx.x / 128, 256); }
  static SNUG_INLINE void pass_turn() { ptx::named_barrier_arrive(1 + threadIdx.x / 128 % Config::kConsumers, 256); }

  template <typename KeyEnd>
  static SNUG_INLINE WarpRows rows_of(const Item& item, AttentionSizes sizes, const KeyEnd& key_end) {
    const int first_query = item.first_query + first_row();
    const auto at = [&](int row) SNUG_LAMBDA {
      const int query = min(first_query + row, sizes.queries - 1);
      return QueryRow{item.head, query, static_cast<int>(key_end(item.batch, item.head, query))};
    };
    return {{at(ptx::lane_index() / 4), at(ptx::lane_index() / 4 + 8)}, at(0).key_end};
  }

  /// The work of one thread.
  template <typename KeyEnd>
  SNUG_INLINE void produce(AttentionSizes sizes, HeadMap queries, HeadMap keys, HeadMap values, const KeyEnd& key_end) {
    for_each_item(sizes, key_end, [&](const Item& item) SNUG_LAMBDA {
      const int key_head = item.head / sizes.group;
      q.fill(queries, item.batch, item.head, item.first_query);
      k.fill(keys, item.batch, key_head, 0);
      for (int tile = 0; tile < item.tiles; ++tile) {
        if (tile + 1 < item.tiles) k.fill(keys, item.batch, key_head, (tile + 1) * kKeys);
        v.fill(values, item.batch, key_head, tile * kValueRows);
      }
    });
    k.drain();
    v.drain();
  }

  static SNUG_INLINE u32 bit_of(int tile) { return 1U << min(tile, 31); }

  /// Once Q has been acquired: has the bit_of() each tile in which some key's bias is not zero.
  SNUG_INLINE u32 biased_tiles() const {
    u32 bits = 0;
#pragma unroll
    for (int scout = 0; scout < kScouts; ++scout) bits |= notes[4 * q.stage + scout];
    return bits;
  }

  /// The work of one warp.
  template <typename Bias, typename KeyEnd>
  SNUG_INLINE void scout(int number, AttentionSizes sizes, const Bias& bias, const KeyEnd& key_end) {
    for_each_item(sizes, key_end, [&](const Item& item) SNUG_LAMBDA {
      u32 bits = 0;
#pragma unroll 1
      for (int tile = number; tile < item.tiles; tile += kScouts) {
        KeyBias<Config, kKeys, Bias> key_bias;
        float values[key_bias.kPerLane];
        key_bias.load(bias, item.batch, item.head, tile * kKeys, sizes.keys);
        if (key_bias.evaluate(values, bias, item.batch, item.head, tile * kKeys, sizes.keys)) bits |= bit_of(tile);
      }
      if (ptx::lane_index() == 0) {
        q.wait_for_room();
        notes[4 * q.stage + number] = bits;
        ptx::barrier_arrive(q.full());
      }
      __syncwarp();
      q.advance();
    });
  }
};

}  // namespace snug
