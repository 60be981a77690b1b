#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "base/arithmetic.h"
#include "cuda/emit/body_printer.h"

// What the schedules of loop kernels share.
namespace snugrt::cuda {

/// Points times instructions: it bounds a kernel's registers and its time to compile.
inline constexpr int kMostWork = 4096;

/// The least power of two that is at least `value`, within [1, limit].
inline int power_of_two_from(std::int64_t value, int limit) {
  return value >= limit ? limit : value <= 1 ? 1 : static_cast<int>(std::bit_ceil(static_cast<unsigned>(value)));
}

/// The loads and stores whose neighbours along loop variable `axis` are neighbours in memory.
std::vector<ir::Reg> contiguous_accesses(const ir::Body& body, int axis);

/// How many adjacent points along `axis` one thread should take so that its accesses are whole vectors.
int vector_width(const ir::Body& body, int axis, const Expr& extent);

/// Waits for the previous kernel, and lets the next one start.
void print_dependency_wait(KernelSource& source);

/// A new buffer for the steps of one kernel.
Argument workspace(Context& context, DType dtype, const Expr& elements);

}  // namespace snugrt::cuda
