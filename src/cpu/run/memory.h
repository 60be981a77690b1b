#pragma once

#include <cstddef>
#include <initializer_list>
#include <span>

#include "base/error.h"
#include "cpu/run/integers.h"

// Kernels check their accesses a block at a time, so that neither a damaged engine nor a bug in the compiler can make
// them touch memory outside their buffers.
namespace snugrt::cpu {

inline void require_sound(bool condition, const char* problem) {
  check(condition, "the engine is damaged: a CPU kernel {}", problem);
}

/// Requires that no extent is negative, and that sums and products of them are far from overflowing.
inline void require_extents(std::span<const int64_t> extents) {
  double volume = 1;
  for (const int64_t extent : extents) {
    require_sound(extent >= 0, "has a negative extent");
    volume *= static_cast<double>(std::max<int64_t>(extent, 1));
  }
  require_sound(volume < 0x1p54, "has too large an extent");
}

inline void require_extents(std::initializer_list<int64_t> extents) {
  require_extents(std::span(extents.begin(), extents.end()));
}

/// One axis of an access. The stride counts elements.
struct Reach {
  int64_t extent;
  int64_t stride;
};

/// A buffer of one run, as elements of one size.
struct Memory {
  std::byte* data;
  int64_t elements;
  int element_bytes;

  /// The address of element `first`, given that all within `axes` of it exist. Extents are from 1 to 2^54.
  std::byte* region(int64_t first, std::initializer_list<Reach> axes = {}) const {
    return region(first, std::span(axes.begin(), axes.end()));
  }

  std::byte* region(int64_t first, std::span<const Reach> axes) const {
    __extension__ using Wide = __int128;
    Wide lowest = first;
    Wide highest = first;
    for (const Reach& axis : axes) (axis.stride < 0 ? lowest : highest) += Wide{axis.extent - 1} * axis.stride;
    require_sound(lowest >= 0 && highest < elements, "reaches outside its buffer");
    return data + first * element_bytes;
  }
};

}  // namespace snugrt::cpu
