#include "memory/heap.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/process.h"

namespace snugrt::memory {
namespace {

constexpr std::int64_t kLargestChunk = std::int64_t{64} << 20;

}  // namespace

Block& Block::operator=(Block&& other) noexcept {
  std::swap(heap_, other.heap_);
  std::swap(data_, other.data_);
  std::swap(bytes_, other.bytes_);
  std::swap(account_, other.account_);
  return *this;
}

Block::~Block() {
  if (heap_ == nullptr || is_forked_child()) return;
  decommit();
  heap_->free(*this);
}

void Block::commit(Account account) {
  if (heap_ != nullptr) heap_->commit(*this, std::move(account));
}

void Block::decommit() noexcept {
  if (account_) heap_->decommit(*this);
}

Heap::Heap(Ledger& ledger, Use use)
    : ledger_(ledger),
      use_(use),
      page_(ledger.device_.page_bytes()),
      // Sleeping engines keep their weights' addresses, so those can add up to far more than the device holds.
      span_(round_up(ledger.capacity_ * (use == Use::Weights ? 8 : 1), kLargestChunk)),
      base_(ledger.device_.reserve(span_)) {
  const std::lock_guard lock(ledger_.mutex_);
  add_gap(0, span_);
  ledger_.heaps_.push_back(this);
}

Heap::~Heap() {
  const std::lock_guard lock(ledger_.mutex_);
  ledger_.device_.drain();
  unmap_idle_pages();
  ledger_.device_.unreserve(base_, span_);
  std::erase(ledger_.heaps_, this);
}

Block Heap::place(std::int64_t bytes, const MemoryRow& purpose) {
  Block block;
  block.data_ = base_;
  if (bytes == 0) return block;
  const std::lock_guard lock(ledger_.mutex_);
  const auto best = gaps_by_size_.lower_bound({bytes, 0});
  if (best == gaps_by_size_.end()) ledger_.refuse(bytes, purpose, /*over_budget=*/false);
  const auto [size, offset] = *best;
  block.bytes_ = round_up(bytes, kAlignment);
  remove_gap(offset, size);
  if (size > block.bytes_) add_gap(offset + block.bytes_, size - block.bytes_);
  block.heap_ = this;
  block.data_ += offset;
  return block;
}

Block Heap::allocate(std::int64_t bytes, const Account& account) {
  Block block = place(bytes, *account);
  block.commit(account);
  return block;
}

bool Heap::is_unused() {
  const std::lock_guard lock(ledger_.mutex_);
  return chunks_.empty() && gaps_by_size_.contains({span_, 0});
}

void Heap::commit(Block& block, Account account) {
  const std::lock_guard lock(ledger_.mutex_);
  if (block.account_) {
    block.account_->bytes -= block.bytes_;
  } else {
    const std::int64_t begin = block.data_ - base_;
    const std::int64_t end = begin + block.bytes_;
    // Using the pages that are there first keeps a trim from taking them while the rest are mapped.
    if (const std::int64_t missing = add_users(begin, end, 1); missing > 0) {
      try {
        ledger_.make_room(missing, *account);
        map_missing(begin, end, *account);
      } catch (...) {
        add_users(begin, end, -1);
        ledger_.trim_heaps();
        throw;
      }
    }
    held_ += block.bytes_;
    ledger_.held_ += block.bytes_;
  }
  account->bytes += block.bytes_;
  block.account_ = std::move(account);
}

void Heap::decommit(Block& block) noexcept {
  const std::lock_guard lock(ledger_.mutex_);
  add_users(block.data_ - base_, block.data_ - base_ + block.bytes_, -1);
  held_ -= block.bytes_;
  ledger_.held_ -= block.bytes_;
  block.account_->bytes -= block.bytes_;
  block.account_.reset();
}

void Heap::free(const Block& block) noexcept {
  const std::lock_guard lock(ledger_.mutex_);
  std::int64_t begin = block.data_ - base_;
  std::int64_t end = begin + block.bytes_;
  if (const auto next = gaps_.find(end); next != gaps_.end()) {
    end += next->second;
    remove_gap(next->first, next->second);
  }
  if (auto previous = gaps_.lower_bound(begin); previous != gaps_.begin()) {
    if (--previous; previous->first + previous->second == begin) {
      begin = previous->first;
      remove_gap(previous->first, previous->second);
    }
  }
  add_gap(begin, end - begin);
}

/// The first chunk that ends after `offset`.
std::map<std::int64_t, Heap::Chunk>::iterator Heap::first_chunk_after(std::int64_t offset) {
  const auto next = chunks_.upper_bound(offset);
  if (next == chunks_.begin()) return next;
  const auto previous = std::prev(next);
  return previous->first + previous->second.bytes > offset ? previous : next;
}

/// Returns the size of the range's pages that are not mapped.
std::int64_t Heap::add_users(std::int64_t begin, std::int64_t end, int change) {
  const std::int64_t low = begin / page_ * page_;
  const std::int64_t high = round_up(end, page_);
  std::int64_t missing = high - low;
  for (auto chunk = first_chunk_after(low); chunk != chunks_.end() && chunk->first < high; ++chunk) {
    chunk->second.users += change;
    missing -= std::min(high, chunk->first + chunk->second.bytes) - std::max(low, chunk->first);
  }
  return missing;
}

void Heap::map_missing(std::int64_t begin, std::int64_t end, const MemoryRow& account) {
  for (std::int64_t at = begin / page_ * page_; at < end;) {
    const auto next = first_chunk_after(at);
    if (next != chunks_.end() && next->first <= at) {
      at = next->first + next->second.bytes;
      continue;
    }
    // A page that the block only partly covers is a chunk of its own: a neighbour may keep it.
    std::int64_t stop = at < begin || use_ == Use::Tensors ? at : std::min(end / page_ * page_, at + kLargestChunk);
    if (next != chunks_.end()) stop = std::min(stop, next->first);
    const std::int64_t bytes = std::max(stop - at, page_);
    if (!ledger_.device_.map(base_ + at, bytes)) {
      ledger_.trim_heaps();
      if (!ledger_.device_.map(base_ + at, bytes)) ledger_.refuse(end - begin, account, /*over_budget=*/false);
    }
    chunks_[at] = {bytes, 1};
    mapped_ += bytes;
    ledger_.mapped_ += bytes;
    ledger_.peak_ = std::max(ledger_.peak_, ledger_.mapped_);
    at += bytes;
  }
}

void Heap::add_gap(std::int64_t offset, std::int64_t bytes) {
  gaps_.emplace(offset, bytes);
  gaps_by_size_.emplace(bytes, offset);
}

void Heap::remove_gap(std::int64_t offset, std::int64_t bytes) {
  gaps_.erase(offset);
  gaps_by_size_.erase({bytes, offset});
}

bool Heap::has_idle_pages() const {
  return std::any_of(chunks_.begin(), chunks_.end(), [](const auto& chunk) { return chunk.second.users == 0; });
}

void Heap::unmap_idle_pages() {
  std::erase_if(chunks_, [&](const auto& entry) {
    const auto& [offset, chunk] = entry;
    if (chunk.users > 0) return false;
    ledger_.device_.unmap(base_ + offset, chunk.bytes);
    mapped_ -= chunk.bytes;
    ledger_.mapped_ -= chunk.bytes;
    return true;
  });
}

}  // namespace snugrt::memory
