#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "cuda/emit/wgmma_source.h"

namespace snugrt::cuda {

/// How an operand can be read.
struct OperandAccess {
  bool along_k = true;  ///< Contiguous along K, if along anything.
  int vector = 1;       ///< The elements in the widest copy that is always aligned.
  /// No kernel that may still be running writes it, so its loads need not wait.
  bool early = false;
};

/// One axis of a convolution that can read its input in patches.
struct PatchAxis {
  std::int64_t output = 0;
  int taps = 0;
  int halo = 0;  ///< How much longer a patch is than its tile.
};

/// All that the choice of a tactic depends on: a MatMul or a Conv at the shapes to tune for.
struct ProductProblem {
  Operand type = Operand::F16;
  std::int64_t groups = 1;
  std::int64_t m = 1;
  std::int64_t n = 1;
  std::int64_t k = 1;  ///< Of one tap.
  std::int64_t taps = 1;
  int rank = 0;  ///< A convolution's spatial axes.
  OperandAccess a;
  OperandAccess b;
  bool fits_tma = false;
  /// The thin kernel can take its type, its shape and its A.
  bool fits_thin = false;
  /// Height and width, for a 2-D convolution of unit stride. Otherwise zeros.
  std::array<PatchAxis, 2> patch{};
  /// Grouped channels leave no zeros after them, so a tile's depth must divide k.
  bool exact_depth = false;
  /// The model rounds results to 16 bits, so the kernel may do so before its epilogue.
  bool half_result = false;
  /// Neither neighbour is a product, so it has shared memory to itself, and fetches weights while the one before runs.
  bool alone = false;

  int run = 8;              ///< The adjacent columns that one call of the epilogue takes.
  int loaded_bytes = 0;     ///< By the epilogue, for each result, from tensors that vary along m and n.
  int stored_bytes = 2;     ///< Likewise.
  int column_bytes = 0;     ///< Loaded for each column.
  int epilogue_effort = 0;  ///< About how many instructions it runs for each result.

  std::int64_t weight_bytes() const { return groups * n * k * taps * bytes_of(type); }
};

/// One line that tells problems apart.
std::string to_string(const ProductProblem& problem);

}  // namespace snugrt::cuda
