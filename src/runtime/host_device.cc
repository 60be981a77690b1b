#include "runtime/host_device.h"

#include <chrono>
#include <cstring>

#include "base/process.h"
#include "base/virtual_memory.h"

namespace snugrt::runtime {
namespace {

class HostEvent final : public Event {
 public:
  void record(Stream /*stream*/) override { time_ = std::chrono::steady_clock::now(); }
  void hold(Stream /*stream*/) override {}
  void wait() override {}
  double seconds_since(const Event& start) const override {
    return std::chrono::duration<double>(time_ - static_cast<const HostEvent&>(start).time_).count();
  }

 private:
  std::chrono::steady_clock::time_point time_;
};

}  // namespace

std::byte* HostDevice::reserve(std::int64_t bytes) { return reserve_addresses(bytes); }

void HostDevice::unreserve(std::byte* address, std::int64_t bytes) noexcept { release_addresses(address, bytes); }

bool HostDevice::map(std::byte* address, std::int64_t bytes) { return commit_pages(address, bytes); }

void HostDevice::unmap(std::byte* address, std::int64_t bytes) noexcept { decommit_pages(address, bytes); }

Device::Capacity HostDevice::capacity() const {
  const SystemMemory system = system_memory();
  return {system.total_bytes, system.available_bytes};
}

std::int64_t HostDevice::process_bytes() const { return resident_bytes(); }

std::byte* HostDevice::allocate_host(std::int64_t bytes) { return new std::byte[bytes]; }

void HostDevice::free_host(std::byte* address, std::int64_t /*bytes*/) noexcept { delete[] address; }

void HostDevice::copy(std::byte* to, const std::byte* from, std::int64_t bytes, Stream /*stream*/) {
  if (bytes > 0) std::memcpy(to, from, bytes);
}

std::unique_ptr<Event> HostDevice::create_event(bool /*timed*/) { return std::make_unique<HostEvent>(); }

}  // namespace snugrt::runtime
