#include "ops/host_functions.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "base/error.h"
#include "snugrt/host_function.h"

// The runtime-only library has this file and no other of ops/.

namespace snugrt::ops {
namespace {

struct Box {
  std::array<float, 2> low;
  std::array<float, 2> high;

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
};

bool overlaps(const Box& a, const Box& b, float threshold) {
  float shared = 1;
  for (int k = 0; k < 2; ++k) shared *= std::max(std::min(a.high[k], b.high[k]) - std::max(a.low[k], b.low[k]), 0.0F);
  return shared > 0 && shared / (a.area() + b.area() - shared) > threshold;
}

/// Inputs: corners [B, N, 4], scores [B, C, N], and the overlap and score thresholds [2]. Outputs: the positions in
/// the scores of the boxes kept, with room for [B, C, limit], and their number.
void suppress(std::string_view /*attributes*/, std::span<const HostTensor> inputs,
              std::span<const HostTensor> outputs) {
  const std::vector<std::int64_t>& shape = inputs[1].shape;
  const std::int64_t boxes = shape[2];
  const std::int64_t limit = outputs[0].shape[2];
  const float overlap_threshold = inputs[2].as<float>()[0];
  const float score_threshold = inputs[2].as<float>()[1];
  check(overlap_threshold >= 0 && overlap_threshold <= 1, "the overlap threshold {} is not in [0, 1]",
        overlap_threshold);

  std::int64_t count = 0;
  std::vector<std::int64_t> candidates;
  std::vector<Box> kept;
  for (std::int64_t row = 0; row < shape[0] * shape[1]; ++row) {
    const float* scores = inputs[1].as<float>() + row * boxes;
    const Box* corners = inputs[0].as<Box>() + row / shape[1] * boxes;
    candidates.clear();
    kept.clear();
    for (std::int64_t box = 0; box < boxes; ++box) {
      if (!(scores[box] <= score_threshold) && !std::isnan(scores[box])) candidates.push_back(box);
    }
    // A heap, since the limit is usually reached long before the last candidate.
    const auto worse = [&](std::int64_t a, std::int64_t b) {
      return scores[a] != scores[b] ? scores[a] < scores[b] : a > b;
    };
    std::make_heap(candidates.begin(), candidates.end(), worse);
    for (; !candidates.empty() && std::ssize(kept) < limit; candidates.pop_back()) {
      std::pop_heap(candidates.begin(), candidates.end(), worse);
      const Box& best = corners[candidates.back()];
      if (std::any_of(kept.begin(), kept.end(), [&](const Box& b) { return overlaps(best, b, overlap_threshold); }))
        continue;
      kept.push_back(best);
      outputs[0].as<std::int64_t>()[count++] = row * boxes + candidates.back();
    }
  }
  *outputs[1].as<std::int64_t>() = count;
}

void draw_key(std::string_view /*attributes*/, std::span<const HostTensor> /*inputs*/,
              std::span<const HostTensor> outputs) {
  std::random_device source;
  *outputs[0].as<std::uint64_t>() = std::uniform_int_distribution<std::uint64_t>()(source);
}

}  // namespace

void register_host_functions() {
  register_host_function(kSuppressionFunction, suppress);
  register_host_function(kEntropyFunction, draw_key);
}

}  // namespace snugrt::ops
