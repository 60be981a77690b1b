#include <algorithm>
#include <cstring>

#include "cpu/run/image.h"
#include "cpu/run/product.h"
#include "cpu/run/simd/moves.h"
#include "cpu/run/winograd.h"

namespace snugrt::cpu {
namespace {

/// The matrix with a row for each output pixel and a column for each tap and channel. It is never made: each strip is
/// read in place or gathered into L1.
class Patches : public LeftOperand {
 public:
  Patches(const Image& image, bool allows_runs)
      : image_(image), bytes_(static_cast<int>(size_of(image.type))), allows_runs_(allows_runs) {
    const Axis& x = image.axes[2];
    taps_adjoin_ = x.dilation * x.pixel_stride == image.channels;
    int64_t dense_stride = x.pixel_stride;
    is_matrix_ = true;
    for (int i = 2; i >= 0; --i) {
      const Axis& axis = image.axes[i];
      is_matrix_ = is_matrix_ && axis.taps == 1 && axis.stride == 1 && axis.pad == 0 && axis.input == axis.output &&
                   (axis.input == 1 || axis.pixel_stride == dense_stride);
      dense_stride *= axis.input;
    }
    is_matrix_ = is_matrix_ && (image.batch == 1 || image.image_stride == dense_stride);
  }

  Strip strip(int64_t group, Interval rows, Interval depth, float* buffer) const override {
    if (depth.empty()) return {buffer, 0, rows.size()};
    const std::byte* data = image_.data + group * image_.channels * bytes_;
    if (image_.type == DType::U8) {
      const bool any = gather(data, image_.pixel(rows.begin), rows.size(), depth, reinterpret_cast<std::byte*>(buffer));
      return {any ? buffer : nullptr, depth.size() / 4, rows.size()};
    }
    if (is_matrix_) {
      const Matrix pixels{data, image_.type, image_.axes[2].pixel_stride, 1};
      return read_rows(pixels.from(rows.begin, depth.begin), {rows.size(), depth.size()}, buffer);
    }
    const Pixel pixel = image_.pixel(rows.begin);
    if (const Strip direct = in_place(data, pixel, rows.size(), depth); direct.data != nullptr) return direct;
    Arena arena;
    const int64_t elements = rows.size() * depth.size();
    auto* out =
        image_.type == DType::F32 ? reinterpret_cast<std::byte*>(buffer) : arena.take<std::byte>(elements * bytes_);
    if (!gather(data, pixel, rows.size(), depth, out)) return {nullptr, 0, rows.size()};
    if (image_.type != DType::F32) widen(out, image_.type, buffer, elements);
    return {buffer, depth.size(), rows.size()};
  }

  bool is_matrix() const override { return is_matrix_; }
  int64_t run_length() const override { return image_.axes[1].taps == 1 && !taps_adjoin_ ? image_.channels : 0; }

 private:
  /// Most strips lie in one line of the output and clear of the padding. Their depth is then either part of one run of
  /// taps, or the whole window, with a run for each of its rows.
  Strip in_place(const std::byte* data, const Pixel& pixel, int64_t count, Interval depth) const {
    const auto& [z, y, x] = image_.axes;
    const int64_t position = pixel.position[2];
    if (image_.type != DType::F32 || !allows_runs_ || position + count > x.output || z.taps != 1 ||
        z.inside(pixel.position[0]).empty())
      return {};
    if (y.taps == 1 && !taps_adjoin_ && depth.begin % image_.channels == 0 && depth.end % image_.channels == 0) {
      return taps_in_place(data, pixel, count, {depth.begin / image_.channels, depth.end / image_.channels});
    }
    const int64_t taps_in_run = taps_adjoin_ ? x.taps : 1;
    const int64_t run = taps_in_run * image_.channels;
    const int64_t row_length = x.taps * image_.channels;
    const bool whole = taps_in_run == x.taps && depth.size() == y.taps * run;
    const int64_t tap_y = whole ? 0 : depth.begin / row_length;
    const int64_t tap_x = whole || taps_adjoin_ ? 0 : depth.begin % row_length / run;
    const int64_t skipped = depth.begin - tap_y * row_length - tap_x * image_.channels;
    if ((!whole && skipped + depth.size() > run) || y.source(pixel.position[1], tap_y) < 0 ||
        y.source(pixel.position[1], whole ? y.taps - 1 : tap_y) >= y.input || x.source(position, tap_x) < 0 ||
        x.source(position + count - 1, tap_x + taps_in_run - 1) >= x.input) {
      return {};
    }
    const int64_t row_step = y.dilation * y.pixel_stride;
    const int64_t start = image_.corner(pixel) + tap_y * row_step + tap_x * x.dilation * x.pixel_stride + skipped;
    return {reinterpret_cast<const float*>(data) + start, x.stride * x.pixel_stride, count, whole ? run : 0,
            row_step - run};
  }

  /// A window of one row, dilated or of one group among several, has a run for each tap.
  Strip taps_in_place(const std::byte* data, const Pixel& pixel, int64_t count, Interval taps) const {
    const auto& [z, y, x] = image_.axes;
    if (y.inside(pixel.position[1]).empty() || x.source(pixel.position[2], taps.begin) < 0 ||
        x.source(pixel.position[2] + count - 1, taps.end - 1) >= x.input) {
      return {};
    }
    const int64_t tap_step = x.dilation * x.pixel_stride;
    return {reinterpret_cast<const float*>(data) + image_.corner(pixel) + taps.begin * tap_step,
            x.stride * x.pixel_stride, count, image_.channels, tap_step - image_.channels};
  }

