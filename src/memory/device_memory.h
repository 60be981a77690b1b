#pragma once

#include <cstddef>
#include <cstdint>

namespace snugrt::memory {

/// A device's virtual memory: all that the pool, the heaps and the weight store are built on. Thread-safe.
/// Addresses and sizes are multiples of page_bytes().
class DeviceMemory {
 public:
  virtual ~DeviceMemory() = default;

  virtual std::int64_t page_bytes() const = 0;
  /// Address space with no memory behind it. Ranges run to hundreds of GiB.
  virtual std::byte* reserve(std::int64_t bytes) = 0;
  /// All of one reservation, with nothing mapped in it.
  virtual void unreserve(std::byte* address, std::int64_t bytes) noexcept = 0;
  /// Puts readable and writable memory, of any contents, behind a reserved range. False if the device has too little.
  virtual bool map(std::byte* address, std::int64_t bytes) = 0;
  /// Undoes exactly one call of map, and gives the memory back to the system. No queued work uses it.
  virtual void unmap(std::byte* address, std::int64_t bytes) noexcept = 0;
  /// Waits for all work on the device, on every stream. Called before unmapping.
  virtual void drain() noexcept = 0;

  struct Capacity {
    std::int64_t total_bytes = 0;
    std::int64_t free_bytes = 0;
  };
  /// Asked before each large allocation.
  virtual Capacity capacity() const = 0;
  /// See MemoryReport::process_bytes.
  virtual std::int64_t process_bytes() const = 0;
};

}  // namespace snugrt::memory
