#pragma once

#include "ir/graph.h"
#include "sym/shape.h"

namespace snugrt::compiler {

/// Of a dense tensor.
inline sym::Expr bytes_of(const ir::TensorType& type) {
  return sym::product(type.shape) * static_cast<std::int64_t>(size_of(type.dtype));
}

}  // namespace snugrt::compiler
