#pragma once

#include <memory>
#include <vector>

#include "import/hf/network.h"

namespace snugrt::hf {

/// See Model::encoder.
struct PackedTokens {
  Value tokens;
  Value spans;
  Value rows;
};

/// See Model::decoder.
struct DecodingStep {
  Value tokens;
  Value positions;
  Value past;
  Value source;
};

/// A family of models. Both passes replace each layer's entry of `cache` with its update.
class Architecture {
 public:
  virtual ~Architecture() = default;

  virtual void encode(Network& network, const PackedTokens& input, std::vector<Value>& cache) const = 0;
  /// Returns the float32 logits, [B, vocabulary].
  virtual Value decode(Network& network, const DecodingStep& step, std::vector<Value>& cache) const = 0;

  Sizes sizes;
};

std::unique_ptr<Architecture> make_t5(const Config& config);
std::unique_ptr<Architecture> make_bart(const Config& config);

}  // namespace snugrt::hf
