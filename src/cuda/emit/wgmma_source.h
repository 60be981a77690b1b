#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace snugrt::cuda {

/// Mirrors ptx::Operand.
enum class Operand : std::uint8_t { F16, BF16, TF32, F32, E4M3, I8, U8 };

inline bool is_integer(Operand type) { return type == Operand::I8 || type == Operand::U8; }
int bytes_of(Operand type);
/// As device code spells it: "ptx::Operand::F16".
std::string to_source(Operand type);

/// One wgmma instruction: 64 rows, `columns` columns (a multiple of 8, up to 256) and 32 bytes of depth.
struct Wgmma {
  Operand type = Operand::F16;
  int columns = 64;
  bool a_in_registers = false;
  /// The operand is contiguous along M or N in shared memory, not along K. 16-bit types only.
  bool a_transposed = false;
  bool b_transposed = false;
};

/// Defines a static device function, at namespace or class scope, that issues the instruction:
///   name(float (&d)[columns / 2], ptx::u64 a, ptx::u64 b, bool accumulate)
/// For integers, d holds `int`s. With A in registers, `a` is a const ptx::u32 (&)[4] laid out as for ptx::mma. Each
/// warp has 16 rows, and d[4 j] to d[4 j + 3] hold columns 8 j to 8 j + 7 as ptx::mma's do.
std::string wgmma_source(std::string_view name, const Wgmma& instruction);

}  // namespace snugrt::cuda
