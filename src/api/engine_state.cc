#include "api/engine_state.h"

#include <map>

#include "api/devices.h"
#include "api/ports.h"
#include "base/error.h"
#include "base/files.h"
#include "base/mapped_file.h"
#include "base/process.h"
#include "ops/host_functions.h"

namespace snugrt {
namespace {

using engine::Weight;

void destroy(Engine::State* state) {
  if (is_forked_child()) return;  // Its locks and its GPU context were the parent's.
  state->instance.reset();
  state->give_back();
  delete state;
}

/// `weights` with the tensors' contents in place of their namesakes'. Those that no file holds go to a temporary one.
std::vector<Weight> with_tensors(std::vector<Weight> weights, const NamedTensors& tensors) {
  std::multimap<std::string_view, Weight*> by_name;
  for (Weight& weight : weights) by_name.emplace(weight.name, &weight);
  std::vector<Weight*> targets;
  for (const auto& [name, tensor] : tensors) {
    const std::size_t count = by_name.count(name);
    check(count > 0, "cannot refit '{}': the model has no such weight, or it is given twice", name);
    check(count == 1, "cannot refit '{}': several of the model's weights have that name", name);
    Weight& weight = *by_name.extract(name).mapped();
    if (!tensor || tensor.dtype() != weight.dtype || tensor.shape() != weight.shape) {
      fail("cannot refit '{}': it is {} {}, but the new tensor is {} {}", name, name_of(weight.dtype),
           runtime::to_string(weight.shape), name_of(tensor.dtype()), runtime::to_string(tensor.shape()));
    }
    targets.push_back(&weight);
  }
  std::optional<SpillFile> file;
  std::vector<Weight*> copied;
  for (std::size_t i = 0; i < targets.size(); ++i) {
    const Tensor on_host = tensors[i].second.to({});
    const std::span bytes(on_host.as<const std::byte>(), on_host.bytes());
    targets[i]->digest.reset();
    targets[i]->bytes = share_mapped(bytes);
    if (targets[i]->bytes) continue;
    (file ? *file : file.emplace()).append(bytes);
    copied.push_back(targets[i]);
  }
  const std::vector<Bytes> copies = file ? std::move(*file).finish() : std::vector<Bytes>();
  for (std::size_t i = 0; i < copied.size(); ++i) copied[i]->bytes = copies[i];
  return weights;
}

}  // namespace

std::shared_ptr<Engine::State> Engine::State::create_unloaded(api::Built built, const CompileOptions& options) {
  static std::once_flag once;
  std::call_once(once, ops::register_host_functions);
  std::shared_ptr<State> state(new State, destroy);
  state->options = options;
  if (options.target.empty()) {
    state->device_id = DeviceId::parse(options.device);
    state->device_ = &api::managed_device(state->device_id);
  } else if (options.target != "cpu") {
    state->device_id.kind = DeviceId::Kind::Cuda;
  }
  trim_heap();  // What the compiler freed goes back before the weights come in.
  state->adopt(std::make_unique<api::Instance>(std::move(built), options, state->device_));
  return state;
}

Engine Engine::State::create(api::Built built, const CompileOptions& options, api::Reimport reimport) {
  const std::shared_ptr<State> state = create_unloaded(std::move(built), options);
  state->reimport_ = std::move(reimport);
  state->instance->wake(/*recheck=*/false);
  trim_heap();
  return Engine(state);
}

std::vector<Engine> Engine::State::create_together(std::vector<api::Built> parts, const CompileOptions& options) {
  std::vector<Engine> engines;
  runtime::BlockSizes blocks;
  for (api::Built& part : parts) {
    engines.emplace_back(create_unloaded(std::move(part), options)).state_->instance->list_missing(blocks);
  }
  memory::Ledger& ledger = engines.front().state_->device_->ledger();
  ledger.allocate_together(runtime::total_bytes(blocks), {options.name, "weights"}, [&] {
    const std::vector<Engine> dropped_on_failure = std::move(engines);
    for (const Engine& engine : dropped_on_failure) engine.state_->instance->wake(/*recheck=*/false);
    engines = dropped_on_failure;
  });
  trim_heap();
  return engines;
}

std::shared_lock<std::shared_mutex> Engine::State::share() {
  api::refuse_after_fork();
  const std::lock_guard turn(turnstile_);
  return std::shared_lock(mutex_);
}

void Engine::State::change(const std::function<void()>& action) {
  api::refuse_after_fork();
  const std::lock_guard turn(turnstile_);
  const std::lock_guard lock(mutex_);
  try {
    action();
  } catch (...) {
    give_back();
    throw;
  }
  give_back();
}

void Engine::State::adopt(std::unique_ptr<api::Instance> successor) {
  instance = std::move(successor);
  const engine::Program& program = instance->program();
  // Callers hold references to these, so they are written only if a refit changed the model's signature.
  const auto update = [&](std::vector<PortInfo>& infos, const std::vector<engine::Port>& ports) {
    if (auto fresh = api::describe(ports, program.symbols); fresh != infos) infos = std::move(fresh);
  };
  update(inputs, program.inputs);
  update(outputs, program.outputs);
}

void Engine::State::refit(const NamedTensors& tensors) {
  const std::vector<Weight>& before = instance->image().weights;
  std::vector<Weight> weights = with_tensors(before, tensors);
  engine::seal(weights, /*recheck=*/true);
  const Weight* baked = nullptr;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (weights[i].baked && weights[i].digest != before[i].digest) baked = &weights[i];
  }
  if (baked == nullptr) return instance->replace_weights(std::move(weights), !asleep);

  check(reimport_ != nullptr,
        "cannot refit '{}': its value is part of the program, and this engine does not have the model that it came "
        "from; compile the model with the new value",
        baked->name);
  auto successor = std::make_unique<api::Instance>(api::build(reimport_(weights), options), options, device_);
  if (!asleep) instance->make_way([&] { successor->wake(/*recheck=*/false); });
  adopt(std::move(successor));
}

void Engine::State::give_back() const {
  if (device_ != nullptr) device_->trim();
  trim_heap();
}

}  // namespace snugrt
