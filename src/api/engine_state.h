#pragma once

#include <memory>
#include <mutex>
#include <shared_mutex>
#include <vector>

#include "api/build.h"
#include "api/instance.h"

namespace snugrt {

class __attribute__((visibility("hidden"))) Engine::State {
 public:
  /// `options` has a name.
  static Engine create(api::Built built, const CompileOptions& options, api::Reimport reimport);
  /// The engines of one model, on one device. They are loaded only if all their weights fit together.
  static std::vector<Engine> create_together(std::vector<api::Built> parts, const CompileOptions& options);

  /// For runs and questions.
  std::shared_lock<std::shared_mutex> share();
  /// Waits for the runs under way, calls `action`, and gives back what it left idle, whether it succeeded or not.
  void change(const std::function<void()>& action);

  /// Only within a change.
  void refit(const NamedTensors& tensors);
  /// Returns idle device pages and free heap to the system.
  void give_back() const;

  CompileOptions options;
  DeviceId device_id;
  std::unique_ptr<api::Instance> instance;
  std::vector<PortInfo> inputs;
  std::vector<PortInfo> outputs;
  bool asleep = false;

 private:
  static std::shared_ptr<State> create_unloaded(api::Built built, const CompileOptions& options);
  void adopt(std::unique_ptr<api::Instance> successor);

  api::Reimport reimport_;
  runtime::ManagedDevice* device_ = nullptr;  ///< Null if it was compiled for a target.
  /// A shared_mutex alone would let a steady flow of runs keep a change waiting for ever.
  std::mutex turnstile_;
  std::shared_mutex mutex_;
};

}  // namespace snugrt
