#pragma once

#include <cstdint>

#include "generate/model.h"
#include "generate/request.h"

namespace snugrt::generate {

/// The most that some requests can come to need, if they run together and none ends early.
struct Demand {
  std::int64_t requests = 0;
  std::int64_t rows = 0;  ///< Of the KV cache.
  Load step;
  std::int64_t tokens_to_encode = 0;
  std::int64_t longest_to_encode = 0;

  void add(const Request& request, bool encoded, std::int64_t vocabulary);
};

/// Weighs demands against the device's memory. It allocates nothing.
class Admission {
 public:
  explicit Admission(Model& model) : model_(model) {}

  /// What the cache and the scratch may take together, given what others hold now.
  std::int64_t available() const;
  /// How many tokens the encoder should take at once. A longer prompt goes through alone.
  std::int64_t chunk_tokens(std::int64_t available) const;
  bool fits(const Demand& demand, std::int64_t available) const;

  /// Throws OutOfBudget, with the figures, if the request would not fit with nothing but the model on the device.
  /// Unlike the others, it may be called while the model runs.
  void require_possible(const Request& request) const;
  /// Says what holds the memory, for a request that does not fit although no other is running.
  OutOfBudget refusal(const Request& request) const;

 private:
  std::int64_t scratch_bytes(const Demand& demand, std::int64_t available) const;
  std::string describe(const Request& request, std::int64_t available) const;

  Model& model_;
};

}  // namespace snugrt::generate
