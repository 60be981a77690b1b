#include <bit>
#include <cmath>
#include <numeric>

#include "cpu/run/rows.h"

namespace snugrt::cpu {
namespace {

using Key = std::uint64_t;

/// An unsigned integer of the same size and order. The zeros are equal, and NaN is the largest.
template <typename T>
auto ordered_bits(T value) {
  using Bits = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
  constexpr Bits kTop = Bits{1} << (8 * sizeof(Bits) - 1);
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(value)) return ~Bits{0};
    const auto bits = std::bit_cast<Bits>(value == 0 ? T{0} : value);
    return (bits & kTop) != 0 ? ~bits : bits | kTop;
  } else {
    return static_cast<Bits>(value) ^ (std::is_signed_v<T> ? kTop : 0);
  }
}

/// Sorts by the high 32 bits, stably, a byte at a time. `spare` is as long as `keys`.
void radix_sort(Key* keys, Key* spare, int64_t length) {
  for (int shift = 32; shift < 64; shift += 8) {
    int64_t starts[257] = {};
    for (int64_t i = 0; i < length; ++i) ++starts[((keys[i] >> shift) & 255) + 1];
    std::partial_sum(starts, starts + 256, starts);
    for (int64_t i = 0; i < length; ++i) spare[starts[(keys[i] >> shift) & 255]++] = keys[i];
    std::swap(keys, spare);
  }
}

/// Each key has its position in its low half.
void sort_tagged(Key* keys, int64_t* indices, int64_t length) {
  if (length < 128) {
    std::sort(keys, keys + length);
  } else {
    radix_sort(keys, reinterpret_cast<Key*>(indices), length);
  }
  for (int64_t i = 0; i < length; ++i) indices[i] = static_cast<std::uint32_t>(keys[i]);
}

void sort_indirect(const Key* keys, int64_t* indices, int64_t length) {
  std::iota(indices, indices + length, 0);
  std::sort(indices, indices + length,
            [keys](int64_t a, int64_t b) { return keys[a] != keys[b] ? keys[a] < keys[b] : a < b; });
}

template <typename T>
class SortKernel : public Kernel {
 public:
  explicit SortKernel(const SortCode& code)
      : code_(code), widen_(lane_conversion(code.rows.input.type(), code.rows.register_type())) {}

  void run(const Invocation& call) const override {
    const int64_t length = call[code_.rows.length];
    const bool tagged = sizeof(T) <= 4 && length <= int64_t{1} << 32;
    const Memory workspace = call.memory(code_.keys, sizeof(Key));
    for_each_row(code_.rows, call, 30, [&](int64_t row) {
      Key* keys = reinterpret_cast<Key*>(workspace.region(row * length, {{length, 1}}));
      for_each_piece<T>(code_.rows, call, row, widen_, [&](int64_t first, const T* lanes, int64_t count) {
        for (int64_t i = 0; i < count; ++i) {
          const Key bits = code_.descending ? ~ordered_bits(lanes[i]) : ordered_bits(lanes[i]);
          keys[first + i] = tagged ? bits << 32 | static_cast<Key>(first + i) : bits;
        }
      });
      auto* indices = reinterpret_cast<int64_t*>(call.at(code_.rows.output, row));
      if (tagged) return sort_tagged(keys, indices, length);
      sort_indirect(keys, indices, length);
    });
  }

 private:
  SortCode code_;
  LaneFunction widen_;
};

}  // namespace

std::unique_ptr<Kernel> load_kernel(SortCode code) {
  return with_register_type(code.rows.register_type(), [&]<typename T>(T) -> std::unique_ptr<Kernel> {
    return std::make_unique<SortKernel<T>>(code);
  });
}

}  // namespace snugrt::cpu
