#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "runtime/batch.h"
#include "runtime/geometry.h"
#include "runtime/managed_device.h"
#include "runtime/recent_cache.h"
#include "runtime/schedule.h"
#include "snugrt/options.h"
#include "snugrt/reports.h"

namespace snugrt::runtime {

class WeightStreamer;

/// Where a run finds the program's constants.
struct ConstantAddresses {
  std::span<std::byte* const> addresses;  ///< By position in Program::constants.
  WeightStreamer* streamer = nullptr;     ///< Brings those that are not resident.
};

/// Runs a program on a device. It owns the loaded code, but no weights and no scratch. Thread-safe.
class Executor {
 public:
  struct Options {
    std::string owner;     ///< For the ledger.
    bool record = true;    ///< Batches that recur are recorded and replayed.
    bool streams = false;  ///< Runs will have a WeightStreamer.
  };

  /// `host` holds outputs that are asked for on the CPU.
  Executor(std::shared_ptr<const engine::Program> program, ManagedDevice& device, ManagedDevice& host,
           const Options& options);
  ~Executor();

  /// See Engine::run. With `profile`, which gets a row for each launch, kernels are timed one by one.
  std::vector<Tensor> run(std::span<const Tensor> inputs, const RunOptions& options, ConstantAddresses constants,
                          std::vector<KernelTime>* profile = nullptr);
  /// See Engine::synchronize.
  void synchronize();

 private:
  friend class Run;
  friend class Interpreter;

  /// What the executor keeps for each lane that it has run on.
  struct Context {
    explicit Context(Device& device);
    Context(const Context&) = delete;
    Context& operator=(const Context&) = delete;
    ~Context();

    Device& device;
    std::uint32_t* const fault;
    std::vector<Batches> batches;       ///< By segment.
    std::vector<std::byte*> addresses;  ///< By BufferId.
    std::vector<std::int64_t> sizes;    ///< Likewise.
    std::vector<std::int64_t> symbols;
  };

  std::shared_ptr<const Geometry> geometry_for(std::span<const Tensor> inputs);
  Context& context_for(const Lane& lane);
  /// Clears the fault word, and throws if it was set.
  void check_fault(Context& context, const char* prefix) const;

  const std::shared_ptr<const engine::Program> program_;
  ManagedDevice& device_;
  ManagedDevice& host_;
  const bool record_;
  const Schedule schedule_;
  const std::unique_ptr<Executable> code_;
  std::vector<engine::BufferId> constant_buffers_;

  const memory::Account scratch_account_;
  const memory::Account io_account_;
  const memory::Account host_io_account_;
  const MemoryRow whole_run_;

  std::mutex mutex_;
  RecentCache<Geometry> geometries_;
  std::vector<std::int64_t> geometry_key_;
  std::vector<std::unique_ptr<Context>> contexts_;  ///< By lane.
};

}  // namespace snugrt::runtime
