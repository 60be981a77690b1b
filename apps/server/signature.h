#pragma once

#include <span>
#include <vector>

#include "config.h"
#include "messages.h"
#include "snugrt/engine.h"

namespace snugrt::server {

/// What a model takes and gives, as clients see it.
struct Signature {
  std::vector<Port> inputs;  ///< In the engine's order.
  std::vector<Port> outputs;
  std::int64_t max_batch_size = 0;  ///< Above zero, every port's first axis is a batch.
  /// The configuration says that it is. Otherwise the compiler proved it, and a request may have more rows.
  bool batch_is_declared = false;
};

/// Throws Failure where the configuration contradicts the engine.
Signature signature_of(const Engine& engine, const ModelConfig& config, std::int64_t default_batch_size);

/// The request's tensors, as the engine takes them. Throws Failure unless it fits the signature.
std::vector<Tensor> inputs_for(const Signature& signature, const InferRequest& request);

/// What the client asked for, out of the engine's results.
std::vector<Output> outputs_for(const Signature& signature, std::span<const WantedOutput> wanted, const Engine& engine,
                                std::span<const Tensor> results);

}  // namespace snugrt::server
