#include "cpu/run/arena.h"

namespace snugrt::cpu {
namespace {

constexpr std::size_t kLine = 64;
/// Only the pages that a thread touches become resident.
constexpr std::size_t kStackBytes = std::size_t{2} << 20;

std::byte* align(std::byte* address) { return address + (-reinterpret_cast<std::uintptr_t>(address) % kLine); }

}  // namespace

struct Arena::Stack {
  std::unique_ptr<std::byte[]> memory = std::make_unique_for_overwrite<std::byte[]>(kStackBytes + kLine);
  std::size_t used = 0;
};

Arena::Arena() {
  thread_local Stack stack;
  stack_ = &stack;
  mark_ = stack.used;
}

Arena::~Arena() { stack_->used = mark_; }

std::byte* Arena::take_bytes(std::size_t bytes) {
  bytes = (bytes + 2 * kLine - 1) / kLine * kLine;
  if (stack_->used + bytes > kStackBytes) {
    return align(overflow_.emplace_back(std::make_unique_for_overwrite<std::byte[]>(bytes + kLine)).get());
  }
  std::byte* start = align(stack_->memory.get()) + stack_->used;
  stack_->used += bytes;
  return start;
}

}  // namespace snugrt::cpu
