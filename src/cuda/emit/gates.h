#pragma once

#include <optional>

#include "ir/body.h"

namespace snugrt::cuda {

/// value * (1 + op(scale * operand)) / 2, with Erf or Tanh as `op`. Both GELUs have this form.
struct Gate {
  ir::Reg value = -1;
  ir::Op op = ir::Op::Erf;
  ir::Reg operand = -1;
  double scale = 1;  ///< Positive.
};

/// Finds the form in `reg`, whatever the order of its factors.
std::optional<Gate> as_gate(const ir::Body& body, ir::Reg reg);

}  // namespace snugrt::cuda
