#include "api/instance.h"

#include <set>

#include "api/devices.h"
#include "api/ports.h"
#include "base/arithmetic.h"
#include "base/error.h"
#include "engine/program_codec.h"
#include "runtime/host_device.h"

namespace snugrt::api {
namespace {

/// Scratch, inputs and outputs at the shapes tuned for, if those are known.
std::optional<std::int64_t> bytes_of_a_run(const engine::Program& program, const Shapes& hints) {
  try {
    return plan_run(program, complete_shapes(program, {}, hints)).peak_bytes;
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// The same with every open extent at 1; zero if the model takes no such shapes.
std::int64_t bytes_of_the_smallest_run(const engine::Program& program) {
  Shapes shapes;
  for (const engine::Port& port : program.inputs) {
    Extents& shape = shapes[port.name];
    for (const sym::Expr& extent : port.shape) shape.push_back(extent.constant().value_or(1));
  }
  return bytes_of_a_run(program, shapes).value_or(0);
}

runtime::Device& cpu() { return managed_device({}).device(); }

}  // namespace

Instance::Instance(Built built, const LoadOptions& options, runtime::ManagedDevice* device)
    : image_(std::move(built.image)),
      name_(options.name),
      miss_reason_(std::move(built.miss_reason)),
      program_(std::make_shared<engine::Program>(
          engine::decode_program(std::exchange(image_.program, {}).span(), image_.weights.size()))),
      device_(device),
      streaming_(choose_streaming(options)),
      constants_(constants_for(image_.weights)) {
  if (device == nullptr) return;
  executor_ = std::make_unique<runtime::Executor>(
      program_, *device, managed_device({}),
      runtime::Executor::Options{name_, options.cuda_graphs, !streaming_.transfers.empty()});
}

std::int64_t Instance::all_constants_bytes() const {
  std::int64_t total = 0;
  for (const std::int64_t bytes : runtime::constant_sizes(*program_)) {
    total += round_up(bytes, engine::kBufferAlignment);
  }
  return total;
}

std::int64_t Instance::page_bytes() const {
  constexpr std::int64_t kUsualGpuPage = std::int64_t{2} << 20;
  if (device_ != nullptr) return device_->device().page_bytes();
  return image_.target == "cpu" ? runtime::HostDevice::kPageBytes : kUsualGpuPage;
}

runtime::StreamingPlan Instance::choose_streaming(const LoadOptions& options) const {
  if (const auto allowance = options.resident_weight_bytes) {
    check(*allowance >= 0, "the resident weights cannot be {} bytes", *allowance);
    std::optional<runtime::StreamingPlan> plan = runtime::plan_streaming(*program_, *allowance);
    if (!plan) {
      throw OutOfBudget(fmt::format("'{}' cannot stream its {} of weights through {}: some of its steps need more",
                                    name_, format_bytes(all_constants_bytes()), format_bytes(*allowance)));
    }
    return std::move(*plan);
  }
  if (device_ == nullptr) return {};
  const std::int64_t limit = device_->ledger().budget().value_or(device_->device().capacity().total_bytes);
  const std::int64_t hinted = bytes_of_a_run(*program_, image_.settings.shapes).value_or(limit);
  const std::int64_t smallest = hinted < limit ? hinted : bytes_of_the_smallest_run(*program_);
  // Without shapes that could fit, the room to leave for a run is a guess: a part of the limit.
  const auto for_a_run = [&](int parts) { return hinted < limit ? hinted : std::max(smallest, limit / parts); };
  // Weights, scratch, inputs and outputs each round up to whole pages.
  const std::int64_t rounding = 4 * page_bytes();
  if (all_constants_bytes() + for_a_run(16) + rounding <= limit) return {};
  const std::int64_t room = device_->ledger().room() - rounding;
  for (const int parts : {4, 16, 64}) {  // A guess gives way to a weight that needs the room.
    if (auto plan = runtime::plan_streaming(*program_, room - for_a_run(parts))) return std::move(*plan);
    if (hinted < limit) break;
  }
  return {};  // Waking says what is needed.
}

std::vector<std::string> Instance::missing_from(const std::vector<engine::Weight>& weights) const {
  std::set<std::string> names;
  for (const engine::Recipe& recipe : program_->constants) {
    for (const int weight : recipe.weights) {
      if (!weights[weight].bytes) names.insert(weights[weight].name);
    }
  }
  return {names.begin(), names.end()};
}

std::unique_ptr<runtime::Constants> Instance::constants_for(std::vector<engine::Weight>& weights) const {
  if (device_ == nullptr || !missing_from(weights).empty()) return nullptr;
  engine::seal(weights, /*recheck=*/false);
  return std::make_unique<runtime::Constants>(*program_, weights, streaming_, *device_,
                                              device_->ledger().open_account(name_, "weights"));
}

void Instance::wake(bool recheck) {
  if (!constants_ || constants_->awake()) return;
  engine::seal(image_.weights, recheck);
  constants_->wake(image_.weights, cpu());
  device_->device().trim();  // What it staged the upload in.
}

void Instance::sleep() {
  if (constants_) constants_->sleep();
}

void Instance::replace_weights(std::vector<engine::Weight> weights, bool awake) {
  std::unique_ptr<runtime::Constants> constants = constants_for(weights);
  if (constants && awake) make_way([&] { constants->wake(weights, cpu()); });
  constants_ = std::move(constants);
  image_.weights = std::move(weights);
}

void Instance::make_way(const std::function<void()>& wake_successor) {
  try {
    return wake_successor();
  } catch (const OutOfBudget&) {
    if (!awake()) throw;
  }
  engine::seal(image_.weights, /*recheck=*/true);  // The way back must be open before anything is given up.
  sleep();
  try {
    wake_successor();
  } catch (...) {
    wake(/*recheck=*/false);
    throw;
  }
}

std::vector<Tensor> Instance::run(std::span<const Tensor> inputs, const RunOptions& options,
                                  std::vector<KernelTime>* profile) const {
  if (awake()) return executor_->run(inputs, options, constants_->addresses(), profile);
  check(device_ != nullptr, "'{}' was compiled for the target {}, not for a device; save it and load it to run it",
        name_, image_.target);
  check(!constants_, "'{}' is asleep; wake it first", name_);
  const std::vector<std::string> missing = missing_from(image_.weights);
  fail("'{}' was saved without its weights, and still lacks {} of them, such as '{}'; refit it first", name_,
       missing.size(), missing.front());
}

void Instance::synchronize() const {
  if (executor_) executor_->synchronize();
}

Plan Instance::plan(const Shapes& shapes) const {
  Plan plan = plan_run(*program_, complete_shapes(*program_, shapes, image_.settings.shapes));
  plan.weights_bytes = all_constants_bytes() + streaming_.window_bytes;
  for (const runtime::Transfer& transfer : streaming_.transfers) {
    plan.weights_bytes -= round_up(transfer.bytes, engine::kBufferAlignment);
    plan.streamed_bytes += transfer.bytes;
  }
  if (constants_) plan.weights_bytes = constants_->bytes();
  if (awake() && plan.streamed_bytes > 0) plan.streaming_seconds = constants_->addresses().streamer->copy_seconds();
  plan.peak_bytes += plan.weights_bytes;
  plan.page_bytes = page_bytes();
  return plan;
}

}  // namespace snugrt::api
