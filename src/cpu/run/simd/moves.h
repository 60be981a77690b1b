#pragma once

#include "cpu/run/simd/lanes.h"

namespace snugrt::cpu {

/// A matrix in memory. Strides count elements.
template <typename Pointee>
struct Strided {
  Pointee* data;
  int64_t row_stride;
  int64_t column_stride;
};

/// Copies elements of 1, 2, 4 or 8 bytes, and touches nothing beyond them.
void copy_block(Strided<void> to, Strided<const void> from, Extent extent, int element_bytes);

/// Fills whole chunks that cover `count` lanes with one element, which may be their first.
void splat(const std::byte* element, int element_bytes, std::byte* out, int64_t count);

/// Calls visit(T{}) with the unsigned integer of that size.
template <typename Visit>
void with_element_type(int bytes, Visit visit) {
  switch (bytes) {
    case 4: return visit(std::uint32_t{});
    case 2: return visit(std::uint16_t{});
    case 1: return visit(std::uint8_t{});
    default: return visit(std::uint64_t{});
  }
}

}  // namespace snugrt::cpu
