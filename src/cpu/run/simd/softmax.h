#pragma once

#include "cpu/run/simd/lanes.h"

namespace snugrt::cpu {

/// One query's softmax so far.
struct RunningSoftmax {
  float max;
  float sum;
};

/// Takes in `count` more scores. It writes their weights, then zeros up to `padded`, and rescales the `outputs` so far
/// to the new maximum. `padded` and `output_count` are whole chunks.
void advance_softmax(const float* scores, int64_t count, int64_t padded, RunningSoftmax& state, float* weights,
                     float* outputs, int64_t output_count);

/// `count` is whole chunks.
void scale_floats(float* values, int64_t count, float factor);

}  // namespace snugrt::cpu
