#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "snugrt/generator.h"

namespace snugrt::generate {

struct ModelLimits {
  std::int64_t vocabulary = 0;
  std::optional<std::int64_t> positions;
};

/// From the entries of a model's file, each as JSON. Those that have no bearing on the tokens are passed over; one
/// that asks for a search that is not implemented throws Error.
GenerationConfig config_from(const std::map<std::string, std::string>& entries);

/// Both throw Error, naming what is out of range.
void validate(const GenerationConfig& config, const ModelLimits& limits);
void validate(const Tokens& prompt, const ModelLimits& limits);

/// Differs, but for chance, between requests that would give different tokens.
std::uint64_t fingerprint(const Tokens& prompt, const GenerationConfig& config);

}  // namespace snugrt::generate
