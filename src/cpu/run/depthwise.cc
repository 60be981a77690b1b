#include <algorithm>

#include "cpu/run/epilogue.h"
#include "cpu/run/image.h"
#include "cpu/run/simd/depthwise.h"
#include "cpu/run/thread_pool.h"

namespace snugrt::cpu {
namespace {

constexpr int64_t kTasksPerThread = 4;

/// Convolves lines of output pixels, which run along the last axis.
class Worker {
 public:
  Worker(const Image& image, const float* weights, const Epilogue& epilogue, const Invocation& call, int64_t channels)
      : image_(image),
        weights_(weights),
        has_head_(epilogue.head != HeadCode{}),
        slide_(choose_slide(image.axes[2], image.type, std::min(channels, (image.channels - 1) % channels + 1))),
        block_pixels_(block_pixels(epilogue.rest, channels)),
        epilogue_(epilogue, call, block_pixels_ * channels, arena_),
        parts_(arena_.take<WindowPart>(image.taps())),
        masks_(arena_.take<std::uint32_t>(image.taps())),
        sums_(arena_.take<float>(block_pixels_ * channels)) {}

  void convolve_line(int64_t number, Interval channels) {
    const Axis& x = image_.axes[2];
    const Pixel first_pixel = image_.pixel(number * x.output);
    const DepthwiseLine line{.input = image_.data + channels.begin * size_of(image_.type),
                             .type = image_.type,
                             .axis = x,
                             .pixel_stride = x.pixel_stride,
                             .slide = slide_,
                             .parts = list_parts(first_pixel, channels.begin),
                             .masks = masks_,
                             .upcoming = list_upcoming(first_pixel),
                             .weight_stride = image_.channels,
                             .channels = channels.size(),
                             .only_sums = !has_head_};
    const Rows<float> sums{sums_, channels.size()};
    for (int64_t first = 0; first < x.output; first += block_pixels_) {
      const Interval pixels{first, std::min(first + block_pixels_, x.output)};
      const Place place{0, number * x.output + first, channels.begin};
      Finish finish = epilogue_.head(place, sums);
      if (!has_head_) finish.out = sums;
      convolve_depthwise(line, pixels, finish);
      epilogue_.run_rest(place, {pixels.size(), channels.size()}, sums);
    }
  }

 private:
  int64_t block_pixels(const Routine& rest, int64_t channels) const {
    const int64_t group = kDepthwisePixels * slide_.output_step;
    return std::max<int64_t>(rest.block_lanes() / (channels * group), 1) * group;
  }

  std::span<const int64_t> list_upcoming(const Pixel& pixel) {
    const auto& [z, y, x] = image_.axes;
    std::size_t count = 0;
    for (int64_t i = 1; i <= std::min<int64_t>(y.stride, std::size(upcoming_)) && z.input == 1; ++i) {
      const int64_t source = y.source(pixel.position[1], y.taps - 1) + i;
      if (Interval{0, y.input}.contains(source))
        upcoming_[count++] = pixel.image * image_.image_stride + source * y.pixel_stride;
    }
    return {upcoming_, count};
  }

  /// Those that lie on lines inside the image.
  std::span<const WindowPart> list_parts(const Pixel& pixel, int64_t channel) {
    const auto& [z, y, x] = image_.axes;
    const Interval inside_z = z.inside(pixel.position[0]);
    const Interval inside_y = y.inside(pixel.position[1]);
    WindowPart* part = parts_;
    for (int64_t k = 0; k < x.taps; k += slide_.taps) {
      for (int64_t i = inside_z.begin; i < inside_z.end; ++i) {
        for (int64_t j = inside_y.begin; j < inside_y.end; ++j) {
          const int64_t line = pixel.image * image_.image_stride + z.source(pixel.position[0], i) * z.pixel_stride +
                               y.source(pixel.position[1], j) * y.pixel_stride;
          *part++ = {line, x.source(0, k), weights_ + ((i * y.taps + j) * x.taps + k) * image_.channels + channel};
        }
      }
    }
    return {parts_, part};
  }

  const Image& image_;
  const float* weights_;
  bool has_head_;
  Slide slide_;
  int64_t block_pixels_;
  Arena arena_;
  EpilogueRunner epilogue_;
  WindowPart* parts_;
  std::uint32_t* masks_;
  float* sums_;
  int64_t upcoming_[2] = {};
};

class DepthwiseKernel : public Kernel {
 public:
  explicit DepthwiseKernel(DepthwiseCode code)
      : image_(code.image), weights_(code.weights), epilogue_(std::move(code.epilogue)) {}

  void run(const Invocation& call) const override {
    const Image image(image_, call, 1);
    require_extents({image.output_pixels(), image.channels});
    const int64_t outputs = image.output_pixels() * image.channels;
    if (outputs == 0) return;
    epilogue_.require(call, 1, {image.output_pixels(), image.channels});
    const std::byte* const weights =
        call.memory(weights_, sizeof(float)).region(0, {{image.taps() * image.channels, 1}});
    const double cycles_each = static_cast<double>(image.taps()) / 8 + epilogue_.rest.cycles_per_lane();
    const int threads = useful_threads(static_cast<double>(outputs) * cycles_each);
    const int64_t lines = image.output_pixels() / image.axes[2].output;
    const int64_t share = ceil_div(lines, threads * kTasksPerThread);
    const int64_t width = std::min(image.channels, even_piece(image.channels, kMaxDepthwiseChannels, kChunk));
    const int64_t slices = ceil_div(image.channels, width);
    parallel(ceil_div(lines, share) * slices, threads, [&](Tasks& tasks) {
      Worker worker(image, reinterpret_cast<const float*>(weights), epilogue_, call, width);
      for (int64_t task = 0; tasks.next(task);) {
        const int64_t channel = task % slices * width;
        const int64_t first = task / slices * share;
        for (int64_t line = first; line < std::min(first + share, lines); ++line) {
          worker.convolve_line(line, {channel, std::min(channel + width, image.channels)});
        }
      }
    });
  }

 private:
  ImageCode image_;
  std::int32_t weights_;
  Epilogue epilogue_;
};

}  // namespace

std::unique_ptr<Kernel> load_kernel(DepthwiseCode code) { return std::make_unique<DepthwiseKernel>(std::move(code)); }

}  // namespace snugrt::cpu
