#include "cpu/run/winograd.h"

#include <algorithm>

#include "cpu/run/matrix.h"
#include "cpu/run/simd/isa.h"
#include "cpu/run/simd/winograd.h"
#include "cpu/run/thread_pool.h"

namespace snugrt::cpu {
namespace {

using winograd::kOutputSide, winograd::kPoints, winograd::kSide;

// A task transforms its inputs once for its filters, and its filters once for its tiles, so it wants many of both.
constexpr int64_t kMaxTiles = 54;
constexpr int64_t kMaxFilters = 128;
constexpr int64_t kMaxChannels = 64;
/// The filters whose transforms are made, and used up, at once.
constexpr int64_t kFiltersAtOnce = 64;
/// Keeps the points off each other's cache sets.
constexpr int64_t kSkew = 16;

// With a dilation, a tile's outputs lie that far apart, and that many tiles interleave.
int64_t tile_count(const Axis& axis) {
  const int64_t period = kOutputSide * axis.dilation;
  return axis.output / period * axis.dilation + std::min(axis.dilation, axis.output % period);
}

int64_t tile_start(const Axis& axis, int64_t tile) {
  return tile / axis.dilation * kOutputSide * axis.dilation + tile % axis.dilation;
}

int64_t tile_count(const Image& image) {
  return image.batch * image.axes[0].output * tile_count(image.axes[1]) * tile_count(image.axes[2]);
}

/// The pairs of an output and a tap that miss the padding.
double taps_inside(const Axis& axis) {
  int64_t count = 0;
  for (int64_t tap = 0; tap < axis.taps; ++tap) {
    const int64_t first = axis.source(0, tap);
    count +=
        Interval{0, axis.output}.where_non_negative(first, 1).where_non_negative(axis.input - 1 - first, -1).size();
  }
  return static_cast<double>(count);
}

/// Whether an image of integers keeps to the method's limits, whatever the filters. Real ones are far inside them.
bool stays_exact(const Image& image) {
  constexpr int64_t kMaxPixelSum = (winograd::kWholeOutputLimit - 1) / (9 * 128);
  const auto& [z, y, x] = image.axes;
  for (int64_t line = 0; line < image.batch * z.input * y.input; ++line) {
    const int64_t plane = line / y.input;
    const float* const first = reinterpret_cast<const float*>(image.data) + plane / z.input * image.image_stride +
                               plane % z.input * z.pixel_stride + line % y.input * y.pixel_stride;
    const auto [element, sum] = winograd::largest_magnitudes({first, x.pixel_stride}, {x.input, image.channels});
    if (element >= winograd::kWholeInputLimit || sum > kMaxPixelSum) return false;
  }
  return true;
}

class Worker {
 public:
  Worker(const Image& image, const std::byte* panels, bool whole, const Epilogue& epilogue, const Invocation& call,
         Extent task)
      : image_(image),
        panels_(panels),
        whole_(whole),
        line_bytes_(kPanelWidth * float_bytes(whole ? DType::I8 : DType::F32)),
        block_channels_(even_piece(image.channels, kMaxChannels, kChunk)),
        task_(task),
        epilogue_(epilogue, call, kOutputSide * task.columns, arena_),
        corners_(arena_.take<Pixel>(task.rows)),
        inputs_(take_points(kPoints, task.rows * block_channels_)),
        filters_(take_points(kSide, block_channels_ * kFiltersAtOnce)),
        products_(take_points(kPoints, task.rows * task.columns)),
        outputs_(arena_.take<float>(kOutputSide * kOutputSide * task.columns)),
        zeros_(arena_.take<float>(block_channels_)) {
    std::fill_n(zeros_, block_channels_, 0.0F);
  }

