#pragma once

#include "runtime/device.h"

namespace snugrt::runtime {

/// The memory, streams and events of a device that works in the caller's address space and on the caller's time.
/// What is left to add is description() and load().
class HostDevice : public Device {
 public:
  /// A multiple of every system's page, and large enough that mapping is rare.
  static constexpr std::int64_t kPageBytes = std::int64_t{64} << 10;

  std::string name() const override { return "cpu"; }
  std::string target() const override { return "cpu"; }
  bool is_host() const override { return true; }

  std::int64_t page_bytes() const override { return kPageBytes; }
  std::byte* reserve(std::int64_t bytes) override;
  void unreserve(std::byte* address, std::int64_t bytes) noexcept override;
  bool map(std::byte* address, std::int64_t bytes) override;
  void unmap(std::byte* address, std::int64_t bytes) noexcept override;
  void drain() noexcept override {}
  Capacity capacity() const override;
  std::int64_t process_bytes() const override;

  std::byte* allocate_host(std::int64_t bytes) override;
  void free_host(std::byte* address, std::int64_t bytes) noexcept override;
  void copy(std::byte* to, const std::byte* from, std::int64_t bytes, Stream stream) override;

  Stream create_stream() override { return nullptr; }
  void destroy_stream(Stream /*stream*/) noexcept override {}
  void synchronize(Stream /*stream*/) override {}
  std::unique_ptr<Event> create_event(bool timed) override;
};

}  // namespace snugrt::runtime
