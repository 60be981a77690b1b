#pragma once

#include <concepts>
#include <type_traits>

namespace snugrt {

/// For a >= 0 and b > 0.
template <std::integral A, std::integral B>
constexpr std::common_type_t<A, B> ceil_div(A a, B b) {
  return (a + b - 1) / b;
}

template <std::integral A, std::integral B>
constexpr std::common_type_t<A, B> round_up(A a, B multiple) {
  return ceil_div(a, multiple) * multiple;
}

}  // namespace snugrt
