#include "runtime/executor.h"

#include <atomic>

#include "base/error.h"
#include "runtime/run.h"

namespace snugrt::runtime {

Executor::Context::Context(Device& device)
    : device(device), fault(new (device.allocate_host(sizeof(std::uint32_t))) std::uint32_t(0)) {}

Executor::Context::~Context() { device.free_host(reinterpret_cast<std::byte*>(fault), sizeof(std::uint32_t)); }

Executor::Executor(std::shared_ptr<const engine::Program> program, ManagedDevice& device, ManagedDevice& host,
                   const Options& options)
    : program_(std::move(program)),
      device_(device),
      host_(host),
      record_(options.record && !options.streams),
      schedule_(*program_, /*batch=*/!options.streams),
      code_(device.device().load(*program_, schedule_.launches)),
      scratch_account_(device.ledger().open_account(options.owner, "scratch")),
      io_account_(device.ledger().open_account(options.owner, "inputs and outputs")),
      host_io_account_(host.ledger().open_account(options.owner, "inputs and outputs")),
      whole_run_{options.owner, "a run's scratch, inputs and outputs"} {
  for (engine::BufferId id = 0; id < program_->buffers.size(); ++id) {
    if (program_->buffers[id].kind == engine::BufferKind::Constant) constant_buffers_.push_back(id);
  }
}

Executor::~Executor() { device_.device().drain(); }

std::vector<Tensor> Executor::run(std::span<const Tensor> inputs, const RunOptions& options,
                                  ConstantAddresses constants, std::vector<KernelTime>* profile) {
  if (profile != nullptr) {
    for (std::size_t i = 0; i < schedule_.launches.size(); ++i) {
      profile->push_back({schedule_.launch_steps[i], schedule_.launches[i]->name, schedule_.launches[i]->sources});
    }
  }
  return Run(*this, inputs, options).execute(constants, profile);
}

void Executor::synchronize() {
  device_.device().drain();
  device_.device().synchronize(nullptr);  // Unlike drain, it reports a kernel that failed.
  const std::lock_guard lock(mutex_);
  for (const auto& context : contexts_) {
    if (context) check_fault(*context, "");
  }
}

std::shared_ptr<const Geometry> Executor::geometry_for(std::span<const Tensor> inputs) {
  const std::lock_guard lock(mutex_);
  geometry_key_.clear();
  for (const Tensor& input : inputs) {
    geometry_key_.push_back(static_cast<std::int64_t>(input.shape().size()));
    geometry_key_.insert(geometry_key_.end(), input.shape().begin(), input.shape().end());
  }
  return geometries_.get(geometry_key_, [&] {
    ShapeBinder binder(*program_);
    for (std::size_t i = 0; i < inputs.size(); ++i) binder.bind(i, inputs[i].shape());
    return std::move(binder).finish(*program_);
  });
}

Executor::Context& Executor::context_for(const Lane& lane) {
  const std::lock_guard lock(mutex_);
  if (contexts_.size() <= lane.position) contexts_.resize(lane.position + 1);
  std::unique_ptr<Context>& context = contexts_[lane.position];
  if (!context) {
    context = std::make_unique<Context>(device_.device());
    context->batches.resize(schedule_.segments.size());
    context->addresses.resize(program_->buffers.size());
  }
  return *context;
}

void Executor::check_fault(Context& context, const char* prefix) const {
  const std::atomic_ref word(*context.fault);
  if (word.load(std::memory_order_relaxed) == 0) return;
  if (const std::uint32_t fault = word.exchange(0); fault != 0) fail("{}{}", prefix, program_->faults.at(fault - 1));
}

}  // namespace snugrt::runtime
