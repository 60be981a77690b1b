#include "cpu/run/groups.h"

#include <algorithm>

#include "cpu/run/patches.h"
#include "cpu/run/thread_pool.h"

namespace snugrt::cpu {
namespace {

constexpr int64_t kMaxGroupWidth = 24;
/// The floats in a row of gathered patches, so that a strip of them stays in L1.
constexpr int64_t kMaxPatch = 9 * 64;
constexpr int64_t kTaskRows = 8 * kStripRows;

}  // namespace

bool has_narrow_groups(const Image& image, const ProductSizes& sizes) {
  return sizes.groups > 1 && std::max(image.channels, sizes.columns) <= kMaxGroupWidth && sizes.depth > 0 &&
         sizes.depth <= kMaxPatch / 2;
}

void convolve_narrow_groups(const Image& image, const ProductSizes& sizes, const Product& product,
                            const Invocation& call) {
  const int64_t at_once = std::min(sizes.groups, kMaxPatch / std::max(sizes.depth, sizes.columns * 9));
  const int64_t row_tiles = ceil_div(sizes.rows, kTaskRows);
  const int threads = useful_threads(static_cast<double>(sizes.groups * sizes.rows * sizes.depth));
  parallel(ceil_div(sizes.groups, at_once) * row_tiles, threads, [&](Tasks& tasks) {
    Arena arena;
    EpilogueRunner epilogue(product.epilogue(), call, kStripRows * at_once * sizes.columns, arena);
    float* const buffer = arena.take<float>(kStripRows * kMaxPatch);
    // A group may write whole panels. The next group then overwrites the excess.
    const int64_t stride = at_once * sizes.columns + kPanelWidth;
    float* const sums = arena.take<float>(kStripRows * stride);
    for (int64_t task = 0; tasks.next(task);) {
      const int64_t first = task / row_tiles * at_once;
      const int64_t count = std::min(at_once, sizes.groups - first);
      Image joined = image;
      joined.data += first * image.channels * float_bytes(image.type);
      joined.channels *= count;
      const Patches patches(joined, false);
      const int64_t end = std::min((task % row_tiles + 1) * kTaskRows, sizes.rows);
      for (int64_t row = task % row_tiles * kTaskRows; row < end; row += kStripRows) {
        const Interval rows{row, std::min(row + kStripRows, end)};
        const Strip all = patches.strip(0, rows, {0, count * sizes.depth}, buffer);
        const bool is_padding = all.data == nullptr;
        for (int64_t i = 0; i < count; ++i) {
          const Strip own{(is_padding ? buffer : all.data) + i * image.channels, all.stride, all.rows, image.channels,
                          joined.channels - image.channels};
          multiply_strip(own, {call.at(product.code().b, first + i), DType::F32, sizes.depth * kPanelWidth},
                         is_padding ? 0 : sizes.depth, sizes.columns, {sums + i * sizes.columns, stride});
        }
        epilogue.run({0, row, first * sizes.columns}, {rows.size(), count * sizes.columns}, {sums, stride});
      }
    }
  });
}

}  // namespace snugrt::cpu
