#pragma once

#include <cmath>
#include <type_traits>

#include "ir/scalar_ops.h"

// The scalar table as C++, for loops that the compiler vectorises by itself.
namespace snugrt::cpu::spelling {

using std::acos, std::acosh, std::asin, std::asinh, std::atan, std::atan2, std::atanh, std::ceil, std::cos, std::cosh;
using std::erf, std::exp, std::expm1, std::fabs, std::floor, std::fmod, std::log, std::log1p, std::pow, std::rint;
using std::sin, std::sinh, std::sqrt, std::tan, std::tanh, std::trunc;

struct Refused {};
inline constexpr Refused NONE;

template <ir::Op Operation>
struct Of;

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wtype-limits"
#define SNUGRT_SPELL(name, operands, result, of_floats, of_integers)                                       \
  template <>                                                                                              \
  struct Of<ir::Op::name> {                                                                                \
    static constexpr int kArity = operands;                                                                \
    template <typename T>                                                                                  \
    [[gnu::always_inline]] static auto apply(T a, [[maybe_unused]] T b, [[maybe_unused]] bool c = false) { \
      static_cast<void>(a);                                                                                \
      if constexpr (std::is_floating_point_v<T>) {                                                         \
        return of_floats;                                                                                  \
      } else {                                                                                             \
        using U [[maybe_unused]] = std::make_unsigned_t<T>;                                                \
        return of_integers;                                                                                \
      }                                                                                                    \
    }                                                                                                      \
  };
SNUGRT_SCALAR_OPS(SNUGRT_SPELL)  // NOLINT(misc-redundant-expression)
#undef SNUGRT_SPELL
#pragma GCC diagnostic pop

template <ir::Op Operation, typename T>
using Result = decltype(Of<Operation>::apply(T{}, T{}));

template <ir::Op Operation, typename T>
inline constexpr bool kAccepts = !std::is_same_v<Result<Operation, T>, Refused>;

/// Bool lanes, in or out, are bytes that hold 0 or 1.
template <ir::Op Operation, typename T>
[[gnu::always_inline]] inline auto apply(T a, T b, bool c = false) {
  const auto result = Of<Operation>::apply(a, b, c);
  if constexpr (sizeof(result) == 1) {
    return static_cast<std::uint8_t>(result != 0);
  } else {
    return result;
  }
}

}  // namespace snugrt::cpu::spelling
