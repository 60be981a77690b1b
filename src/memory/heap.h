#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <utility>

#include "memory/ledger.h"

namespace snugrt::memory {

/// A range of a heap's addresses. While it is committed it has memory, and an account pays for it.
class Block {
 public:
  Block() = default;
  Block(Block&& other) noexcept { *this = std::move(other); }
  Block& operator=(Block&& other) noexcept;
  ~Block();

  std::byte* data() const { return data_; }
  std::int64_t bytes() const { return bytes_; }

  /// Gives it memory, of any contents, or throws OutOfBudget. If it has some already, only the account changes.
  void commit(Account account);
  /// Its pages become idle, and its address stays.
  void decommit() noexcept;

 private:
  friend class Heap;

  Heap* heap_ = nullptr;
  std::byte* data_ = nullptr;
  std::int64_t bytes_ = 0;
  Account account_;
};

/// Reserved addresses, into which pages are mapped as blocks need them. Pages that fall idle stay for the next block
/// until the ledger trims them. Thread-safe. It outlives its blocks.
class Heap {
 public:
  static constexpr std::int64_t kAlignment = 256;

  enum class Use : std::uint8_t {
    Weights,  ///< Long-lived blocks, with a trim after each change.
    Scratch,  ///< One block at a time, so always at the same address.
    Tensors,  ///< Blocks of any size and life. Mapped a page at a time, so that a small one pins no more.
    Cache,    ///< Slabs of a KV cache. Mapped as scratch is, but its idle pages are not reported as scratch.
  };

  Heap(Ledger& ledger, Use use);
  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;
  ~Heap();

  /// A block with no memory yet. `purpose` is for the error if no such range is left.
  Block place(std::int64_t bytes, const MemoryRow& purpose);
  Block allocate(std::int64_t bytes, const Account& account);
  /// It has neither blocks nor pages.
  bool is_unused();

 private:
  friend class Block;
  friend class Ledger;

  /// The pages of one DeviceMemory::map.
  struct Chunk {
    std::int64_t bytes = 0;
    int users = 0;
  };

  void commit(Block& block, Account account);
  void decommit(Block& block) noexcept;
  void free(const Block& block) noexcept;

  // These need the ledger's mutex held.
  void map_missing(std::int64_t begin, std::int64_t end, const MemoryRow& account);
  std::int64_t add_users(std::int64_t begin, std::int64_t end, int change);
  std::map<std::int64_t, Chunk>::iterator first_chunk_after(std::int64_t offset);
  void add_gap(std::int64_t offset, std::int64_t bytes);
  void remove_gap(std::int64_t offset, std::int64_t bytes);
  bool has_idle_pages() const;
  void unmap_idle_pages();

  Ledger& ledger_;
  const Use use_;
  const std::int64_t page_;
  const std::int64_t span_;
  std::byte* const base_;

  std::map<std::int64_t, Chunk> chunks_;                          ///< By offset.
  std::map<std::int64_t, std::int64_t> gaps_;                     ///< Free addresses: offset to size.
  std::set<std::pair<std::int64_t, std::int64_t>> gaps_by_size_;  ///< The same, as (size, offset).
  std::int64_t mapped_ = 0;
  std::int64_t held_ = 0;
};

}  // namespace snugrt::memory
