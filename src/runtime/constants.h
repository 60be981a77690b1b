#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/image.h"
#include "runtime/executor.h"
#include "runtime/weight_streamer.h"

namespace snugrt::runtime {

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

  ConstantAddresses addresses() const { return {addresses_, streamer_.get()}; }
  /// On the device, counting equal constants once.
  std::int64_t bytes() const { return bytes_; }

 private:
  struct Resident {
    int constant;
    std::int64_t bytes;
    memory::WeightStore::Hold hold;
  };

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
