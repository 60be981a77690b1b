#pragma once

#include "compiler/kernel.h"
#include "sym/shape.h"

namespace snugrt::compiler {

/// Whether a view of `argument` shows the same values in every run, so that Emission::derive_constant can repack it.
inline bool is_packable(const Argument& argument, const View& view) {
  return argument.constant && view.offset.is_constant() && sym::constants(view.shape) && sym::constants(view.strides);
}

}  // namespace snugrt::compiler
