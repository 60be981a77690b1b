#include "cuda/emit/wgmma_source.h"

#include <fmt/core.h>

#include <array>

namespace snugrt::cuda {
namespace {

struct OperandTraits {
  std::string_view name;
  std::string_view ptx_name;
  int bytes;
};

const OperandTraits& traits(Operand type) {
  static constexpr std::array<OperandTraits, 7> kTraits{{{"F16", "f16", 2},
                                                         {"BF16", "bf16", 2},
                                                         {"TF32", "tf32", 4},
                                                         {"F32", "f32", 4},
                                                         {"E4M3", "e4m3", 1},
                                                         {"I8", "s8", 1},
                                                         {"U8", "u8", 1}}};
  return kTraits.at(static_cast<std::size_t>(type));
}

}  // namespace

int bytes_of(Operand type) { return traits(type).bytes; }

std::string to_source(Operand type) { return fmt::format("ptx::Operand::{}", traits(type).name); }

std::string wgmma_source(std::string_view name, const Wgmma& instruction) {
  const int count = instruction.columns / 2;
  const bool whole = is_integer(instruction.type);
  std::string places;
  std::string outputs;
  for (int i = 0; i < count; ++i) {
    places += fmt::format("{}%{}", i == 0 ? "" : ",", i);
    outputs += fmt::format(R"({}"+{}"(d[{}]))", i == 0 ? "" : ",", whole ? 'r' : 'f', i);
  }

  // After the accumulators come `accumulate`, b and a.
  const int a = count + 2;
  const bool in_registers = instruction.a_in_registers;
  const std::string types =
      fmt::format(fmt::runtime(whole ? "s32.{0}.s8" : "f32.{0}.{0}"), traits(instruction.type).ptx_name);
  std::string modifiers = whole ? "" : ", 1, 1";
  if (bytes_of(instruction.type) == 2) {
    if (!in_registers) modifiers += fmt::format(", {:d}", instruction.a_transposed);
    modifiers += fmt::format(", {:d}", instruction.b_transposed);
  }
  const std::string text = fmt::format(
      "{{ .reg .pred p; setp.ne.b32 p, %{0}, 0; wgmma.mma_async.sync.aligned.m64n{1}k{2}.{3} "
      "{{{4}}}, {5}, %{6}, p{7}; }}",
      count, instruction.columns, 32 / bytes_of(instruction.type), types, places,
      in_registers ? fmt::format("{{%{},%{},%{},%{}}}", a, a + 1, a + 2, a + 3) : fmt::format("%{}", a), count + 1,
      modifiers);
  return fmt::format(
      "static __device__ __forceinline__ void {}({} (&d)[{}], {}, ptx::u64 b, bool accumulate) {{\n"
      "  asm volatile(\"{}\"\n    : {}\n    : \"r\"(int(accumulate)), \"l\"(b), {});\n}}\n",
      name, whole ? "int" : "float", count, in_registers ? "const ptx::u32 (&a)[4]" : "ptx::u64 a", text, outputs,
      in_registers ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))" : R"("l"(a))");
}

}  // namespace snugrt::cuda
