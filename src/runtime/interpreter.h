#pragma once

#include <map>
#include <span>
#include <vector>

#include "runtime/executor.h"

namespace snugrt::runtime {

/// Carries out the steps of one run, with the symbols and addresses in a context.
class Interpreter {
 public:
  /// `result_stream` is as for ManagedDevice::allocate_result.
  Interpreter(Executor& executor, Executor::Context& context, Stream stream, Stream result_stream,
              std::vector<KernelTime>* profile);

  void run(WeightStreamer* streamer);
  /// Waits for the work queued so far, and throws if it met a fault.
  void wait();
  /// Whether an Allocate step ran.
  bool allocated() const { return !blocks_.empty(); }
  /// The memory that an Allocate step gave an output.
  memory::Block take(engine::BufferId buffer) { return std::move(blocks_[buffer]); }

 private:
  void run(std::span<const Task> tasks);
  void run(const Task& task);
  void launch(int segment);
  void time(std::span<const Call> calls);
  void read(const engine::Read& step);
  void assign(const engine::Assign& step);
  void bind(std::span<const int> symbols);
  void allocate(const engine::Allocate& step);
  void release(engine::BufferId buffer);
  void call(const engine::HostCall& step, const Callee& callee);
  std::int64_t value(const sym::Expr& e) const;

  Executor& executor_;
  Executor::Context& context_;
  Device& device_;
  const Stream stream_;
  const Stream result_stream_;
  std::vector<KernelTime>* const profile_;
  std::map<engine::BufferId, memory::Block> blocks_;
  std::vector<std::int64_t> values_;  ///< On their way to symbols.
};

}  // namespace snugrt::runtime
