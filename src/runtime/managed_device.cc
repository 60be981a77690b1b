#include "runtime/managed_device.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "base/error.h"

namespace snugrt::runtime {
namespace {

/// Above zero in a run that a host function starts, which must not wait for the run that called it.
thread_local int lanes_held = 0;

}  // namespace

Lane::Lane(Device& device, memory::Ledger& ledger, int position)
    : device(device),
      position(position),
      scratch(ledger, memory::Heap::Use::Scratch),
      event(device.create_event(/*timed=*/false)),
      stream(device.create_stream()) {}

ManagedDevice::ManagedDevice(Device& device, DeviceId id)
    : device_(device),
      id_(id),
      ledger_(device_, device_.name()),
      weights_(ledger_),
      temporaries_(ledger_, memory::Heap::Use::Tensors) {}

void ManagedDevice::LaneReturner::operator()(Lane* lane) const {
  const std::lock_guard lock(device->lanes_mutex_);
  lane->busy = false;
  --device->busy_lanes_;
  --lanes_held;
  device->lane_returned_.notify_all();
}

ManagedDevice::Lease ManagedDevice::lease_lane(int& others_busy) {
  const std::lock_guard lock(lanes_mutex_);
  std::size_t position = 0;
  while (position < lanes_.size() && lanes_[position]->busy) ++position;
  if (position == lanes_.size()) lanes_.push_back(std::make_unique<Lane>(device_, ledger_, position));
  lanes_[position]->busy = true;
  others_busy = busy_lanes_++;
  ++lanes_held;
  return {lanes_[position].get(), {this}};
}

ManagedDevice::Lease ManagedDevice::admit(const std::function<void(Lane&)>& acquire) {
  const bool nested = lanes_held > 0;
  std::unique_lock admission(admission_mutex_, std::defer_lock);
  if (!nested) admission.lock();
  for (bool trimmed = false;;) {
    int others_busy = 0;
    try {
      Lease lease = lease_lane(others_busy);
      acquire(*lease);
      return lease;
    } catch (const OutOfBudget&) {
      if (others_busy > 0 && !nested) {
        std::unique_lock lock(lanes_mutex_);
        lane_returned_.wait(lock, [&] { return busy_lanes_ < others_busy; });
      } else if (!std::exchange(trimmed, true)) {
        ledger_.trim();  // The attempt may itself have pinned more of an earlier, larger run's pages than it needed.
      } else {
        throw;
      }
    }
  }
}

memory::Block ManagedDevice::allocate_result(std::int64_t bytes, const memory::Account& account, Stream stream) {
  if (device_.is_host()) return allocate_temporary(bytes, account);
  const std::lock_guard lock(results_mutex_);
  auto found = results_.find(stream);
  if (found == results_.end()) {
    std::erase_if(results_, [](const auto& entry) { return entry.second->is_unused(); });
    found = results_.emplace(stream, std::make_unique<memory::Heap>(ledger_, memory::Heap::Use::Tensors)).first;
  }
  return found->second->allocate(bytes, account);
}

void ManagedDevice::trim() {
  weights_.sweep();
  ledger_.trim();
  device_.trim();
  std::vector<std::unique_ptr<Staging>> idle;  // Freed after the lock, as that waits for the device.
  const std::lock_guard lock(lanes_mutex_);
  for (const std::unique_ptr<Lane>& lane : lanes_) {
    if (!lane->busy) idle.push_back(std::move(lane->staging));
  }
}

Tensor tensor_on(memory::Block block, DType dtype, Extents shape, DeviceId device) {
  std::byte* data = block.data();
  return {data, dtype, std::move(shape), device, std::make_shared<memory::Block>(std::move(block))};
}

std::int64_t tensor_bytes(DType dtype, const Extents& shape) {
  constexpr std::int64_t kMaxBytes = std::int64_t{1} << 50;
  const bool empty = std::find(shape.begin(), shape.end(), 0) != shape.end();
  auto bytes = static_cast<std::int64_t>(empty ? 0 : size_of(dtype));
  for (const std::int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes) || bytes > kMaxBytes) {
      fail("no tensor can have the shape {}", to_string(shape));
    }
  }
  return bytes;
}

std::string to_string(const Extents& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

}  // namespace snugrt::runtime
