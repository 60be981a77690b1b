#pragma once

#include <deque>
#include <string>
#include <vector>

#include "case.h"
#include "cuda/emit/modules.h"
#include "cuda/emit/product_tactic.h"

namespace snugrt::bench {

struct Layer {
  std::string model;
  Case description;
  Instance instance;
  cuda::ProductProblem problem;
};

/// One tactic for one layer.
struct Trial {
  const Layer* layer = nullptr;
  cuda::Tactic tactic;
  engine::Launch launch;
};

/// Layers, the trials to run on them, and their code.
class Trials {
 public:
  explicit Trials(cuda::Gpu gpu) : gpu_(std::move(gpu)), modules_(gpu_) {}

  const Layer& add_layer(std::string model, const Case& description);
  /// Trials of one layer should come together.
  void add_trial(const Layer& layer, const cuda::Tactic& tactic);
  /// Reports kernels that do not compile, and leaves their trials out. Returns how many there were.
  int compile();

  const cuda::Gpu& gpu() const { return gpu_; }
  cuda::Modules& modules() { return modules_; }
  const std::vector<Trial>& all() const { return trials_; }

 private:
  cuda::Gpu gpu_;
  cuda::Modules modules_;
  std::deque<Layer> layers_;
  std::vector<Trial> trials_;
};

/// Asks in a child process, since the driver does not survive a fork.
bool has_gpu_for(const cuda::Gpu& gpu);

/// Checks each trial against the reference, times it in graphs of the given length unless that is zero, and prints:
///   model case tactic microseconds estimate TFLOP/s error verdict
/// A kernel that faults or hangs takes down only a child process. Returns how many trials failed.
int measure(Trials& trials, double graph_microseconds);

/// Fits the cost model to the lines that measure() printed. Prints its constants, and how well it then chooses.
void fit(const cuda::Gpu& gpu, const std::vector<std::string>& lines, int rounds);

}  // namespace snugrt::bench
