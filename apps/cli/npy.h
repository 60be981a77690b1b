#pragma once

#include <string>

#include "snugrt/tensor.h"

namespace snugrt::cli {

/// Reads a NumPy .npy file of any version, order and byte order, as a dense, read-only tensor on the CPU.
/// NumPy saves bfloat16 and the like as untyped bytes: those come back as `untyped` if the sizes agree.
Tensor read_npy(const std::string& path, DType untyped);

/// The tensor must be on the CPU. Types that NumPy lacks are written as untyped bytes, as NumPy itself does.
void write_npy(const std::string& path, const Tensor& tensor);

}  // namespace snugrt::cli
