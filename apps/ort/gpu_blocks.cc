#include "gpu_blocks.h"

#include <algorithm>
#include <utility>

#include "snugrt/memory.h"

namespace snugrt::ort {
namespace {

/// An output's stand-in costs one more copy on the host. Beyond this, that takes longer than the wait that it saves.
constexpr std::int64_t kLargestOutputStandIn = 256 << 10;
constexpr std::int64_t kLargestSpare = 512 << 10;
constexpr std::size_t kMostSpares = 8;

/// Whatever comes next clears it, as ONNX Runtime does not announce the end of a run that throws.
thread_local bool inputs_come_next = false;

Tensor as_bytes(const Tensor& tensor) { return {tensor.data(), DType::U8, {tensor.bytes()}, tensor.device()}; }

}  // namespace

GpuBlocks& GpuBlocks::of_process() {
  static auto* const blocks = new GpuBlocks();  // ONNX Runtime may free tensors while the process exits.
  return *blocks;
}

void* GpuBlocks::allocate(std::int64_t bytes, DeviceId device) {
  std::unique_lock lock(mutex_);
  const auto fits = [&](const Tensor& spare) { return spare.bytes() == bytes && spare.device() == device; };
  Tensor block;
  if (const auto spare = std::ranges::find_if(spares_, fits); spare != spares_.end()) {
    block = std::move(*spare);
    spares_.erase(spare);
  } else {
    lock.unlock();
    const bool was_next = std::exchange(inputs_come_next, false);
    block = Tensor::allocate(DType::U8, {bytes}, device);
    inputs_come_next = was_next;
    lock.lock();
  }
  void* const address = block.data();
  return blocks_.emplace(address, std::move(block)).first->first;
}

void GpuBlocks::free(void* address) {
  const std::lock_guard lock(mutex_);
  auto block = blocks_.extract(address);
  if (stand_ins_.erase(address) == 0 || block.mapped().bytes() > kLargestSpare) return;
  if (spares_.size() == kMostSpares) spares_.erase(spares_.begin());
  spares_.push_back(std::move(block.mapped()));
}

void GpuBlocks::drop_spares() {
  const std::lock_guard lock(mutex_);
  spares_.clear();
}

void GpuBlocks::begin_run() { inputs_come_next = true; }

void GpuBlocks::end_run() {
  inputs_come_next = false;
  std::vector<std::pair<Tensor, Tensor>> uploads;
  {
    const std::lock_guard lock(mutex_);
    std::erase_if(stand_ins_, [&](const auto& entry) {
      const bool is_own = entry.second.run == std::this_thread::get_id();
      if (is_own) uploads.emplace_back(entry.second.host, blocks_.at(entry.first));
      return is_own;
    });
  }
  for (const auto& [host, block] : uploads) {
    snugrt::copy(as_bytes(host), {block.data(), DType::U8, {host.bytes()}, block.device()});
  }
}

void GpuBlocks::copy(const std::vector<std::pair<Tensor, Tensor>>& pairs) {
  const bool are_inputs = std::exchange(inputs_come_next, false);
  for (auto [from, to] : pairs) {
    if (are_inputs && from.device().is_cpu() && stand_in_for(to, {from, std::this_thread::get_id()})) continue;
    replace(from);
    snugrt::copy(from, to);
  }
}

std::optional<std::thread::id> GpuBlocks::replace_inputs(std::vector<Tensor>& inputs) {
  inputs_come_next = false;
  std::optional<std::thread::id> run;
  for (Tensor& input : inputs) {
    if (const auto maker = replace(input)) run = maker;
  }
  return run;
}

Tensor GpuBlocks::place_output(const Tensor& output, std::thread::id run) {
  if (output.bytes() > kLargestOutputStandIn) return output;
  const Tensor host = Tensor::allocate(output.dtype(), output.shape());
  return stand_in_for(output, {host, run}) ? host : output;
}

bool GpuBlocks::stand_in_for(const Tensor& tensor, StandIn stand_in) {
  const std::lock_guard lock(mutex_);
  if (tensor.bytes() == 0 || !blocks_.contains(tensor.data())) return false;
  stand_ins_.insert_or_assign(tensor.data(), std::move(stand_in));
  return true;
}

std::optional<std::thread::id> GpuBlocks::replace(Tensor& tensor) {
  const std::lock_guard lock(mutex_);
  const auto found = stand_ins_.find(tensor.data());
  if (found == stand_ins_.end()) return std::nullopt;
  const Tensor& host = found->second.host;
  tensor = {host.data(), tensor.dtype(), tensor.shape(), {}, host.owner()};
  return found->second.run;
}

}  // namespace snugrt::ort
