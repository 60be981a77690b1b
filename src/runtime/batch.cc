#include "runtime/batch.h"

#include <algorithm>

#include "sym/transform.h"

namespace snugrt::runtime {

void Batch::resolve(const Schedule& schedule, const Segment& segment, std::span<const std::int64_t> symbols) {
  recording_.reset();
  plain_runs_ = 0;
  const auto is_as_before = [&](const auto& branch) {
    return (sym::evaluate(*branch.first, symbols) != 0) == branch.second;
  };
  if (resolved_ && std::ranges::all_of(branches_, is_as_before)) {
    for (const auto& [parameter, position] : formulas_) parameters_[position] = sym::evaluate(*parameter, symbols);
    return;
  }
  resolved_ = false;
  branches_.clear();
  formulas_.clear();
  calls_.clear();
  buffers_.clear();
  parameters_.clear();
  add_calls(schedule, segment.steps, symbols);
  addresses_.resize(buffers_.size());
  sizes_.resize(buffers_.size());
  std::size_t slot = 0;
  const std::int64_t* parameter = parameters_.data();
  for (Call& call : calls_) {
    const engine::Launch& launch = *schedule.launches[call.launch];
    call.buffers = std::span(addresses_).subspan(slot, launch.buffers.size());
    call.sizes = std::span(sizes_).subspan(slot, launch.buffers.size());
    call.parameters = {parameter, launch.parameters.size()};
    slot += call.buffers.size();
    parameter += call.parameters.size();
  }
  resolved_ = true;
}

void Batch::add_calls(const Schedule& schedule, std::span<const engine::Step> steps,
                      std::span<const std::int64_t> symbols) {
  for (const engine::Step& step : steps) {
    if (const auto* branch = std::get_if<engine::If>(&step.action)) {
      const bool taken = sym::evaluate(branch->condition, symbols) != 0;
      branches_.emplace_back(&branch->condition, taken);
      add_calls(schedule, taken ? branch->then_steps : branch->else_steps, symbols);
      continue;
    }
    const auto& launch = std::get<engine::Launch>(step.action);
    calls_.push_back({.launch = schedule.launch_positions.at(&launch)});
    for (const engine::BufferUse& use : launch.buffers) buffers_.push_back(use.buffer);
    for (const sym::Expr& parameter : launch.parameters) {
      if (!parameter.is_constant()) formulas_.emplace_back(&parameter, parameters_.size());
      parameters_.push_back(sym::evaluate(parameter, symbols));
    }
  }
}

std::span<const Call> Batch::bind(std::span<std::byte* const> addresses, std::span<const std::int64_t> sizes) {
  // Set aside, so that an update that throws leaves no recording with stale addresses.
  std::unique_ptr<Recording> recording = std::move(recording_);
  std::size_t slot = 0;
  for (std::size_t position = 0; position < calls_.size(); ++position) {
    bool moved = false;
    for (const std::size_t end = slot + calls_[position].buffers.size(); slot < end; ++slot) {
      std::byte* const address = addresses[buffers_[slot]];
      moved |= addresses_[slot] != address;
      sizes_[slot] = sizes[buffers_[slot]];
      addresses_[slot] = address;
    }
    if (moved && recording) recording->update(static_cast<int>(position), calls_[position]);
  }
  recording_ = std::move(recording);
  return calls_;
}

void Batch::submit(const Executable& code, Stream stream, std::uint32_t* fault, bool may_record) {
  if (calls_.empty()) return;
  if (may_record && !recording_ && plain_runs_ == 1) recording_ = code.record(calls_, fault);
  if (recording_) return recording_->replay(stream);
  plain_runs_ = std::min(plain_runs_ + 1, 2);
  code.run(calls_, stream, fault);
}

Batch& Batches::at(const Schedule& schedule, const Segment& segment, std::span<const std::int64_t> symbols) {
  if (!outgrown_) {
    key_.clear();
    for (const sym::Expr& dependency : segment.dependencies) key_.push_back(sym::evaluate(dependency, symbols));
    outgrown_ = ++lookups_ > RecentCache<Batch>::kCapacity && !recent_.contains(key_);
  }
  if (outgrown_) {
    passing_.resolve(schedule, segment, symbols);
    return passing_;
  }
  return *recent_.get(key_, [&] {
    Batch batch;
    batch.resolve(schedule, segment, symbols);
    return batch;
  });
}

}  // namespace snugrt::runtime
