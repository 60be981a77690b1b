#include "cpu/run/patches.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "cpu/run/simd/moves.h"

namespace snugrt::cpu {
namespace {

template <int64_t Bytes>
void copy_in_pieces(Rows<std::byte> to, Rows<const std::byte> from, Extent extent) {
  const int64_t last = extent.columns - Bytes;
  for (int64_t row = 0; row < extent.rows; ++row, to.data += to.stride, from.data += from.stride) {
    for (int64_t i = 0; i < last; i += Bytes) std::memcpy(to.data + i, from.data + i, Bytes);
    std::memcpy(to.data + last, from.data + last, Bytes);
  }
}

/// With few channels, a tap's rows are too short to be worth a call.
inline void copy_rows(Rows<std::byte> to, Rows<const std::byte> from, Extent bytes) {
  if (bytes.columns > 4 * kCacheLine || bytes.columns < 4)
    return copy_block({to.data, to.stride, 1}, {from.data, from.stride, 1}, bytes, 1);
  if (bytes.columns >= 32) return copy_in_pieces<32>(to, from, bytes);
  if (bytes.columns >= 16) return copy_in_pieces<16>(to, from, bytes);
  bytes.columns >= 8 ? copy_in_pieces<8>(to, from, bytes) : copy_in_pieces<4>(to, from, bytes);
}

}  // namespace

Patches::Patches(const Image& image, bool allows_runs)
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

Strip Patches::strip(int64_t group, Interval rows, Interval depth, float* buffer) const {
  if (depth.empty()) return {buffer, 0, rows.size()};
  const std::byte* data = image_.data + group * image_.channels * bytes_;
  if (image_.type == DType::U8) {
    const bool any = gather(data, image_.pixel(rows.begin), rows.size(), depth, reinterpret_cast<std::byte*>(buffer));
    return {any ? buffer : nullptr, depth.size() / 4, rows.size()};
  }
  if (is_matrix_ && image_.type == DType::F32) {
    const int64_t stride = image_.axes[2].pixel_stride;
    return {reinterpret_cast<const float*>(data) + (rows.begin * stride + depth.begin), stride, rows.size()};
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

Strip Patches::in_place(const std::byte* data, const Pixel& pixel, int64_t count, Interval depth) const {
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

Strip Patches::taps_in_place(const std::byte* data, const Pixel& pixel, int64_t count, Interval taps) const {
  const auto& [z, y, x] = image_.axes;
  if (y.inside(pixel.position[1]).empty() || x.source(pixel.position[2], taps.begin) < 0 ||
      x.source(pixel.position[2] + count - 1, taps.end - 1) >= x.input) {
    return {};
  }
  const int64_t tap_step = x.dilation * x.pixel_stride;
  return {reinterpret_cast<const float*>(data) + image_.corner(pixel) + taps.begin * tap_step,
          x.stride * x.pixel_stride, count, image_.channels, tap_step - image_.channels};
}

bool Patches::gather(const std::byte* data, Pixel pixel, int64_t left, Interval depth, std::byte* out) const {
  const Axis& x = image_.axes[2];
  bool any = false;
  while (left > 0) {
    const int64_t position = pixel.position[2];
    const Interval inside = x.inside(position);
    int64_t count = std::min(left, x.output - position);
    if (inside.size() != x.taps || x.inside(position + count - 1) != inside) {
      const int64_t most = std::exchange(count, 1);
      while (count < most && x.inside(position + count) == inside) ++count;
    }
    any |= gather_run(data, pixel, count, inside, depth, out);
    pixel.position[2] += count - 1;
    image_.advance(pixel);
    out += count * depth.size() * bytes_;
    left -= count;
  }
  return any;
}

bool Patches::gather_run(const std::byte* data, const Pixel& pixel, int64_t count, Interval inside_x, Interval depth,
                         std::byte* out) const {
  const auto& [z, y, x] = image_.axes;
  const Interval inside_z = z.inside(pixel.position[0]);
  const Interval inside_y = y.inside(pixel.position[1]);
  if (inside_z.size() * inside_y.size() * inside_x.size() < image_.taps()) {
    std::memset(out, 0, count * depth.size() * bytes_);
  }
  // In bytes, and in locals, which the copies cannot be thought to change.
  const Interval wanted{depth.begin * bytes_, depth.end * bytes_};
  const int64_t tap_bytes = image_.channels * bytes_;
  const int64_t run_bytes = taps_adjoin_ ? inside_x.size() * tap_bytes : tap_bytes;
  const int64_t runs = taps_adjoin_ ? 1 : inside_x.size();
  const int64_t tap_step = x.dilation * x.pixel_stride * bytes_;
  const int64_t pixel_step = x.stride * x.pixel_stride * bytes_;
  const int64_t row_step = y.dilation * y.pixel_stride * bytes_;
  const int64_t row_bytes = x.taps * tap_bytes;
  const int64_t corner = image_.corner(pixel) * bytes_ + inside_y.begin * row_step + inside_x.begin * tap_step;
  bool any = false;
  for (int64_t tap_z = inside_z.begin; tap_z < inside_z.end; ++tap_z) {
    int64_t line = corner + tap_z * z.dilation * z.pixel_stride * bytes_;
    int64_t row = (tap_z * y.taps + inside_y.begin) * row_bytes + inside_x.begin * tap_bytes;
    for (int64_t tap_y = inside_y.begin; tap_y < inside_y.end; ++tap_y, line += row_step, row += row_bytes) {
      for (int64_t run = 0, first = row; run < runs; ++run, first += run_bytes) {
        const int64_t begin = std::max(first, wanted.begin);
        const int64_t end = std::min(first + run_bytes, wanted.end);
        if (begin >= end) continue;
        copy_rows({out + (begin - wanted.begin), wanted.size()},
                  {data + (line + run * tap_step + (begin - first)), pixel_step}, {count, end - begin});
        any = true;
      }
    }
  }
  return any;
}

}  // namespace snugrt::cpu
