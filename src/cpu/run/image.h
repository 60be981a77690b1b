#pragma once

#include <array>

#include "cpu/run/kernel.h"

namespace snugrt::cpu {

/// One spatial axis of a convolution, in one run.
struct Axis : WindowAxis<int64_t> {
  int64_t pixel_stride;  ///< Of the input, in elements.

  /// The input position under a tap of an output position. It may lie in the padding.
  int64_t source(int64_t position, int64_t tap) const { return position * stride - pad + tap * dilation; }

  /// Requires that no position under the window overflows.
  void require_modest() const {
    require_extents({output, stride});
    require_extents({taps, dilation});
    require_extents({pad < 0 ? ~pad : pad});
    require_sound(stride > 0 && dilation > 0, "has a window that does not move");
  }

  /// The taps that lie inside the input.
  Interval inside(int64_t position) const {
    const int64_t first = source(position, 0);
    if (first >= 0 && source(position, taps - 1) < input) return {0, taps};
    if (dilation == 1) return {std::clamp<int64_t>(-first, 0, taps), std::clamp<int64_t>(input - first, 0, taps)};
    return Interval{0, taps}.where_non_negative(first, dilation).where_non_negative(input - 1 - first, -dilation);
  }
};

/// An output pixel.
struct Pixel {
  int64_t image;
  std::array<int64_t, 3> position;
};

/// An ImageCode, evaluated for one run.
struct Image {
  const std::byte* data;
  DType type;
  int64_t batch;
  int64_t image_stride;
  int64_t channels;
  std::array<Axis, 3> axes;

  Image(const ImageCode& code, const Invocation& call, int64_t groups)
      : data(call.at(code.pixels)),
        type(code.pixels.type()),
        batch(call[code.batch]),
        image_stride(call[code.pixels.strides[0]]),
        channels(call[code.channels]) {
    for (int i = 0; i < 3; ++i) {
      const WindowAxis<Parameter>& axis = code.axes[i];
      axes[i] = {{call[axis.input], call[axis.output], call[axis.taps], call[axis.stride], call[axis.dilation],
                  call[axis.pad]},
                 call[code.pixels.strides[i + 1]]};
      axes[i].require_modest();
    }
    const auto& [z, y, x] = axes;
    require_extents({batch, z.output, y.output, x.output});
    require_extents({z.taps, y.taps, x.taps, groups, channels});
    call.require(code.pixels, {batch, z.input, y.input, x.input, groups * channels});
  }

  /// For U8: whether each pixel starts at a multiple of four bytes.
  bool is_aligned() const {
    const int64_t strides = image_stride | axes[0].pixel_stride | axes[1].pixel_stride | axes[2].pixel_stride;
    return strides % 4 == 0 && reinterpret_cast<std::uintptr_t>(data) % 4 == 0;
  }

  /// Aligned U8, with each four of them taken for a float.
  Image as_quads() const {
    Image quads = *this;
    quads.type = DType::F32;
    quads.image_stride /= 4;
    quads.channels /= 4;
    for (Axis& axis : quads.axes) axis.pixel_stride /= 4;
    return quads;
  }

  int64_t output_pixels() const { return batch * axes[0].output * axes[1].output * axes[2].output; }
  int64_t taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }

  /// The output pixel at a row-major position.
  Pixel pixel(int64_t number) const {
    Pixel result{};
    for (int i = 2; i >= 0; --i) {
      if (axes[i].output == 1) continue;
      result.position[i] = number % axes[i].output;
      number /= axes[i].output;
    }
    result.image = number;
    return result;
  }

  void advance(Pixel& pixel) const {
    for (int i = 2; i >= 0; --i) {
      if (++pixel.position[i] < axes[i].output) return;
      pixel.position[i] = 0;
    }
    ++pixel.image;
  }

  /// The offset of the input under a pixel's first tap, as if the padding were there.
  int64_t corner(const Pixel& pixel) const {
    int64_t offset = pixel.image * image_stride;
    for (int i = 0; i < 3; ++i) offset += axes[i].source(pixel.position[i], 0) * axes[i].pixel_stride;
    return offset;
  }
};

}  // namespace snugrt::cpu
