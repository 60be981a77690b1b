#pragma once

#include <fmt/core.h>

#include <string>

#include "ir/body.h"

namespace snugrt::compiler {

/// In a graph, the slot of a Bound says what its failure means. Any other is an index out of range.
inline constexpr int kOverflowCheck = 1;

/// An overflow check names float16 as its stored type, which it keeps in a kernel, where slots mean something else.
inline bool checks_overflow(const ir::Instruction& step) {
  return step.code == ir::Code::Bound && step.stored == DType::F16;
}

inline std::string fault_message(int slot, const std::string& source) {
  if (slot != kOverflowCheck) return fmt::format("an index is out of range in '{}'", source);
  // A recipe has no source nodes.
  const std::string what = source.empty() ? "a weight" : fmt::format("a value in '{}'", source);
  return what + " is too large for float16; use the precision bf16";
}

}  // namespace snugrt::compiler
