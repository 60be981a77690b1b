#pragma once

#include <cstdint>

#include "ops/map.h"

// Reductions and what is built on them. Halves accumulate in float32.
namespace snugrt::ops {

/// `op` is Add, Mul, Min, Max, And or Or.
Value reduce(Op op, Value x, const Axes& axes, bool keep_axes);
Value mean(Value x, const Axes& axes, bool keep_axes);
Value softmax(Value x, std::int64_t axis);
Value log_softmax(Value x, std::int64_t axis);

struct Normalized {
  Value value;        ///< Of x's type.
  Value mean;         ///< Float32 for halves; the axes are kept. Absent for RMS.
  Value inverse_std;  ///< Likewise.
};

/// (x - mean) / sqrt(variance + epsilon) * scale + bias over `axes`. Scale and bias broadcast, and may be absent.
Normalized layer_norm(Value x, const Axes& axes, double epsilon, Value scale = {}, Value bias = {});
Normalized rms_norm(Value x, const Axes& axes, double epsilon, Value scale = {});

/// The inclusive running sum (Add) or product (Mul).
Value scan(Op op, Value x, std::int64_t axis);
/// I64 indices. Stable, with NaN as the largest.
Value argsort(Value x, std::int64_t axis, bool descending);

}  // namespace snugrt::ops
