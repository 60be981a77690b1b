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

struct Sizes {
  int64_t groups;
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

/// A task is one tile of the result.
struct Tiling {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  int64_t row_tiles;
  int64_t column_tiles;
};

Tiling choose_tiling(const Sizes& sizes, bool packed, int threads) {
  Tiling tiling{};
  const bool streams = packed && sizes.rows <= kStripRows;
  tiling.depth = even_piece(sizes.depth, streams ? kMaxStreamedDepth : kMaxDepth, 4);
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
  Worker(const Product& product, const Invocation& call, const LeftOperand& left, const Sizes& sizes,
         const Tiling& tiling)
      : product_(product),
        code_(product.code_),
        call_(call),
        left_(left),
        sizes_(sizes),
        tiling_(tiling),
        band_rows_(std::max<int64_t>(product.epilogue_.rest.block_lanes() / (tiling.columns * kStripRows), 1) *
                   kStripRows),
        keeps_tile_(sizes.depth > tiling.depth),
        epilogue_(product.epilogue_, call, band_rows_ * tiling.columns, arena_),
        strip_(arena_.take<float>(kStripRows * tiling.depth)),
        sums_(arena_.take<float>((keeps_tile_ ? tiling.rows : band_rows_) * tiling.columns)),
        panels_(arena_.take<float>(std::min(tiling.depth, kMaxDepth) * tiling.columns)) {}

  void run(int64_t task) {
    // Neighbouring tasks share the smaller operand's tile, and the larger one is read once.
    const int64_t per_group = tiling_.row_tiles * tiling_.column_tiles;
    const int64_t tile = task % per_group;
    const bool rows_first = sizes_.columns > sizes_.rows;
    const int64_t row = (rows_first ? tile % tiling_.row_tiles : tile / tiling_.column_tiles) * tiling_.rows;
    const int64_t column = (rows_first ? tile / tiling_.row_tiles : tile % tiling_.column_tiles) * tiling_.columns;
    group_ = task / per_group;
    rows_ = {row, std::min(row + tiling_.rows, sizes_.rows)};
    columns_ = {column, std::min(column + tiling_.columns, sizes_.columns)};
    int64_t begin = 0;
    do {
      multiply({begin, std::min(begin + tiling_.depth, sizes_.depth)});
      begin += tiling_.depth;
    } while (begin < sizes_.depth);
  }

 private:
  Panels packed_from(int64_t depth) const {
    const DType type = code_.b.type();
    const int64_t offset = columns_.begin * sizes_.depth + depth * kPanelWidth;
    return {call_.at(code_.b, group_) + offset * float_bytes(type), type, sizes_.depth * kPanelWidth};
  }

  RightBlock right_block(Interval depth) const {
    if (code_.packed) return {packed_from(depth.begin), depth.size(), columns_.size(), rows_.size(), panels_};
    const Matrix matrix{call_.at(code_.b, group_, depth.begin, columns_.begin), code_.b.type(),
                        call_[code_.b.strides[1]], call_[code_.b.strides[2]]};
    return {matrix, depth.size(), columns_.size(), rows_.size(), panels_};
  }

  /// The strips share the work of fetching the next block of weights.
  Prefetch prefetch_for(const Strip& strip, int64_t row, Interval depth) const {
    const bool next_strip = left_.is_matrix() && strip.data != strip_ && row + 2 * kStripRows <= sizes_.rows;
    const int64_t line = kPanelWidth * float_bytes(code_.b.type());
    const int64_t step = ceil_div(line, std::max<int64_t>(rows_.size() / kStripRows, 2));
    const int64_t done = (row - rows_.begin) / kStripRows * depth.size() * step;
    const int64_t wanted = std::min(tiling_.depth, sizes_.depth - depth.end) * line;
    if (!code_.packed || rows_.size() <= kStripRows || done >= wanted || depth.size() * step > wanted)
      return {.next_strip = next_strip};
    const int64_t start = std::min(done, wanted - depth.size() * step);
    return {packed_from(depth.end).data + start, sizes_.depth * line, step, next_strip};
  }

  Place place(int64_t row) const {
    if (product_.groups_are_columns_) return {0, row, group_ * sizes_.columns + columns_.begin};
    return {group_, row, columns_.begin};
  }

  void multiply(Interval depth) {
    const RightBlock right = right_block(depth);
    const int64_t stride = round_up(columns_.size(), kPanelWidth);
    const bool last = depth.end == sizes_.depth;
    for (int64_t band = rows_.begin; band < rows_.end; band += band_rows_) {
      const int64_t band_end = std::min(band + band_rows_, rows_.end);
      const Rows<float> sums{keeps_tile_ ? sums_ + (band - rows_.begin) * stride : sums_, stride};
      for (int64_t row = band; row < band_end; row += kStripRows) {
        const Strip strip = left_.strip(group_, {row, std::min(row + kStripRows, band_end)}, depth, strip_);
        const Rows<float> part = sums.from(row - band, 0);
        const Finish finish = last ? epilogue_.head(place(row), part) : Finish{};
        right.multiply(strip, strip.data == nullptr ? 0 : depth.size(), columns_.size(),
                       {part.data, stride, depth.begin > 0, last ? &finish : nullptr}, prefetch_for(strip, row, depth));
      }
      if (last) epilogue_.run_rest(place(band), {band_end - band, columns_.size()}, sums);
    }
  }

  const Product& product_;
  const ProductCode& code_;
  const Invocation& call_;
  const LeftOperand& left_;
  Sizes sizes_;
  Tiling tiling_;
  int64_t band_rows_;  ///< The rows that the epilogue takes at once.
  bool keeps_tile_;    ///< The depth takes several blocks, between which all the tile's sums wait.
  Arena arena_;
  EpilogueRunner epilogue_;
  float* strip_;
  float* sums_;
  float* panels_;
  int64_t group_ = 0;
  Interval rows_;
  Interval columns_;
};

Product::Product(ProductCode code, bool groups_are_columns)
    : epilogue_(std::move(code.epilogue)), code_(std::move(code)), groups_are_columns_(groups_are_columns) {}

void Product::run(const Invocation& call, const LeftOperand& left) const {
  const Sizes sizes{call[code_.groups], call[code_.rows], call[code_.columns], call[code_.depth]};
  if (sizes.groups == 0 || sizes.rows == 0 || sizes.columns == 0) return;
  const double outputs = static_cast<double>(sizes.groups * std::max<int64_t>(sizes.rows, 4) * sizes.columns);
  const int threads =
      useful_threads(outputs * (static_cast<double>(sizes.depth) / 16 + epilogue_.rest.cycles_per_lane()));
  const Tiling tiling = choose_tiling(sizes, code_.packed, threads);
  parallel(sizes.groups * tiling.row_tiles * tiling.column_tiles, threads, [&](Tasks& tasks) {
    Worker worker(*this, call, left, sizes, tiling);
    for (int64_t task = 0; tasks.next(task);) worker.run(task);
  });
}

}  // namespace snugrt::cpu
