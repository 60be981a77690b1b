#pragma once

#include <span>
#include <string>

#include "cuda/emit/kernel_source.h"
#include "ir/body.h"

namespace snugrt::cuda {

/// The points that one call of a hook covers: `width` adjacent values of loop variable `axis`.
struct Run {
  int axis = 0;
  int width = 1;  ///< A power of two.
  /// The body's result will be rounded to half precision, so the faster forms of exp, erf and the like will do.
  bool half_result = false;
};

/// Prints `body`, whose loop variables run over `extents`, as an object that a kernel template can call, and returns
/// its name. With `at...` for one `int` a loop variable:
///
///     typename Hook::Loads loads;           // Registers.
///     hook.load_constants(loads, at...);    // May come before the wait for the previous kernel.
///     hook.load(loads, at...);              // The other loads whose addresses need no data.
///     hook.finish(loads, values, at...);    // Arithmetic and stores.
///     hook(values, at...);                  // Or all three at once.
///
/// `values` points to Hook::kWidth floats: the Accumulator at each point of the run. An Accumulator with slot s >= 0
/// reads the run at values + (s + 1) * kWidth. If the body has a result, it replaces the first run.
///
/// The first point must be in range, and a multiple of the width along the axis. The hook masks later points that are
/// out of range, and moves up to 16 bytes at a time wherever it can prove adjacency and alignment.
std::string print_hook(KernelSource& source, std::span<const Argument> arguments, const ir::Body& body,
                       const Shape& extents, Run run);

/// Prints `e`, whose loop variables run over `extents`, as a lambda of one `int` each, and returns its name.
std::string print_index_function(KernelSource& source, const Expr& e, const Shape& extents);

}  // namespace snugrt::cuda
