#include "runtime/staging.h"

#include <cstring>

namespace snugrt::runtime {

Staging::Staging(Device& device, memory::Ledger& host)
    : device_(device),
      charge_(host, kBytes, host.open_account("pool", "staging for " + device.name())),
      memory_(device.allocate_host(kBytes)) {}

// Blocks are copied whole, padding included, which is what lets neighbours join.
bool Staging::upload(const memory::Block& to, const std::byte* from, std::int64_t bytes) {
  if (to.bytes() > kBytes - used_) return false;
  std::memcpy(memory_ + used_, from, bytes);
  add({to.data(), memory_ + used_, to.bytes()});
  return true;
}

bool Staging::download(std::byte* to, const memory::Block& from, std::int64_t bytes) {
  if (from.bytes() > kBytes - used_) return false;
  deliveries_.push_back({to, memory_ + used_, bytes});
  add({memory_ + used_, from.data(), from.bytes()});
  return true;
}

void Staging::add(const Copy& copy) {
  used_ += copy.bytes;
  Copy* const last = unqueued_.empty() ? nullptr : &unqueued_.back();
  if (last != nullptr && last->to + last->bytes == copy.to && last->from + last->bytes == copy.from) {
    last->bytes += copy.bytes;
  } else {
    unqueued_.push_back(copy);
  }
}

void Staging::queue(Stream stream) {
  for (const Copy& copy : unqueued_) device_.copy(copy.to, copy.from, copy.bytes, stream);
  unqueued_.clear();
}

void Staging::deliver() const {
  for (const Copy& copy : deliveries_) std::memcpy(copy.to, copy.from, copy.bytes);
}

void Staging::clear() {
  used_ = 0;
  unqueued_.clear();
  deliveries_.clear();
}

}  // namespace snugrt::runtime
