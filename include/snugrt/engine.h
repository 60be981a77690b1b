#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "snugrt/options.h"
#include "snugrt/reports.h"
#include "snugrt/tensor.h"

namespace snugrt {

/// A compiled model on a device. Copies are handles to the same engine, whose memory goes with the last of them.
/// Every method is thread-safe: runs proceed side by side, and refit, sleep and wake wait for those under way.
class SNUGRT_API Engine {
 public:
  class State;
  explicit Engine(std::shared_ptr<State> state) : state_(std::move(state)) {}

  /// Inputs and outputs in the model's order. A result is the caller's: no later run overwrites it.
  std::vector<Tensor> run(std::span<const Tensor> inputs, const RunOptions& options = {}) const;
  NamedTensors run(const NamedTensors& inputs, const RunOptions& options = {}) const;
  /// Puts named inputs in the model's order. Throws Error for one that is missing, unknown or given twice.
  std::vector<Tensor> order_inputs(const NamedTensors& inputs) const;
  /// Waits for the runs queued on callers' streams, and throws if one of them met an index out of range.
  void synchronize() const;

  /// Allocates nothing. An input may be left out if its shape follows from the others', or was given when compiling.
  Plan plan(const Shapes& shapes = {}) const;
  /// Runs once, with each kernel timed on its own.
  std::vector<KernelTime> profile(std::span<const Tensor> inputs) const;

  /// Replaces weights, by the model's own names: all of them or, on an error, none. No other engine changes.
  /// The tensors are copied.
  void refit(const NamedTensors& weights);
  /// Gives the engine's device memory back. A run is an error until wake.
  void sleep();
  void wake();
  bool asleep() const;

  void save(const std::string& path, const SaveOptions& options = {}) const;

  const std::string& name() const;
  DeviceId device() const;
  /// What it was compiled for: "cpu", "sm_90a", ...
  std::string target() const;
  /// As in CompileOptions.
  std::string precision() const;
  Shapes tuned_shapes() const;
  /// True if nothing had to be compiled.
  bool cache_hit() const;
  /// Otherwise, why it had to be.
  std::string cache_miss_reason() const;

  const std::vector<PortInfo>& inputs() const;
  const std::vector<PortInfo>& outputs() const;
  std::vector<WeightInfo> weights() const;
  std::vector<StepInfo> steps() const;

  /// True if the compiler proved that runs may be joined along the first axis: where all inputs have the same number of
  /// rows, row i of each output is what a run on row i of the inputs alone gives, rounding aside.
  bool rows_are_independent() const;
  /// Otherwise, what stood in the proof's way. The rows may be independent all the same.
  std::string row_obstacle() const;

 private:
  std::shared_ptr<State> state_;
};

/// Compiles an ONNX file. The file is mapped, and read again by wake, refit and save, which fail if it was written to.
SNUGRT_API Engine compile(const std::string& path, const CompileOptions& options = {});
/// Compiles ONNX bytes. They are copied, unless `owner` keeps them alive and unchanged.
SNUGRT_API Engine compile(std::span<const std::byte> onnx, const CompileOptions& options = {},
                          std::shared_ptr<const void> owner = nullptr);

/// Loads what Engine::save wrote. One from another GPU or release is compiled again from the graph that it carries.
SNUGRT_API Engine load(const std::string& path, const LoadOptions& options = {});

/// Compiles an ONNX file or loads an engine file, whichever it is. An engine file keeps the precision and shapes that
/// it was built with; a different precision is an error.
SNUGRT_API Engine open(const std::string& path, const CompileOptions& options = {});

/// Everything in an ONNX file that SnugRT cannot run.
SNUGRT_API std::vector<Unsupported> check_model(const std::string& path);

/// The ONNX operators that SnugRT knows, sorted.
SNUGRT_API std::vector<std::string> supported_ops();

SNUGRT_API std::string version();

}  // namespace snugrt
