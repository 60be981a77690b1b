#pragma once

// A file of vector kernels defines HWY_TARGET_INCLUDE as its own path and includes this, then <hwy/foreach_target.h>,
// which compiles the file once for each instruction set.

#include <type_traits>

#include "cpu/run/simd/isa.h"

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define HWY_DISABLED_TARGETS ~(HWY_AVX3 | HWY_AVX2 | HWY_BASELINE_TARGETS)
// The baseline is scalar with every compiler: in Highway's emulated vectors, the largest of -inf is finite.
#define HWY_BROKEN_EMU128 1

namespace snugrt::cpu {

template <typename Function>
Function* best_variant(Function* baseline, std::type_identity_t<Function*> avx2,
                       std::type_identity_t<Function*> avx512) {
  const Isa isa = active_isa();
  if (isa >= Isa::Avx512 && avx512 != nullptr) return avx512;
  return isa >= Isa::Avx2 && avx2 != nullptr ? avx2 : baseline;
}

}  // namespace snugrt::cpu

/// The variant of a function in HWY_NAMESPACE that suits this processor.
#define SNUGRT_DISPATCH(name)                                                                                         \
  ([] {                                                                                                               \
    static auto* const best = best_variant(&HWY_STATIC_DISPATCH(name), HWY_CHOOSE_AVX2(name), HWY_CHOOSE_AVX3(name)); \
    return best;                                                                                                      \
  }())
