#include "cuda/run/executable.h"

#include <map>
#include <mutex>
#include <vector>

#include "base/error.h"
#include "base/hash.h"
#include "cuda/run/graph.h"
#include "cuda/run/profile.h"

namespace snugrt::cuda {
namespace {

using runtime::Call;

void check_consistent(const LaunchSpec& spec, const engine::Launch& launch, std::size_t modules) {
  std::size_t values = LaunchSpec::kGridValues;
  bool consistent = spec.module >= 0 && spec.module < modules;
  for (const Parameter& parameter : spec.parameters) {
    values += parameter.value_count();
    consistent = consistent && parameter.buffer < std::ssize(launch.buffers);
  }
  check(consistent && values == launch.parameters.size(), "the launch of kernel {} does not match its program",
        spec.entry);
}

/// The driver keeps far more for a module than its cubin, so engines with equal code load it once.
struct LoadedModules {
  std::mutex mutex;  ///< Also for Module::function, which changes a kernel's attributes.
  std::map<std::pair<CUcontext, Digest>, std::weak_ptr<const Module>> by_contents;

  /// Needs the mutex held, and `context` current.
  std::shared_ptr<const Module> get(CUcontext context, const Bytes& cubin) {
    std::weak_ptr<const Module>& entry = by_contents[{context, digest_of(cubin.span())}];
    std::shared_ptr<const Module> module = entry.lock();
    if (!module) entry = module = std::make_shared<const Module>(cubin);
    return module;
  }
};

class Executable final : public runtime::Executable {
 public:
  Executable(CUcontext context, bool dependent_launch, const engine::Program& program,
             std::span<const engine::Launch* const> launches)
      : context_(context), dependent_launch_(dependent_launch) {
    const CurrentContext current(context_);
    static auto* const loaded = new LoadedModules;  // Never destroyed: an engine may be made while main ends.
    const std::lock_guard lock(loaded->mutex);
    std::erase_if(loaded->by_contents, [](const auto& entry) { return entry.second.expired(); });
    for (const Bytes& cubin : program.modules) modules_.push_back(loaded->get(context_, cubin));
    for (const engine::Launch* launch : launches) {
      const LaunchSpec& spec = specs_.emplace_back(decode_launch(launch->code));
      check_consistent(spec, *launch, modules_.size());
      functions_.push_back(modules_[spec.module]->function(spec));
    }
  }

  void run(std::span<const Call> calls, runtime::Stream stream, std::uint32_t* fault) const override {
    const CurrentContext current(context_);
    // The first waits in full: what precedes it on the stream is not ours, and may have written a constant.
    bool dependent = false;
    for (const Call& call : calls) {
      const BoundLaunch launch = bind(call, fault);
      launch.launch(static_cast<CUstream>(stream), dependent);
      dependent = dependent || (dependent_launch_ && !launch.empty());
    }
  }

  std::unique_ptr<runtime::Recording> record(std::span<const Call> calls, std::uint32_t* fault) const override {
    const CurrentContext current(context_);
    const std::vector<BoundLaunch> launches = bind(calls, fault);
    return std::make_unique<Recording>(*this, outline_for(calls, launches), launches, fault);
  }

  std::vector<double> time(std::span<const Call> calls, runtime::Stream stream, std::uint32_t* fault) const override {
    const CurrentContext current(context_);
    return time_in_graph(bind(calls, fault), dependent_launch_, static_cast<CUstream>(stream));
  }

 private:
  class Recording final : public runtime::Recording {
   public:
    Recording(const Executable& owner, std::shared_ptr<GraphOutline> outline, std::span<const BoundLaunch> launches,
              std::uint32_t* fault)
        : owner_(owner), graph_(std::move(outline), launches), fault_(fault) {}

    void update(int position, const Call& call) override {
      const CurrentContext current(owner_.context_);
      graph_.update(position, owner_.bind(call, fault_));
    }

    void replay(runtime::Stream stream) override {
      const CurrentContext current(owner_.context_);
      graph_.replay(static_cast<CUstream>(stream));
    }

   private:
    const Executable& owner_;
    Graph graph_;
    std::uint32_t* fault_;
  };

  BoundLaunch bind(const Call& call, std::uint32_t* fault) const {
    return {specs_[call.launch], functions_[call.launch], call.buffers, call.parameters, fault};
  }

  std::vector<BoundLaunch> bind(std::span<const Call> calls, std::uint32_t* fault) const {
    std::vector<BoundLaunch> launches;
    launches.reserve(calls.size());
    for (const Call& call : calls) launches.push_back(bind(call, fault));
    return launches;
  }

  std::shared_ptr<GraphOutline> outline_for(std::span<const Call> calls, std::span<const BoundLaunch> launches) const {
    std::vector<int> key;
    for (std::size_t i = 0; i < calls.size(); ++i) key.push_back(launches[i].empty() ? -1 : calls[i].launch);
    const std::lock_guard lock(outlines_mutex_);
    std::erase_if(outlines_, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<GraphOutline>& entry = outlines_[key];
    std::shared_ptr<GraphOutline> outline = entry.lock();
    if (!outline) entry = outline = std::make_shared<GraphOutline>(launches, dependent_launch_);
    return outline;
  }

  CUcontext context_;
  bool dependent_launch_;
  std::vector<std::shared_ptr<const Module>> modules_;
  std::vector<LaunchSpec> specs_;
  std::vector<CUfunction> functions_;
  mutable std::mutex outlines_mutex_;
  mutable std::map<std::vector<int>, std::weak_ptr<GraphOutline>> outlines_;  ///< By launches; -1 for an empty one.
};

}  // namespace

std::unique_ptr<runtime::Executable> load_executable(CUcontext context, bool dependent_launch,
                                                     const engine::Program& program,
                                                     std::span<const engine::Launch* const> launches) {
  return std::make_unique<Executable>(context, dependent_launch, program, launches);
}

}  // namespace snugrt::cuda
