#include "base/virtual_memory.h"

#include <sys/mman.h>

#include <cerrno>
#include <cstring>

#include "base/error.h"

namespace snugrt {
namespace {

constexpr std::int64_t kHugePage = std::int64_t{2} << 20;
constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS;

}  // namespace

std::byte* reserve_addresses(std::int64_t bytes) {
  void* range = mmap(nullptr, bytes + kHugePage, PROT_NONE, kAnonymous, -1, 0);
  if (range == MAP_FAILED) {
    throw OutOfBudget(fmt::format("cannot reserve {} bytes of address space: {}", bytes, std::strerror(errno)));
  }
  const auto head = static_cast<std::int64_t>(-reinterpret_cast<std::uintptr_t>(range) % kHugePage);
  std::byte* aligned = static_cast<std::byte*>(range) + head;
  if (head > 0) munmap(range, head);
  munmap(aligned + bytes, kHugePage - head);
  return aligned;
}

void release_addresses(std::byte* address, std::int64_t bytes) noexcept { munmap(address, bytes); }

bool commit_pages(std::byte* address, std::int64_t bytes) {
  if (mprotect(address, bytes, PROT_READ | PROT_WRITE) != 0) return false;
  madvise(address, bytes, MADV_HUGEPAGE);
  return true;
}

void decommit_pages(std::byte* address, std::int64_t bytes) noexcept {
  static_cast<void>(mmap(address, bytes, PROT_NONE, kAnonymous | MAP_FIXED, -1, 0));
}

}  // namespace snugrt
