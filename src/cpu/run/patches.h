#pragma once

#include "cpu/run/image.h"
#include "cpu/run/product.h"

namespace snugrt::cpu {

/// The matrix with a row for each output pixel and a column for each tap and channel. It is never made: each strip is
/// read in place or gathered into L1.
class Patches : public LeftOperand {
 public:
  Patches(const Image& image, bool allows_runs);

  Strip strip(int64_t group, Interval rows, Interval depth, float* buffer) const override;

  bool is_matrix() const override { return is_matrix_; }
  int64_t run_length() const override { return image_.axes[1].taps == 1 && !taps_adjoin_ ? image_.channels : 0; }

 private:
  /// Most strips lie in one line of the output and clear of the padding. Their depth is then either part of one run of
  /// taps, or the whole window, with a run for each of its rows.
  Strip in_place(const std::byte* data, const Pixel& pixel, int64_t count, Interval depth) const;

  /// A window of one row, dilated or of one group among several, has a run for each tap.
  Strip taps_in_place(const std::byte* data, const Pixel& pixel, int64_t count, Interval taps) const;

  /// Neighbours along the last axis whose windows meet the padding alike are gathered together. False if all is
  /// padding.
  bool gather(const std::byte* data, Pixel pixel, int64_t left, Interval depth, std::byte* out) const;

  bool gather_run(const std::byte* data, const Pixel& pixel, int64_t count, Interval inside_x, Interval depth,
                  std::byte* out) const;

  const Image& image_;
  int bytes_;
  bool allows_runs_;
  bool taps_adjoin_;  ///< A row of the window is contiguous in memory.
  bool is_matrix_;    ///< The input's pixels are the matrix's rows as they stand.
};

/// The patches of an image of U8, whose depth counts pairs. They are moved four at a time where their addresses allow.
class BytePatches : public LeftOperand {
 public:
  BytePatches(const Image& image, bool allows_runs)
      : aligned_(image.is_aligned()), image_(aligned_ ? image.as_quads() : image), patches_(image_, allows_runs) {}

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

}  // namespace snugrt::cpu
