#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "runtime/executor.h"

namespace snugrt::runtime {

class Interpreter;

/// One call of Executor::run: it checks the caller's tensors, gathers the memory, moves tensors that the device cannot
/// use where they lie, and leaves the steps to an Interpreter.
class Run {
 public:
  Run(Executor& executor, std::span<const Tensor> inputs, const RunOptions& options);

  std::vector<Tensor> execute(ConstantAddresses constants, std::vector<KernelTime>* profile) &&;

 private:
  /// What a run holds on the device from start to end.
  struct Memory {
    memory::Block scratch;
    std::vector<memory::Block> inputs;   ///< By input; empty ones for those used in place.
    std::vector<memory::Block> outputs;  ///< By output, likewise.
  };

  void check_arguments() const;
  void check_supplied(std::size_t output, const Tensor& tensor, const Extents& shape) const;
  bool usable_in_place(const Tensor& tensor) const;
  /// The output has a buffer of its own, whose size follows from the input shapes.
  bool is_planned(std::size_t output) const;
  /// The caller's tensor for an output, or a new one on the host; none if the run's own block will do.
  Tensor destination(std::size_t output, const Extents& shape) const;
  void acquire(Lane& lane);
  /// The lane's staging buffer, if this tensor should pass through it on its way to or from the device.
  Staging* staging_for(const Tensor& tensor);
  void order_after_earlier_work();
  void bind_addresses(Executor::Context& context, ConstantAddresses constants);
  void collect_outputs(Executor::Context& context, Interpreter& interpreter);

  Executor& executor_;
  const engine::Program& program_;
  ManagedDevice& managed_;
  Device& device_;
  const std::span<const Tensor> inputs_;
  const RunOptions& options_;

  std::shared_ptr<const Geometry> geometry_;
  DeviceId output_device_;
  std::vector<Tensor> outputs_;
  ManagedDevice::Lease lane_;
  Memory memory_;
  Stream stream_ = nullptr;
  bool must_finish_ = false;  ///< The run holds something that has to outlast its work.
};

}  // namespace snugrt::runtime
