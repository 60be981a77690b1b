#include <algorithm>

#include "cpu/run/epilogue.h"
#include "cpu/run/image.h"
#include "cpu/run/matrix.h"
#include "cpu/run/thread_pool.h"

namespace snugrt::cpu {
namespace {

constexpr int64_t kMaxChannels = 256;
constexpr int64_t kTasksPerThread = 4;

/// Convolves lines of output pixels, which run along the last axis.
class Worker {
 public:
  Worker(const Image& image, const float* weights, const Epilogue& epilogue, const Invocation& call, int64_t channels)
      : image_(image),
        weights_(weights),
        block_pixels_(std::max<int64_t>(epilogue.rest.block_lanes() / channels / 4, 1) * 4),
        epilogue_(epilogue, call, block_pixels_ * channels, arena_),
        taps_(arena_.take<Tap>(image.taps())),
        sums_(arena_.take<float>(block_pixels_ * channels)) {}

  void convolve_line(int64_t line, Interval channels) {
    const Axis& x = image_.axes[2];
    const int bytes = float_bytes(image_.type);
    const Pixel first = image_.pixel(line * x.output);
    const int64_t corner = image_.corner(first) + channels.begin;
    const int64_t step = x.stride * x.pixel_stride;
    // Between these positions the whole window is inside.
    const Interval interior = Interval{0, x.output}
                                  .where_non_negative(-x.pad, x.stride)
                                  .where_non_negative(x.input - 1 - x.source(0, x.taps - 1), -x.stride);
    Interval listed{-1, -1};
    int64_t tap_count = 0;
    for (int64_t block = 0; block < x.output; block += block_pixels_) {
      const int64_t block_end = std::min(block + block_pixels_, x.output);
      for (int64_t begin = block, end = 0; begin < block_end; begin = end) {
        end = interior.contains(begin) ? std::min(interior.end, block_end) : begin + 1;
        if (const Interval inside = x.inside(begin); inside != listed) {
          tap_count = list_taps(first, inside, channels.begin);
          listed = inside;
        }
        convolve_depthwise({image_.data + (corner + begin * step) * bytes, image_.type, step, taps_, tap_count,
                            end - begin, channels.size(), sums_ + (begin - block) * channels.size()});
      }
      epilogue_.run({0, line * x.output + block, channels.begin}, {block_end - block, channels.size()},
                    {sums_, channels.size()});
    }
  }

 private:
  int64_t list_taps(const Pixel& pixel, Interval inside_x, int64_t channel) {
    const auto& [z, y, x] = image_.axes;
    const Interval inside_z = z.inside(pixel.position[0]);
    const Interval inside_y = y.inside(pixel.position[1]);
    Tap* tap = taps_;
    for (int64_t i = inside_z.begin; i < inside_z.end; ++i) {
      for (int64_t j = inside_y.begin; j < inside_y.end; ++j) {
        for (int64_t k = inside_x.begin; k < inside_x.end; ++k) {
          *tap++ = {i * z.dilation * z.pixel_stride + j * y.dilation * y.pixel_stride + k * x.dilation * x.pixel_stride,
                    weights_ + ((i * y.taps + j) * x.taps + k) * image_.channels + channel};
        }
      }
    }
    return tap - taps_;
  }

  const Image& image_;
  const float* weights_;
  int64_t block_pixels_;
  Arena arena_;
  EpilogueRunner epilogue_;
  Tap* taps_;
  float* sums_;
};

class DepthwiseKernel : public Kernel {
 public:
  explicit DepthwiseKernel(DepthwiseCode code)
      : image_(code.image), weights_(code.weights), epilogue_(std::move(code.epilogue)) {}

  void run(const Invocation& call) const override {
    const Image image(image_, call);
    const int64_t outputs = image.output_pixels() * image.channels;
    if (outputs == 0) return;
    const double cycles_each = static_cast<double>(image.taps()) / 8 + epilogue_.rest.cycles_per_lane();
    const int threads = useful_threads(static_cast<double>(outputs) * cycles_each);
    const int64_t lines = image.output_pixels() / image.axes[2].output;
    const int64_t share = ceil_div(lines, threads * kTasksPerThread);
    const int64_t width = std::min(image.channels, even_piece(image.channels, kMaxChannels, kChunk));
    const int64_t slices = ceil_div(image.channels, width);
    parallel(ceil_div(lines, share) * slices, threads, [&](Tasks& tasks) {
      Worker worker(image, reinterpret_cast<const float*>(call.buffers[weights_]), epilogue_, call, width);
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
