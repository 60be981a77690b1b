#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "api/build.h"
#include "api/ports.h"
#include "runtime/constants.h"
#include "runtime/executor.h"

namespace snugrt::api {

/// One program with its weights, on a device or only on paper. Const methods may overlap; nothing else may.
class Instance {
 public:
  /// Starts asleep. `device` is null for an engine that was compiled for a target.
  Instance(Built built, const LoadOptions& options, runtime::ManagedDevice* device);

  /// Does nothing if there is no device, or weights are missing. See engine::seal for `recheck`.
  void wake(bool recheck);
  void sleep();
  bool awake() const { return constants_ && constants_->awake(); }
  void list_missing(runtime::BlockSizes& blocks) const { constants_->list_missing(blocks); }
  /// Takes other weights of the same names and types, or throws and changes nothing.
  void replace_weights(std::vector<engine::Weight> weights, bool awake);
  /// Calls `wake_successor`. If that does not fit beside this, this sleeps to make way, and wakes again if the
  /// successor fails even so.
  void make_way(const std::function<void()>& wake_successor);

  std::vector<Tensor> run(std::span<const Tensor> inputs, const RunOptions& options,
                          std::vector<KernelTime>* profile) const;
  void synchronize() const;
  Plan plan(const Shapes& shapes) const;

  /// Without its program's bytes.
  const engine::Image& image() const { return image_; }
  const engine::Program& program() const { return *program_; }
  const InputNames& input_names() const { return input_names_; }
  const std::string& miss_reason() const { return miss_reason_; }

 private:
  runtime::StreamingPlan choose_streaming(const LoadOptions& options) const;
  std::int64_t all_constants_bytes() const;
  std::int64_t page_bytes() const;
  /// The names of the stripped weights that a recipe needs.
  std::vector<std::string> missing_from(const std::vector<engine::Weight>& weights) const;
  /// Null if there is no device, or weights are missing.
  std::unique_ptr<runtime::Constants> constants_for(std::vector<engine::Weight>& weights) const;

  engine::Image image_;
  const std::string name_;
  const std::string miss_reason_;
  const std::shared_ptr<const engine::Program> program_;
  const InputNames input_names_{program_->inputs};
  runtime::ManagedDevice* const device_;
  const runtime::StreamingPlan streaming_;
  std::unique_ptr<runtime::Constants> constants_;
  std::unique_ptr<runtime::Executor> executor_;
};

}  // namespace snugrt::api
