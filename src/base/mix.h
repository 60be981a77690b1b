#pragma once

#include <cstdint>

namespace snugrt {

/// A 64-bit hash of a few integers, in order. For keys in memory; what is stored uses base/hash.h.
template <typename... Integers>
constexpr std::uint64_t mix(Integers... values) {
  std::uint64_t state = 0;
  for (const std::uint64_t value : {static_cast<std::uint64_t>(values)...}) {
    // SplitMix64's finaliser.
    state = state * 0x9e3779b97f4a7c15 + value + 0x632be59bd9b4e019;
    state = (state ^ (state >> 30)) * 0xbf58476d1ce4e5b9;
    state = (state ^ (state >> 27)) * 0x94d049bb133111eb;
    state ^= state >> 31;
  }
  return state;
}

}  // namespace snugrt
