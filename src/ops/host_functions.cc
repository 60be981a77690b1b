#include "ops/host_functions.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <tuple>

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

/// The boxes kept so far, laid out so that the compiler tests several at once.
class KeptBoxes {
 public:
  std::int64_t size() const { return size_; }

  void add(const Box& box, std::int32_t kind) {
    const std::int64_t lane = size_++ % kLanes;
    if (lane == 0) blocks_.emplace_back();
    Block& block = blocks_.back();
    for (int k = 0; k < 2; ++k) std::tie(block.low[k][lane], block.high[k][lane]) = std::tie(box.low[k], box.high[k]);
    block.area[lane] = box.area();
    block.kind[lane] = kind;
  }

  /// Whether one of the same kind overlaps it by more than the threshold.
  bool hide(Box box, std::int32_t kind, float threshold) const {
    const auto larger = [](float a, float b) { return a < b ? b : a; };
    const auto smaller = [](float a, float b) { return b < a ? b : a; };
    for (const Block& block : blocks_) {
      int hits = 0;
      for (int lane = 0; lane < kLanes; ++lane) {
        const auto side = [&](int k) {
          return smaller(box.high[k], block.high[k][lane]) - larger(box.low[k], block.low[k][lane]);
        };
        const float shared = side(0) * side(1);
        const float overlap = shared / (box.area() + block.area[lane] - shared);
        hits += (side(0) > 0) & (side(1) > 0) & (overlap > threshold) & (block.kind[lane] == kind);
      }
      if (hits > 0) return true;
    }
    return false;
  }

 private:
  static constexpr int kLanes = 16;
  using Lanes = std::array<float, kLanes>;
  /// Unused lanes hold empty boxes, which overlap nothing.
  struct Block {
    std::array<Lanes, 2> low;
    std::array<Lanes, 2> high;
    Lanes area;
    std::array<std::int32_t, kLanes> kind;
  };

  std::vector<Block> blocks_;
  std::int64_t size_ = 0;
};

/// Inputs: corners [B, 1 or C, N, 4], scores [B, C, N], and the overlap and score thresholds [2]. Outputs: the
/// positions in the scores of the boxes kept, with room for [B, C or 1, limit], and their number. The positions follow
/// one another, unless `mode` asks for the best of each image: then -1 fills the rest of its room.
void suppress(std::string_view mode, std::span<const HostTensor> inputs, std::span<const HostTensor> outputs) {
  const std::int64_t classes = inputs[1].shape[1];
  const std::int64_t boxes = inputs[1].shape[2];
  const std::int64_t contests = outputs[0].shape[0] * outputs[0].shape[1];
  const std::int64_t entrants = mode.empty() ? boxes : classes * boxes;
  const std::int64_t limit = outputs[0].shape[2];
  const float* scores = inputs[1].as<float>();
  const float overlap_threshold = inputs[2].as<float>()[0];
  const float score_threshold = inputs[2].as<float>()[1];
  check(overlap_threshold >= 0 && overlap_threshold <= 1, "the overlap threshold {} is not in [0, 1]",
        overlap_threshold);
  const bool shares_boxes = inputs[0].shape[1] == 1;
  const bool any_class = mode == kBestOfAnyClass;
  const auto worse = [&](std::int64_t a, std::int64_t b) {
    return scores[a] != scores[b] ? scores[a] < scores[b] : a > b;
  };

  auto* next = outputs[0].as<std::int64_t>();
  std::vector<std::int64_t> candidates;
  for (std::int64_t contest = 0; contest < contests; ++contest) {
    candidates.clear();
    KeptBoxes kept;
    for (std::int64_t at = contest * entrants; at < (contest + 1) * entrants; ++at) {
      if (!(scores[at] <= score_threshold) && !std::isnan(scores[at])) candidates.push_back(at);
    }
    // A heap, since the limit is usually reached long before the last candidate.
    std::make_heap(candidates.begin(), candidates.end(), worse);
    for (; !candidates.empty() && kept.size() < limit; candidates.pop_back()) {
      std::pop_heap(candidates.begin(), candidates.end(), worse);
      const std::int64_t best = candidates.back();
      const std::int64_t row = best / boxes;
      const Box& box = inputs[0].as<Box>()[shares_boxes ? row / classes * boxes + best % boxes : best];
      const auto kind = static_cast<std::int32_t>(any_class ? 0 : row);
      if (kept.hide(box, kind, overlap_threshold)) continue;
      kept.add(box, kind);
      *next++ = best;
    }
    if (!mode.empty()) next = std::fill_n(next, limit - kept.size(), -1);
  }
  *outputs[1].as<std::int64_t>() = next - outputs[0].as<std::int64_t>();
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
