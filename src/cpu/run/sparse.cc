#include "cpu/run/sparse.h"

#include <algorithm>
#include <cstring>

#include "cpu/run/simd/sparse.h"
#include "cpu/run/thread_pool.h"

namespace snugrt::cpu {
namespace {

using sparse::Counts, sparse::Group, sparse::kColumns, sparse::kMaxQuads, sparse::kQuadsAtOnce;

/// A tile's rows are listed once for all its columns, and each block of weights is interleaved once for all its rows.
constexpr int64_t kMaxRows = 112;
constexpr int64_t kMinRows = 24;
/// The rows of a tile times the blocks of its depth, whose lists must fit an Arena.
constexpr int64_t kMaxLists = 1024;
constexpr int64_t kQuadBytes = 4 * kPanelWidth;

/// The depth, cut into blocks.
struct Blocks {
  explicit Blocks(const ProductSizes& sizes)
      : quads(sizes.depth / 2), length(even_piece(quads, kMaxQuads, kQuadsAtOnce)), count(ceil_div(quads, length)) {}

  Interval operator[](int64_t block) const { return {block * length, std::min((block + 1) * length, quads)}; }

  int64_t quads;
  int64_t length;
  int64_t count;
};

/// Lists a *floor*, and then each row less that floor. In a matrix it is the least code of each column, which leaves
/// small codes wherever the zero point lies. Patches would have to be gathered twice, so theirs is zero.
Group* list_block(const LeftOperand& left, Interval rows, Interval quads, Group* groups, Counts* counts) {
  static constexpr float kZeros[kMaxQuads] = {};
  Arena arena;
  float* const buffer = arena.take<float>(kStripRows * kMaxQuads);
  const auto strip_at = [&](int64_t row) {
    return left.strip(0, {row, std::min(row + kStripRows, rows.end)}, {2 * quads.begin, 2 * quads.end}, buffer);
  };
  alignas(64) float floor[kMaxQuads];
  const bool has_floor = left.is_matrix();
  std::memset(floor, has_floor ? 0xff : 0, sizeof(floor));
  for (int64_t row = rows.begin; row < rows.end && has_floor; row += kStripRows)
    sparse::lower_floor(strip_at(row), quads.size(), floor);

  groups = sparse::list_rows({floor, 0, 1}, quads.size(), kZeros, groups, counts++);
  for (int64_t row = rows.begin; row < rows.end; row += kStripRows, counts += kStripRows) {
    Strip strip = strip_at(row);
    if (strip.data == nullptr) strip = {kZeros, 0, strip.rows};
    groups = sparse::list_rows(strip, quads.size(), floor, groups, counts);
  }
  return groups;
}

/// A task is kColumns of a tile of rows. Neighbouring tasks share their rows.
class Worker {
 public:
  Worker(const ProductSizes& sizes, const LeftOperand& left, const std::byte* panels, const Epilogue& epilogue,
         const Invocation& call, int64_t tile_rows)
      : sizes_(sizes),
        left_(left),
        panels_(panels),
        blocks_(sizes),
        band_rows_(epilogue.rest.block_lanes() / kColumns),
        epilogue_(epilogue, call, band_rows_ * kColumns, arena_),
        block_(arena_.take<float>(kMaxQuads * kColumns)),
        floor_sums_(arena_.take<float>(kColumns)),
        sums_(arena_.take<float>(tile_rows * kColumns)),
        counts_(arena_.take<Counts>((tile_rows + 1) * blocks_.count)),
        groups_(arena_.take<Group>((tile_rows + 1) * blocks_.count * sparse::kMaxGroups)) {}

  void run(Interval rows, int64_t column) {
    if (rows != listed_) list(rows);
    const int64_t columns = std::min(kColumns, sizes_.columns - column);
    const Group* groups = groups_;
    for (int64_t block = 0; block < blocks_.count; ++block) {
      for (int64_t first = 0; first < columns; first += kPanelWidth)
        interleave_pairs(weights(column + first, block), blocks_[block].size(), {block_ + first, kColumns});
      const bool last = block + 1 == blocks_.count;
      const int64_t next_column = last ? column + kColumns : column;
      Prefetch ahead;
      if (next_column + kColumns <= sizes_.columns) {
        ahead = {weights(next_column, last ? 0 : block + 1), blocks_.quads * kQuadBytes,
                 ceil_div(blocks_.length, rows.size()) * kQuadBytes};
      }
      const std::span counts(counts_ + block * (rows.size() + 1), rows.size() + 1);
      groups = sparse::multiply_rows(groups, counts.first(1), block_, {floor_sums_, block > 0});
      groups = sparse::multiply_rows(groups, counts.subspan(1), block_,
                                     {sums_, block > 0, last ? floor_sums_ : nullptr}, ahead);
    }
    for (int64_t row = 0; row < rows.size(); row += band_rows_) {
      epilogue_.run({0, rows.begin + row, column}, {std::min(band_rows_, rows.size() - row), columns},
                    {sums_ + row * kColumns, kColumns});
    }
  }

