#include "cpu/run/product.h"

#include <algorithm>

#include "cpu/run/thread_pool.h"

namespace snugrt::cpu {
namespace {

// A block of the right operand and a tile of sums stay in L2, and a strip of the left operand in L1.
constexpr int64_t kMaxDepth = 512;
constexpr int64_t kMaxColumns = 128;
constexpr int64_t kMaxRows = 288;
/// A single strip reads each weight once, and does that fastest in long runs.
constexpr int64_t kMaxStreamedDepth = 4096;
/// A thread that is held up then delays the others by little.
constexpr int64_t kTasksPerThread = 4;

/// How far ahead of itself a single strip fetches.
constexpr int64_t kStreamBytes = 1024;

/// The bytes that this much of the depth takes in one packed panel.
int64_t panel_bytes(const ProductCode& code, int64_t depth) {
  if (code.blocks.depth != 0) return depth / code.blocks.depth * code.blocks.words() * kPanelWidth * 4;
  return depth * kPanelWidth * float_bytes(code.b.type());
}

/// A task is one tile of the result.
struct Tiling {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  int64_t row_tiles;
  int64_t column_tiles;
};

Tiling choose_tiling(const ProductSizes& sizes, const ProductCode& code, int64_t run_length, int threads) {
  Tiling tiling{};
  const bool streams = code.packed && sizes.rows <= kStripRows;
  const int64_t unit = run_length > 0 && run_length <= kMaxDepth ? run_length : std::max(code.blocks.depth, 4);
  tiling.depth = even_piece(sizes.depth, (streams ? kMaxStreamedDepth : kMaxDepth) / unit * unit, unit);
  tiling.columns =
      std::min(round_up(sizes.columns, kPanelWidth), kMaxColumns * std::clamp<int64_t>(256 / tiling.depth, 1, 4));
  tiling.row_tiles = ceil_div(sizes.rows, kMaxRows);
  const auto tasks = [&] { return sizes.groups * tiling.row_tiles * ceil_div(sizes.columns, tiling.columns); };
  // Smaller tiles read their operands more often, so they shrink only until the threads get even shares.
  while (threads > 1 && tasks() < threads * kTasksPerThread * 2 && tasks() % threads != 0) {
    const int64_t rows = sizes.rows / tiling.row_tiles;
    if (tiling.columns > 4 * kPanelWidth && tiling.columns > rows) {
      tiling.columns = 4 * kPanelWidth;
    } else if (rows >= 4 * kStripRows) {
      ++tiling.row_tiles;
    } else if (tiling.columns > kPanelWidth && tasks() < threads) {
      tiling.columns = round_up(tiling.columns / 2, kPanelWidth);
    } else {
      break;
    }
  }
  tiling.rows = round_up(ceil_div(sizes.rows, tiling.row_tiles), kStripRows);
  tiling.row_tiles = ceil_div(sizes.rows, tiling.rows);
  tiling.column_tiles = ceil_div(sizes.columns, tiling.columns);
  return tiling;
}

}  // namespace

class Product::Worker {
 public:
  Worker(const Product& product, const Invocation& call, const LeftOperand& left, const ProductSizes& sizes,
         const Tiling& tiling)
      : product_(product),
        code_(product.code_),
        call_(call),
        left_(left),
        sizes_(sizes),
        tiling_(tiling),
        panel_bytes_(panel_bytes(code_, sizes.depth)),
        band_rows_(std::max<int64_t>(product.epilogue_.rest.block_lanes() / (tiling.columns * kStripRows), 1) *
                   kStripRows),
        keeps_tile_(sizes.depth > tiling.depth),
        epilogue_(product.epilogue_, call, band_rows_ * tiling.columns, arena_),
        strip_(arena_.take<float>(kStripRows * tiling.depth)),
        sums_(arena_.take<float>((keeps_tile_ ? tiling.rows : band_rows_) * tiling.columns)),
        panels_(arena_.take<float>(std::min(tiling.depth, kMaxDepth) * tiling.columns)) {}

