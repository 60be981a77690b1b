#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/image.h"
#include "runtime/executor.h"
#include "runtime/weight_streamer.h"

namespace snugrt::runtime {

/// By address, so that a block that several engines share counts once.
using BlockSizes = std::map<const std::byte*, std::int64_t>;
std::int64_t total_bytes(const BlockSizes& blocks);

/// A program's constants on a device, for one set of source weights. The resident ones' addresses last as long as
/// it does; their memory from wake to sleep. Not thread-safe.
class Constants {
 public:
  /// Starts asleep. The weights that recipes use are sealed. `program` outlives it.
  Constants(const engine::Program& program, std::span<const engine::Weight> weights, StreamingPlan streaming,
            ManagedDevice& device, memory::Account account);
  ~Constants() { sleep(); }

  /// Follows the recipes of those that no other engine has made, given the same weights as before. If they cannot all
  /// fit, it throws before allocating; after any failure it is asleep.
  void wake(std::span<const engine::Weight> weights, Device& cpu);
  /// Waits for the device. The pages become idle, for a trim to give back.
  void sleep() noexcept;
  bool awake() const { return awake_; }

  /// Adds the blocks that waking would give memory.
  void list_missing(BlockSizes& blocks) const;
  ConstantAddresses addresses() const { return {addresses_, streamer_.get()}; }
  /// On the device, counting equal constants once.
  std::int64_t bytes() const { return bytes_; }

 private:
  struct Resident {
    int constant;
    std::int64_t bytes;
    memory::WeightStore::Hold hold;
  };

  void fill(std::span<const engine::Weight> weights, Device& cpu);

  const engine::Program& program_;
  const StreamingPlan streaming_;
  ManagedDevice& device_;
  const memory::Account account_;

  std::vector<Resident> residents_;
  memory::Block window_;
  std::vector<std::byte*> addresses_;
  std::int64_t bytes_ = 0;
  std::unique_ptr<WeightStreamer> streamer_;
  bool awake_ = false;
};

}  // namespace snugrt::runtime
