#pragma once

#include <functional>
#include <optional>
#include <string>

#include "cuda/run/nccl.h"
#include "generate/ranks.h"
#include "snugrt/generator.h"

namespace snugrt::api {

/// The ranks that share a model, with this one's device and the way their partial results are summed.
class Team {
 public:
  explicit Team(const GeneratorOptions& options);

  const generate::Ranks& ranks() const { return ranks_; }
  DeviceId device() const { return device_; }

  /// Runs `work`, which must not talk to other ranks. If it throws on any rank, this throws on all.
  void together(const std::function<void()>& work) const;
  /// The engines that `load` makes call this team's sum under the name that it is given.
  void with_sum_function(const std::function<void(const std::string& name)>& load) const;

 private:
  generate::Ranks ranks_;
  DeviceId device_;
  std::optional<cuda::Nccl> nccl_;
};

}  // namespace snugrt::api
