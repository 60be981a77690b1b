#pragma once

#include <cstdint>
#include <string_view>

namespace snugrt::cpu {

/// The instruction sets that the vector kernels are compiled for.
enum class Isa : std::uint8_t { Baseline, Avx2, Avx512 };

/// The best that this processor has, capped by $SNUGRT_CPU_ISA.
Isa active_isa();
/// Whether the processor has the VNNI instructions at the width of active_isa().
bool has_vnni();
std::string_view name_of(Isa isa);

}  // namespace snugrt::cpu