  void run(int64_t task) {
    tile_ = tile(task);
    int64_t begin = 0;
    do {
      const Interval depth{begin, std::min(begin + tiling_.depth, sizes_.depth)};
      multiply(depth, upcoming(task, depth));
      begin += tiling_.depth;
    } while (begin < sizes_.depth);
  }

 private:
  struct Tile {
    int64_t group;
    Interval rows;
    Interval columns;
  };

  /// Weights to fetch while a block is multiplied. Each strip takes the next `step` bytes of them for each step in
  /// depth, until it has `bytes` of each panel.
  struct Upcoming {
    const std::byte* data = nullptr;
    int64_t bytes = 0;
    int64_t step = 0;
  };

  /// Neighbouring tasks share the smaller operand's tile, and the larger one is read once.
  Tile tile(int64_t task) const {
    const int64_t per_group = tiling_.row_tiles * tiling_.column_tiles;
    const int64_t number = task % per_group;
    const bool rows_first = sizes_.columns > sizes_.rows;
    const int64_t row = (rows_first ? number % tiling_.row_tiles : number / tiling_.column_tiles) * tiling_.rows;
    const int64_t column = (rows_first ? number / tiling_.row_tiles : number % tiling_.column_tiles) * tiling_.columns;
    return {task / per_group,
            {row, std::min(row + tiling_.rows, sizes_.rows)},
            {column, std::min(column + tiling_.columns, sizes_.columns)}};
  }

  const std::byte* packed_from(const Tile& tile, int64_t depth) const {
    return call_.at(code_.b, tile.group) + tile.columns.begin / kPanelWidth * panel_bytes_ + panel_bytes(code_, depth);
  }

  RightBlock right_block(Interval depth) const {
    const DType type = code_.b.type();
    const int64_t columns = tile_.columns.size();
    const int64_t rows = tile_.rows.size();
    if (!code_.packed) {
      const Matrix matrix{call_.at(code_.b, tile_.group, depth.begin, tile_.columns.begin), type,
                          call_[code_.b.strides[1]], call_[code_.b.strides[2]]};
      return {matrix, depth.size(), columns, rows, panels_};
    }
    const std::byte* const data = packed_from(tile_, depth.begin);
    if (code_.blocks.depth != 0)
      return {BlockPanels{data, panel_bytes_, code_.blocks}, depth.size(), columns, rows, panels_};
    const Panels panels{data, type, sizes_.depth * kPanelWidth};
    if (left_.is_bytes()) {
      const int64_t middle = tile_.rows.begin + rows / 2;
      const Strip sample =
          left_.strip(tile_.group, {middle, std::min(middle + kStripRows, tile_.rows.end)}, depth, strip_);
      return RightBlock(ByteBlock(panels, depth.size(), columns, rows, sample, panels_));
    }
    return {panels, depth.size(), columns, rows, panels_};
  }

  /// The block after this one is the tile's own, or else most likely the first of the next task.
  Upcoming upcoming(int64_t task, Interval depth) const {
    if (!code_.packed || depth.empty()) return {};
    const int64_t strips = tile_.rows.size() / kStripRows;
    if (tile_.rows.size() <= kStripRows) {
      const int64_t bytes = panel_bytes(code_, depth.size());
      return {packed_from(tile_, depth.begin) + kStreamBytes, bytes, bytes / depth.size()};
    }
    const bool ends_tile = depth.end == sizes_.depth;
    const Tile next = ends_tile ? tile(task + 1) : tile_;
    if (next.group == sizes_.groups || next.columns.size() < tile_.columns.size()) return {};
    const int64_t begin = ends_tile ? 0 : depth.end;
    const int64_t bytes = panel_bytes(code_, std::min(tiling_.depth, sizes_.depth - begin));
    return {packed_from(next, begin), bytes, ceil_div(bytes, strips * depth.size())};
  }

  Place place(int64_t row) const {
    if (product_.groups_are_columns_) return {0, row, tile_.group * sizes_.columns + tile_.columns.begin};
    return {tile_.group, row, tile_.columns.begin};
  }