 private:
  const std::byte* weights(int64_t column, int64_t block) const {
    return panels_ + (column / kPanelWidth * blocks_.quads + blocks_[block].begin) * kQuadBytes;
  }

  void list(Interval rows) {
    listed_ = rows;
    Group* groups = groups_;
    for (int64_t block = 0; block < blocks_.count; ++block)
      groups = list_block(left_, rows, blocks_[block], groups, counts_ + block * (rows.size() + 1));
  }

  const ProductSizes& sizes_;
  const LeftOperand& left_;
  const std::byte* panels_;
  Blocks blocks_;
  int64_t band_rows_;  ///< The rows that the epilogue takes at once.
  Arena arena_;
  EpilogueRunner epilogue_;
  float* block_;
  float* floor_sums_;
  float* sums_;
  Counts* counts_;  ///< [block, the floor and each row], as are the groups.
  Group* groups_;
  Interval listed_;
};

}  // namespace

bool sparse_pays(const ProductSizes& sizes, const LeftOperand& left) {
  const Blocks blocks(sizes);
  if (!multiplies_bytes() || sizes.groups != 1 || sizes.rows < kMinRows || sizes.columns < kColumns ||
      sizes.depth == 0 || sizes.depth % (2 * kQuadsAtOnce) != 0 || blocks.count * kMinRows > kMaxLists) {
    return false;
  }
  // Cycles for a row of a block, as measured.
  constexpr double kSmallGroup = 23;
  constexpr double kLargeGroup = 34;
  constexpr double kRow = 30;
  constexpr double kListedQuad = 2.5;
  constexpr double kDenseQuad = 10;
  constexpr int64_t kSamples = 2;
  const auto passes = static_cast<double>(ceil_div(sizes.columns, kColumns));
  const double dense = kDenseQuad * static_cast<double>(sizes.columns) / kColumns;
  double saved = 0;
  for (int64_t sample = 0; sample < kSamples; ++sample) {
    const int64_t row = (sample + 1) * (sizes.rows - kStripRows) / (kSamples + 1);
    const Interval quads = blocks[(sample + 1) * blocks.count / (kSamples + 1)];
    Group groups[(kStripRows + 1) * sparse::kMaxGroups];
    Counts counts[kStripRows + 1];
    list_block(left, {row, row + kStripRows}, quads, groups, counts);
    for (const auto [small, large] : std::span(counts).subspan(1)) {
      saved += static_cast<double>(quads.size()) * (dense - kListedQuad) -
               passes * (kSmallGroup * small + kLargeGroup * large + kRow);
    }
  }
  return saved > 0;
}

void multiply_sparse(const ProductSizes& sizes, const LeftOperand& left, const std::byte* panels,
                     const Epilogue& epilogue, const Invocation& call) {
  const int threads = useful_threads(static_cast<double>(sizes.rows * sizes.columns * sizes.depth) / 32);
  int64_t tiles = ceil_div(sizes.rows, std::min(kMaxRows, kMaxLists / Blocks(sizes).count));
  const int64_t passes = ceil_div(sizes.columns, kColumns);
  while (tiles * passes < 2 * threads && sizes.rows / (tiles + 1) >= kMinRows / 2) ++tiles;
  const int64_t tile_rows = ceil_div(sizes.rows, tiles);
  parallel(ceil_div(sizes.rows, tile_rows) * passes, threads, [&](Tasks& tasks) {
    Worker worker(sizes, left, panels, epilogue, call, tile_rows);
    for (int64_t task = 0; tasks.next(task);) {
      const int64_t row = task / passes * tile_rows;
      worker.run({row, std::min(row + tile_rows, sizes.rows)}, task % passes * kColumns);
    }
  });
}

}  // namespace snugrt::cpu
