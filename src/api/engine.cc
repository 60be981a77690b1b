#include "snugrt/engine.h"

#include <array>

#include "api/engine_state.h"
#include "api/ports.h"
#include "base/error.h"
#include "engine/program_codec.h"
#include "engine/steps.h"

namespace snugrt {

std::vector<Tensor> Engine::run(std::span<const Tensor> inputs, const RunOptions& options) const {
  const auto lock = state_->share();
  return state_->instance->run(inputs, options, nullptr);
}

NamedTensors Engine::run(const NamedTensors& inputs, const RunOptions& options) const {
  std::vector<Tensor> results = run(order_inputs(inputs), options);
  NamedTensors named;
  named.reserve(results.size());
  for (std::size_t i = 0; i < results.size(); ++i) named.emplace_back(outputs()[i].name, std::move(results[i]));
  return named;
}

std::vector<Tensor> Engine::order_inputs(const NamedTensors& inputs) const {
  const auto lock = state_->share();
  const std::vector<engine::Port>& ports = state_->instance->program().inputs;
  std::vector<Tensor> ordered(ports.size());
  for (const auto& [name, tensor] : inputs) {
    Tensor& slot = ordered[state_->instance->input_names().position_of(name)];
    check(!slot, "input '{}' is given twice", name);
    slot = tensor;
  }
  for (std::size_t i = 0; i < ports.size(); ++i) {
    check(static_cast<bool>(ordered[i]), "input '{}' is missing", ports[i].name);
  }
  return ordered;
}

void Engine::synchronize() const {
  const auto lock = state_->share();
  state_->instance->synchronize();
}

Plan Engine::plan(const Shapes& shapes) const {
  const auto lock = state_->share();
  return state_->instance->plan(shapes);
}

std::vector<KernelTime> Engine::profile(std::span<const Tensor> inputs) const {
  const auto lock = state_->share();
  std::vector<KernelTime> times;
  state_->instance->run(inputs, {}, &times);
  std::erase_if(times, [](const KernelTime& time) { return time.calls == 0; });
  return times;
}

void Engine::refit(const NamedTensors& weights) {
  state_->change([&] { state_->refit(weights); });
}

void Engine::sleep() {
  state_->change([&] {
    state_->instance->sleep();
    state_->asleep = true;
  });
}

void Engine::wake() {
  state_->change([&] {
    state_->instance->wake(/*recheck=*/true);
    state_->asleep = false;
  });
}

bool Engine::asleep() const {
  const auto lock = state_->share();
  return state_->asleep;
}

void Engine::save(const std::string& path, const SaveOptions& options) const {
  const auto lock = state_->share();
  engine::Image image = state_->instance->image();
  image.program = engine::encode(state_->instance->program());
  if (options.weights) engine::seal(image.weights, /*recheck=*/true);
  engine::write_image(path, image, options.weights, /*durable=*/true);
}

const std::string& Engine::name() const { return state_->options.name; }

DeviceId Engine::device() const { return state_->device_id; }

std::string Engine::target() const {
  const auto lock = state_->share();
  return state_->instance->image().target;
}

std::string Engine::precision() const { return state_->options.precision; }

Shapes Engine::tuned_shapes() const { return state_->options.shapes; }

bool Engine::cache_hit() const { return cache_miss_reason().empty(); }

std::string Engine::cache_miss_reason() const {
  const auto lock = state_->share();
  return state_->instance->miss_reason();
}

const std::vector<PortInfo>& Engine::inputs() const { return state_->inputs; }

const std::vector<PortInfo>& Engine::outputs() const { return state_->outputs; }

std::vector<WeightInfo> Engine::weights() const {
  const auto lock = state_->share();
  std::vector<WeightInfo> infos;
  for (const engine::Weight& weight : state_->instance->image().weights) {
    infos.push_back({weight.name, weight.dtype, weight.shape, weight.baked, weight.bytes.has_value()});
  }
  return infos;
}

std::vector<StepInfo> Engine::steps() const {
  static constexpr std::array kKinds{"launch",  "read", "assign",    "require", "allocate",
                                     "release", "copy", "host call", "if",      "while"};
  static_assert(kKinds.size() == std::variant_size_v<decltype(engine::Step::action)>);
  const auto lock = state_->share();
  std::vector<StepInfo> infos;
  engine::for_each_step(state_->instance->program().steps, [&](const engine::Step& step, int depth) {
    StepInfo& info = infos.emplace_back(StepInfo{.kind = kKinds[step.action.index()], .depth = depth});
    if (const auto* launch = std::get_if<engine::Launch>(&step.action)) {
      info.name = launch->name;
      info.sources = launch->sources;
    } else if (const auto* call = std::get_if<engine::HostCall>(&step.action)) {
      info.name = call->name;
    }
  });
  return infos;
}

bool Engine::rows_are_independent() const {
  const auto lock = state_->share();
  return state_->instance->program().independent_rows;
}

std::string Engine::row_obstacle() const {
  const auto lock = state_->share();
  return state_->instance->program().row_obstacle;
}

}  // namespace snugrt
