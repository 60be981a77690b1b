#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "cuda/emit/context.h"

// Weights that a kernel works out from constants in each run, as quantised ones are.
namespace snugrt::cuda {

/// The position of the kernel that works out the B of a MatMul from constants, if that is all it does and nothing else
/// needs it.
std::optional<std::size_t> weight_maker(std::span<const Kernel> kernels, const Kernel& product);

/// Such a pair of kernels, rewritten so that the product can do without the other.
struct ComputedWeights {
  /// The weight at (n, k), from the constants among filling.arguments, which are repacked to run along K.
  ir::Body body;
  /// Writes the weights to a workspace, which is empty unless A has more than `most_rows` rows.
  Kernel filling;
  /// Reads them from there.
  Kernel product;
};

ComputedWeights computed_weights(Context& context, const Kernel& maker, const Kernel& product, std::int64_t most_rows);

}  // namespace snugrt::cuda
