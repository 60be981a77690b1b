#pragma once

#include <optional>

#include "ir/body_builder.h"

namespace snugrt::ir {

/// Something simpler that computes `instruction`, whose operands `builder` holds, if a rule knows of one.
std::optional<Scalar> simplify(BodyBuilder& builder, const Instruction& instruction);

}  // namespace snugrt::ir
