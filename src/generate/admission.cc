#include "generate/admission.h"

#include <algorithm>

#include "base/error.h"
#include "generate/rules.h"
#include "generate/search.h"

namespace snugrt::generate {
namespace {

/// Past these sizes, a larger batch only takes more memory.
struct Saturation {
  std::int64_t encoder_tokens;
  std::int64_t sequences;
};
constexpr Saturation kCpu{2048, 256};
constexpr Saturation kGpu{8192, 1024};

constexpr std::int64_t kMostEncoderScratch = std::int64_t{1} << 30;
constexpr std::int64_t kSmallestChunk = 32;

const Saturation& saturation(const Model& model) { return model.device().id().is_cpu() ? kCpu : kGpu; }

Demand alone(const Request& request, const Model& model) {
  Demand demand;
  demand.add(request, /*encoded=*/false, model.vocabulary());
  return demand;
}

}  // namespace

void Demand::add(const Request& request, bool encoded, std::int64_t vocabulary) {
  const GenerationConfig& config = request.config;
  const std::int64_t length = std::ssize(request.prompt);
  ++requests;
  rows += length + std::int64_t{config.num_beams} * config.max_new_tokens;
  step.add(config.num_beams, config.max_new_tokens, length, appetite_of(config, vocabulary));
  step.edits += config.num_beams * most_edits(config, vocabulary);
  if (encoded) return;
  tokens_to_encode += length;
  longest_to_encode = std::max(longest_to_encode, length);
}

std::int64_t Admission::available() const {
  memory::Ledger& ledger = model_.device().ledger();
  const std::int64_t room = ledger.room();
  // With no budget, the room is all that the system has, and others want some.
  return (ledger.budget() ? room : room - room / 10) + model_.held_bytes();
}

std::int64_t Admission::chunk_tokens(std::int64_t available) const {
  std::int64_t tokens = saturation(model_).encoder_tokens;
  while (tokens > kSmallestChunk && model_.encoder_scratch(tokens) > std::min(available / 8, kMostEncoderScratch)) {
    tokens /= 2;
  }
  return tokens;
}

std::int64_t Admission::scratch_bytes(const Demand& demand, std::int64_t available) const {
  const std::int64_t chunk = std::min(demand.tokens_to_encode, chunk_tokens(available));
  return model_.run_bytes(std::max(chunk, demand.longest_to_encode), demand.step);
}

bool Admission::fits(const Demand& demand, std::int64_t available) const {
  if (demand.requests > 1 && demand.step.sequences > saturation(model_).sequences) return false;
  const std::int64_t cache = model_.cache().bytes_for(std::max(demand.rows, model_.cache().rows()));
  return cache + scratch_bytes(demand, available) <= available;
}

std::string Admission::describe(const Request& request, std::int64_t available) const {
  const Demand demand = alone(request, model_);
  return fmt::format(
      "a request of {} tokens, with {} new ones in each of {} beams, needs {} of KV pages and {} of scratch",
      request.prompt.size(), request.config.max_new_tokens, request.config.num_beams,
      format_bytes(model_.cache().bytes_for(demand.rows)), format_bytes(scratch_bytes(demand, available)));
}

void Admission::require_possible(const Request& request) const {
  runtime::ManagedDevice& device = model_.device();
  const std::optional<std::int64_t> budget = device.ledger().budget();
  const std::int64_t limit = std::min(budget.value_or(INT64_MAX), model_.capacity_bytes());
  const std::int64_t left = limit - model_.weights_bytes();
  const Demand demand = alone(request, model_);
  if (model_.cache().bytes_for(demand.rows) + scratch_bytes(demand, left) <= left) return;
  throw OutOfBudget(fmt::format("{}, but the {} of {} is {}, and the model's weights take {}", describe(request, left),
                                budget == limit ? "budget" : "memory", device.id().name(), format_bytes(limit),
                                format_bytes(model_.weights_bytes())));
}

OutOfBudget Admission::refusal(const Request& request) const {
  const std::int64_t left = available();
  return OutOfBudget(fmt::format("{}, but only {} is left on {}. {}", describe(request, left), format_bytes(left),
                                 model_.device().id().name(), model_.device().ledger().describe_holders()));
}

}  // namespace snugrt::generate
