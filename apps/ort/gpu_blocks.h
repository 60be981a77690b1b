#pragma once

#include <mutex>
#include <optional>
#include <thread>
#include <unordered_map>
#include <vector>

#include "snugrt/tensor.h"

namespace snugrt::ort {

/// The GPU memory that ONNX Runtime holds. Thread-safe.
///
/// ONNX Runtime copies a run's host inputs to such blocks and its outputs back, and waits for each copy. Where one
/// engine is the whole model, nothing else reads those blocks during the run. So host tensors stand in for them, and
/// the engine moves all of them at once.
class GpuBlocks {
 public:
  static GpuBlocks& of_process();

  void* allocate(std::int64_t bytes, DeviceId device);
  void free(void* address);
  void drop_spares();

  /// Lets the calling thread's next `copy`, that of its run's inputs, leave stand-ins.
  void begin_run();
  /// Gives their contents to the blocks that outlive the calling thread's run.
  void end_run();

  /// Each from its first tensor to its second.
  void copy(const std::vector<std::pair<Tensor, Tensor>>& pairs);

  /// Puts their stand-ins in place of an engine's inputs. Returns the thread whose run made them, if there were any.
  std::optional<std::thread::id> replace_inputs(std::vector<Tensor>& inputs);
  /// Where the engine should write an output of such a run.
  Tensor place_output(const Tensor& output, std::thread::id run);

 private:
  struct StandIn {
    Tensor host;
    std::thread::id run;
  };

  /// False if `tensor` does not start a block.
  bool stand_in_for(const Tensor& tensor, StandIn stand_in);
  /// Returns no thread, and leaves the tensor, if it has no stand-in.
  std::optional<std::thread::id> replace(Tensor& tensor);

  std::mutex mutex_;
  std::unordered_map<void*, Tensor> blocks_;
  std::unordered_map<void*, StandIn> stand_ins_;
  /// Freed blocks that the GPU never touched, oldest first. Unlike new ones, they need no wait for earlier work.
  std::vector<Tensor> spares_;
};

}  // namespace snugrt::ort