  void convolve(Interval tiles, Interval filters) {
    const auto& [z, y, x] = image_.axes;
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      const int64_t line = tile / tile_count(x);
      const int64_t plane = line / tile_count(y);
      corners_[tile - tiles.begin] = {
          plane / z.output,
          {plane % z.output, tile_start(y, line % tile_count(y)), tile_start(x, tile % tile_count(x))}};
    }
    for (int64_t first = 0; first < image_.channels; first += block_channels_) {
      const Interval channels{first, std::min(first + block_channels_, image_.channels)};
      for (int64_t tile = 0; tile < tiles.size(); ++tile) read_tile(tile, channels);
      multiply(tiles.size(), channels, filters);
    }
    for (int64_t tile = 0; tile < tiles.size(); ++tile) write_tile(tile, filters);
  }

 private:
  Rows<float> take_points(int64_t count, int64_t size) {
    return {arena_.take<float>(count * (size + kSkew)), size + kSkew};
  }

  void read_tile(int64_t tile, Interval channels) {
    const auto& [z, y, x] = image_.axes;
    const Pixel& corner = corners_[tile];
    const float* const origin = reinterpret_cast<const float*>(image_.data) + image_.corner(corner) + channels.begin;
    const float* pixels[kPoints];
    for (int i = 0; i < kSide; ++i) {
      const bool row_inside = Interval{0, y.input}.contains(y.source(corner.position[1], i));
      for (int j = 0; j < kSide; ++j) {
        const bool inside = row_inside && Interval{0, x.input}.contains(x.source(corner.position[2], j));
        pixels[i * kSide + j] =
            inside ? origin + i * y.dilation * y.pixel_stride + j * x.dilation * x.pixel_stride : zeros_;
      }
    }
    winograd::transform_input(pixels, channels.size(), inputs_.from(0, tile * block_channels_), whole_);
  }

  /// The 36 points each fetch a quarter of one tap of the filters that the next channels need.
  Prefetch next_filters(int point, Interval channels, int64_t filter) const {
    if (channels.end + channels.size() > image_.channels) return {};
    const int64_t line =
        (filter / kPanelWidth * 9 + point / 4) * image_.channels + channels.end + point % 4 * channels.size() / 4;
    return {panels_ + line * line_bytes_, 9 * image_.channels * line_bytes_, line_bytes_ / 4};
  }

  void multiply(int64_t tiles, Interval channels, Interval filters) {
    const int64_t tap_stride = image_.channels * line_bytes_;
    const int64_t panel_size = channels.size() * kPanelWidth;
    for (int line = 0; line < kSide; ++line) {
      for (int64_t first = filters.begin; first < filters.end; first += kFiltersAtOnce) {
        const int64_t count = std::min(kFiltersAtOnce, filters.end - first);
        for (int64_t panel = 0; panel * kPanelWidth < count; ++panel) {
          const std::byte* taps =
              panels_ + (first / kPanelWidth + panel) * 9 * tap_stride + channels.begin * line_bytes_;
          winograd::transform_filters({taps, tap_stride}, panel_size, line, filters_.from(0, panel * panel_size),
                                      whole_);
        }
        for (int i = 0; i < kSide; ++i) {
          const int point = line * kSide + i;
          const Panels right{reinterpret_cast<const std::byte*>(filters_.from(i, 0).data),
                             whole_ ? DType::I16 : DType::F32, panel_size};
          for (int64_t tile = 0; tile < tiles; tile += kStripRows) {
            const Strip left{inputs_.from(point, tile * block_channels_).data, block_channels_,
                             std::min(kStripRows, tiles - tile)};
            float* const sums = products_.from(point, tile * task_.columns + first - filters.begin).data;
            multiply_strip(left, right, channels.size(), count,
                           {sums, task_.columns, channels.begin > 0, nullptr, whole_},
                           tile == 0 ? next_filters(point, channels, first) : Prefetch{});
          }
        }
      }
    }
  }