  /// Neighbours along the last axis whose windows meet the padding alike are gathered together. False if all is
  /// padding.
  bool gather(const std::byte* data, Pixel pixel, int64_t left, Interval depth, std::byte* out) const {
    const Axis& x = image_.axes[2];
    bool any = false;
    while (left > 0) {
      const int64_t position = pixel.position[2];
      const Interval inside = x.inside(position);
      int64_t count = 1;
      while (count < left && position + count < x.output && x.inside(position + count) == inside) ++count;
      any |= gather_run(data, pixel, count, inside, depth, out);
      pixel.position[2] += count - 1;
      image_.advance(pixel);
      out += count * depth.size() * bytes_;
      left -= count;
    }
    return any;
  }

  bool gather_run(const std::byte* data, const Pixel& pixel, int64_t count, Interval inside_x, Interval depth,
                  std::byte* out) const {
    const auto& [z, y, x] = image_.axes;
    const Interval inside_z = z.inside(pixel.position[0]);
    const Interval inside_y = y.inside(pixel.position[1]);
    if (inside_z.size() * inside_y.size() * inside_x.size() < image_.taps()) {
      std::memset(out, 0, count * depth.size() * bytes_);
    }
    const int64_t corner = image_.corner(pixel);
    bool any = false;
    const int64_t taps_at_once = taps_adjoin_ ? inside_x.size() : 1;
    for (int64_t tap_z = inside_z.begin; tap_z < inside_z.end; ++tap_z) {
      for (int64_t tap_y = inside_y.begin; tap_y < inside_y.end; ++tap_y) {
        const int64_t line = corner + tap_z * z.dilation * z.pixel_stride + tap_y * y.dilation * y.pixel_stride;
        for (int64_t tap_x = inside_x.begin; tap_x < inside_x.end; tap_x += taps_at_once) {
          const int64_t first = ((tap_z * y.taps + tap_y) * x.taps + tap_x) * image_.channels;
          const int64_t begin = std::max(first, depth.begin);
          const int64_t end = std::min(first + taps_at_once * image_.channels, depth.end);
          if (begin >= end) continue;
          const int64_t source = line + tap_x * x.dilation * x.pixel_stride + (begin - first);
          copy_block({out + (begin - depth.begin) * bytes_, depth.size(), 1},
                     {data + source * bytes_, x.stride * x.pixel_stride, 1}, {count, end - begin}, bytes_);
          any = true;
        }
      }
    }
    return any;
  }

  const Image& image_;
  int bytes_;
  bool allows_runs_;
  bool taps_adjoin_;  ///< A row of the window is contiguous in memory.
  bool is_matrix_;    ///< The input's pixels are the matrix's rows as they stand.
};

/// The patches of an image of U8, whose depth counts pairs. They are moved four at a time where their addresses allow.
class BytePatches : public LeftOperand {
 public:
  explicit BytePatches(const Image& image)
      : aligned_(image.is_aligned()), image_(aligned_ ? image.as_quads() : image), patches_(image_, true) {}

  Strip strip(int64_t group, Interval rows, Interval depth, float* buffer) const override {
    const auto own = [this](int64_t pairs) { return aligned_ ? pairs / 2 : pairs * 2; };
    return patches_.strip(group, rows, {own(depth.begin), own(depth.end)}, buffer);
  }

  bool is_matrix() const override { return patches_.is_matrix(); }
  int64_t run_length() const override { return aligned_ ? 2 * patches_.run_length() : 0; }
  bool is_bytes() const override { return true; }

 private:
  bool aligned_;
  Image image_;
  Patches patches_;
};

class ConvKernel : public Kernel {
 public:
  explicit ConvKernel(ConvCode code)
      : image_(code.image), product_(std::move(code.product), true), may_use_winograd_(code.may_use_winograd) {}

  void run(const Invocation& call) const override {
    const ProductSizes sizes = product_.measure(call);
    const Image image(image_, call, sizes.groups);
    if (sizes.empty()) return;
    const bool bytes = image.type == DType::U8;
    require_sound(sizes.rows == image.output_pixels() && (!bytes || image.channels % 4 == 0) &&
                      sizes.depth == image.taps() * image.channels / (bytes ? 2 : 1),
                  "has a product that is not its convolution");
    if (bytes) return product_.run(call, sizes, BytePatches(image));
    const ViewCode<3>& filters = product_.code().b;
    const bool whole = filters.type() == DType::I8;
    if (may_use_winograd_ && winograd_pays(image, sizes.columns, whole)) {
      return convolve_winograd(image, call.at(filters), sizes.columns, whole, product_.epilogue(), call);
    }
    product_.run(call, sizes, Patches(image, product_.code().packed));
  }

 private:
  ImageCode image_;
  Product product_;
  bool may_use_winograd_;
};

}  // namespace

std::unique_ptr<Kernel> load_kernel(ConvCode code) { return std::make_unique<ConvKernel>(std::move(code)); }

}  // namespace snugrt::cpu