  void multiply(Interval depth, Upcoming upcoming) {
    const auto [group, rows, columns] = tile_;
    const RightBlock right = right_block(depth);
    const int64_t stride = round_up(columns.size(), kPanelWidth);
    const bool last = depth.end == sizes_.depth;
    const bool finishes = last && product_.epilogue_.head != HeadCode{};
    const bool is_matrix = left_.is_matrix();
    for (int64_t band = rows.begin; band < rows.end; band += band_rows_) {
      const int64_t band_end = std::min(band + band_rows_, rows.end);
      const Rows<float> sums{keeps_tile_ ? sums_ + (band - rows.begin) * stride : sums_, stride};
      for (int64_t row = band; row < band_end; row += kStripRows) {
        const Strip strip = left_.strip(group, {row, std::min(row + kStripRows, band_end)}, depth, strip_);
        const Rows<float> part = sums.from(row - band, 0);
        const Finish finish = finishes ? epilogue_.head(place(row), part) : Finish{};
        const bool next_strip = is_matrix && strip.data != strip_ && row + 2 * kStripRows <= sizes_.rows;
        Prefetch prefetch{.next_strip = next_strip};
        if (upcoming.bytes > 0) {
          prefetch = {upcoming.data, panel_bytes_, upcoming.step, next_strip};
          upcoming.data += upcoming.step * depth.size();
          upcoming.bytes -= upcoming.step * depth.size();
        }
        right.multiply(strip, strip.data == nullptr ? 0 : depth.size(), columns.size(),
                       {part.data, stride, depth.begin > 0, finishes ? &finish : nullptr}, prefetch);
      }
      if (last) epilogue_.run_rest(place(band), {band_end - band, columns.size()}, sums);
    }
  }

  const Product& product_;
  const ProductCode& code_;
  const Invocation& call_;
  const LeftOperand& left_;
  ProductSizes sizes_;
  Tiling tiling_;
  int64_t panel_bytes_;
  int64_t band_rows_;  ///< The rows that the epilogue takes at once.
  bool keeps_tile_;    ///< The depth takes several blocks, between which all the tile's sums wait.
  Arena arena_;
  EpilogueRunner epilogue_;
  float* strip_;
  float* sums_;
  float* panels_;
  Tile tile_{};
};

Product::Product(ProductCode code, bool groups_are_columns)
    : epilogue_(std::move(code.epilogue)), code_(std::move(code)), groups_are_columns_(groups_are_columns) {}

ProductSizes Product::measure(const Invocation& call) const {
  const ProductSizes sizes{call[code_.groups], call[code_.rows], call[code_.columns], call[code_.depth]};
  require_extents({sizes.groups, sizes.rows, sizes.columns, sizes.depth});
  if (code_.packed) {
    require_sound(sizes.depth % std::max(code_.blocks.depth, 1) == 0, "has a partial block");
    const int64_t bytes = ceil_div(sizes.columns, kPanelWidth) * panel_bytes(code_, sizes.depth);
    call.require(code_.b, {sizes.groups, 1, 1, bytes / static_cast<int64_t>(size_of(code_.b.type()))});
  } else {
    call.require(code_.b, {sizes.groups, sizes.depth, sizes.columns, 1});
  }
  const int64_t side_by_side = groups_are_columns_ ? sizes.groups : 1;
  epilogue_.require(call, groups_are_columns_ ? 1 : sizes.groups, {sizes.rows, side_by_side * sizes.columns});
  return sizes;
}

void Product::run(const Invocation& call, const ProductSizes& sizes, const LeftOperand& left) const {
  const double outputs = static_cast<double>(sizes.groups * std::max<int64_t>(sizes.rows, 4) * sizes.columns);
  const int threads =
      useful_threads(outputs * (static_cast<double>(sizes.depth) / 16 + epilogue_.rest.cycles_per_lane()));
  const Tiling tiling = choose_tiling(sizes, code_, left.run_length(), threads);
  parallel(sizes.groups * tiling.row_tiles * tiling.column_tiles, threads, [&](Tasks& tasks) {
    Worker worker(*this, call, left, sizes, tiling);
    for (int64_t task = 0; tasks.next(task);) worker.run(task);
  });
}

}  // namespace snugrt::cpu
