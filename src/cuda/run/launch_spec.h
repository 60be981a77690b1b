#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace snugrt::cuda {

/// The part of a TMA tensor map that is the same in every run. Axes go innermost first.
struct TensorMapFormat {
  static constexpr int kMaxRank = 5;

  int element_bytes = 2;
  /// Float32 elements are rounded to TF32 as they load.
  bool rounds_to_tf32 = false;
  int swizzle_bytes = 0;  ///< 0, 32, 64 or 128.
  int l2_promotion_bytes = 128;
  /// A tiled map has an extent for each axis; an im2col map has {channels, pixels}.
  std::array<int, kMaxRank> box{};
  std::array<int, kMaxRank> element_strides{1, 1, 1, 1, 1};

  friend bool operator==(const TensorMapFormat&, const TensorMapFormat&) = default;
};

/// One parameter of a kernel. Each takes its buffer from Launch::buffers and the next values of Launch::parameters.
struct Parameter {
  enum class Kind : std::uint8_t {
    Pointer,    ///< The buffer's address.
    Int32,      ///< One value.
    Int64,      ///< One value.
    Divisor32,  ///< One value, with the constants that divide by it.
    Divisor64,  ///< Likewise.
    FaultWord,  ///< The address of the run's fault word.
    Stopwatch,  ///< Where a profile wants the kernel's times, or null.
    Prefetch,   ///< The buffer's address and one value, a count of bytes.
    TiledMap,   ///< A byte offset, `rank` extents, then the byte strides of all axes but the first.
    Im2colMap,  ///< The same, then the lower and the upper corner, `rank` - 2 values each.
  };

  Kind kind = Kind::Int64;
  int buffer = -1;
  int rank = 0;
  TensorMapFormat format;

  int value_count() const;
  friend bool operator==(const Parameter&, const Parameter&) = default;
};

/// What Launch::code holds. The first three of Launch::parameters are the grid, in blocks; an empty grid runs nothing.
struct LaunchSpec {
  static constexpr int kGridValues = 3;

  int module = 0;
  std::string entry;
  int threads = 0;
  std::array<int, 3> cluster{1, 1, 1};
  int shared_bytes = 0;  ///< Dynamic shared memory.
  /// It gives up L1 cache for all the shared memory there is. A multiprocessor changes that split only when idle, so
  /// kernels overlap only if they agree on it.
  bool overlaps = false;
  std::vector<Parameter> parameters;
};

std::string encode(const LaunchSpec& spec);
/// Throws Error if `code` is malformed.
LaunchSpec decode_launch(std::string_view code);

}  // namespace snugrt::cuda