  void write_tile(int64_t tile, Interval filters) {
    const auto& [z, y, x] = image_.axes;
    const Pixel& corner = corners_[tile];
    const Rows<float> outputs{outputs_, round_up(filters.size(), kChunk)};
    winograd::transform_output({products_.data + tile * task_.columns, products_.stride}, outputs.stride, outputs,
                               whole_);
    const auto extent = [&](int axis) {
      const int64_t left = image_.axes[axis].output - corner.position[axis];
      return std::min<int64_t>(kOutputSide, ceil_div(left, image_.axes[axis].dilation));
    };
    const int64_t height = extent(1);
    const int64_t width = extent(2);
    const int64_t at_once = x.dilation == 1 ? width : 1;
    const int64_t first = ((corner.image * z.output + corner.position[0]) * y.output + corner.position[1]) * x.output +
                          corner.position[2];
    for (int64_t i = 0; i < height; ++i) {
      for (int64_t j = 0; j < width; j += at_once) {
        epilogue_.run({0, first + i * y.dilation * x.output + j * x.dilation, filters.begin}, {at_once, filters.size()},
                      outputs.from(i * kOutputSide + j, 0));
      }
    }
  }

  const Image& image_;
  const std::byte* panels_;
  bool whole_;
  int64_t line_bytes_;  ///< Of one step in a panel's depth.
  int64_t block_channels_;
  Extent task_;  ///< The most tiles and filters.
  Arena arena_;
  EpilogueRunner epilogue_;
  Pixel* corners_;
  Rows<float> inputs_;    ///< [point, tile, channel]
  Rows<float> filters_;   ///< [point of one line, panel, channel, filter]
  Rows<float> products_;  ///< [point, tile, filter]
  float* outputs_;
  float* zeros_;
};

}  // namespace

bool winograd_pays(const Image& image, int64_t filters, bool whole) {
  const auto& [z, y, x] = image.axes;
  const bool planar = z.taps == 1 && z.stride == 1 && z.pad == 0 && z.input == z.output;
  if (image.type != DType::F32 || !planar || y.taps != 3 || x.taps != 3 || y.stride != 1 || x.stride != 1 ||
      image.channels % kChunk != 0 || image.channels == 0 || filters == 0 || (whole && active_isa() == Isa::Baseline)) {
    return false;
  }
  // Both count multiplications for each pair of a channel and a filter. A transform is worth a few for each point.
  const double direct = static_cast<double>(image.batch * z.output) * taps_inside(y) * taps_inside(x);
  const auto tiles = static_cast<double>(tile_count(image));
  const double transforms = 10.0 / static_cast<double>(std::min(filters, kMaxFilters)) +
                            10.0 / static_cast<double>(std::min(image.channels, kMaxChannels));
  return kPoints * (tiles * (1.1 + transforms) + 4) < direct && (!whole || stays_exact(image));
}

void convolve_winograd(const Image& image, const std::byte* panels, int64_t filters, bool whole,
                       const Epilogue& epilogue, const Invocation& call) {
  const int64_t tiles = tile_count(image);
  const int threads = useful_threads(static_cast<double>(tiles * image.channels * filters) * kPoints / 16);
  int64_t tile_blocks = ceil_div(tiles, kMaxTiles);
  int64_t filter_blocks = ceil_div(filters, kMaxFilters);
  while (tile_blocks * filter_blocks < 4 * threads && tile_blocks * filter_blocks % threads != 0) {
    const bool splits_tiles = 2 * tiles / tile_blocks > filters / filter_blocks;
    if (splits_tiles ? tiles / tile_blocks < 2 * kStripRows : filters / filter_blocks < 2 * kPanelWidth) break;
    ++(splits_tiles ? tile_blocks : filter_blocks);
  }
  const Extent task{std::min(tiles, round_up(ceil_div(tiles, tile_blocks), kStripRows)),
                    round_up(ceil_div(filters, filter_blocks), kPanelWidth)};
  tile_blocks = ceil_div(tiles, task.rows);
  parallel(tile_blocks * ceil_div(filters, task.columns), threads, [&](Tasks& tasks) {
    Worker worker(image, panels, whole, epilogue, call, task);
    for (int64_t number = 0; tasks.next(number);) {
      const int64_t tile = number % tile_blocks * task.rows;
      const int64_t filter = number / tile_blocks * task.columns;
      worker.convolve({tile, std::min(tile + task.rows, tiles)}, {filter, std::min(filter + task.columns, filters)});
    }
  });
}

}  // namespace snugrt::cpu
