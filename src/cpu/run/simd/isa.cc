#include "cpu/run/simd/isa.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/process.h"

namespace snugrt::cpu {
namespace {

constexpr std::array<std::string_view, 3> kNames{"baseline", "avx2", "avx512"};

Isa supported_isa() {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2")) {
    return Isa::Baseline;
  }
  const bool wide =
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  return wide ? Isa::Avx512 : Isa::Avx2;
#else
  return Isa::Baseline;
#endif
}

Isa allowed_isa() {
  const std::string name = environment_variable("SNUGRT_CPU_ISA");
  if (name.empty()) return Isa::Avx512;
  const auto* found = std::find(kNames.begin(), kNames.end(), name);
  check(found != kNames.end(), "SNUGRT_CPU_ISA is '{}', and must be baseline, avx2 or avx512", name);
  return static_cast<Isa>(found - kNames.begin());
}

}  // namespace

Isa active_isa() {
  static const Isa isa = std::min(supported_isa(), allowed_isa());
  return isa;
}

bool has_vnni() {
#if defined(__x86_64__)
  static const bool has = [] {
    std::array<unsigned, 4> leaf{};
    auto& [a, b, c, d] = leaf;
    const bool wide = active_isa() == Isa::Avx512;
    return __get_cpuid_count(7, wide ? 0 : 1, &a, &b, &c, &d) != 0 &&
           (wide ? c & bit_AVX512VNNI : a & bit_AVXVNNI) != 0;
  }();
  return has;
#else
  return false;
#endif
}

std::string_view name_of(Isa isa) { return kNames[static_cast<int>(isa)]; }

}  // namespace snugrt::cpu
