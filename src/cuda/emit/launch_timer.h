#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "cuda/emit/modules.h"
#include "cuda/emit/product_problem.h"
#include "cuda/run/bound_launch.h"
#include "engine/program.h"

namespace snugrt::cuda {

/// Runs compiled products outside any engine, in surroundings like those that they have inside one.
class LaunchTimer {
 public:
  /// A launch, on memory that the caller chose.
  struct Subject {
    const ProductProblem& problem;
    const engine::Launch& launch;
    std::vector<std::int64_t> values;                  ///< Of the launch's parameters.
    std::map<engine::BufferId, std::byte*> addresses;  ///< Of each buffer that it names.
    std::uint32_t* fault_word = nullptr;
    /// This buffer holds weight_copies() copies, `weight_stride` bytes apart, which launches take in turn.
    engine::BufferId weights = 0;
    std::int64_t weight_stride = 0;
  };

  /// Enough to keep weights out of L2, if an engine would not have them there.
  static int weight_copies(const ProductProblem& problem, const Gpu& gpu);
  /// Adds the kernel that stands for a light neighbour, such as a norm. The caller compiles it.
  static int add_spacer(Modules& modules);

  /// It works in the current context.
  LaunchTimer(const Gpu& gpu, const Modules& modules, int spacer, CUstream stream);

  void run(const Subject& subject) const;
  /// The time that the launch adds to a graph, which repeats it for about `graph_microseconds`.
  double microseconds(const Subject& subject, double expected, double graph_microseconds = 250) const;

 private:
  BoundLaunch bind_spacer() const;
  double microseconds(const std::vector<BoundLaunch>& launches) const;

  const Gpu& gpu_;
  const Modules& modules_;
  CUstream stream_;
  Module spacer_;
  double spacer_microseconds_ = 0;
};

}  // namespace snugrt::cuda
