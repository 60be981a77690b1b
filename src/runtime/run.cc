#include "runtime/run.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/interpreter.h"
#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::runtime {
namespace {

using engine::BufferKind;

bool is_aligned(const void* address, std::uintptr_t alignment) {
  return reinterpret_cast<std::uintptr_t>(address) % alignment == 0;
}

bool overlap(const Tensor& a, const Tensor& b) {
  return a.bytes() > 0 && b.bytes() > 0 && a.device() == b.device() &&
         a.as<std::byte>() < b.as<std::byte>() + b.bytes() && b.as<std::byte>() < a.as<std::byte>() + a.bytes();
}

}  // namespace

Run::Run(Executor& executor, std::span<const Tensor> inputs, const RunOptions& options)
    : executor_(executor),
      program_(*executor.program_),
      managed_(executor.device_),
      device_(managed_.device()),
      inputs_(inputs),
      options_(options) {
  check_arguments();
  if (options.stream) device_.check_stream(*options.stream);
  geometry_ = executor.geometry_for(inputs);
  if (const Tensor& scratch = options.scratch; scratch) {
    check(scratch.device() == managed_.id() && is_aligned(scratch.data(), engine::kBufferAlignment),
          "the scratch must be on the engine's device and aligned to {} bytes", engine::kBufferAlignment);
    check(scratch.bytes() >= geometry_->scratch.bytes, "the scratch has {} bytes, but this run needs {}",
          scratch.bytes(), geometry_->scratch.bytes);
  }
  const bool from_host = std::all_of(inputs.begin(), inputs.end(), [](const Tensor& t) { return t.device().is_cpu(); });
  output_device_ = options.output_device.value_or(from_host ? DeviceId{} : managed_.id());
  if (!output_device_.is_cpu() && output_device_ != managed_.id()) {
    fail("an engine on {} cannot put its outputs on {}", managed_.id().name(), output_device_.name());
  }
  outputs_.resize(program_.outputs.size());
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    if (is_planned(i) && program_.outputs[i].padding_axes == 0)
      outputs_[i] = destination(i, geometry_->output_shapes[i]);
  }
}

void Run::check_arguments() const {
  check(inputs_.size() == program_.inputs.size(), "the model takes {} inputs, but got {}", program_.inputs.size(),
        inputs_.size());
  check(options_.outputs.empty() || options_.outputs.size() == program_.outputs.size(),
        "the model has {} outputs, but {} were supplied", program_.outputs.size(), options_.outputs.size());
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const engine::Port& port = program_.inputs[i];
    const Tensor& input = inputs_[i];
    check(static_cast<bool>(input), "input '{}' is missing", port.name);
    if (input.dtype() != port.dtype) {
      fail("input '{}' is {}, but the model takes {}", port.name, name_of(input.dtype()), name_of(port.dtype));
    }
    if (!input.device().is_cpu() && input.device() != managed_.id()) {
      fail("input '{}' is on {}, but the engine is on {}", port.name, input.device().name(), managed_.id().name());
    }
  }
  for (const engine::Port& port : program_.outputs) {
    const engine::Buffer& buffer = program_.buffers[port.buffer];
    for (std::size_t i = 0; buffer.kind == BufferKind::Input && i < inputs_.size(); ++i) {
      check(i == buffer.index || !overlap(inputs_[i], inputs_[buffer.index]),
            "input '{}' is updated in place, so it cannot share memory with input '{}'",
            program_.inputs[buffer.index].name, program_.inputs[i].name);
    }
  }
}

void Run::check_supplied(std::size_t output, const Tensor& tensor, const Extents& shape) const {
  const engine::Port& port = program_.outputs[output];
  if (!tensor || tensor.dtype() != port.dtype || tensor.shape() != shape) {
    fail("output '{}' is {} {}, but the tensor supplied for it is {} {}", port.name, name_of(port.dtype),
         to_string(shape), name_of(tensor.dtype()), to_string(tensor.shape()));
  }
  check(tensor.device().is_cpu() || tensor.device() == managed_.id(),
        "the tensor supplied for output '{}' is on another GPU than the engine", port.name);
  const auto overlaps = [&](const Tensor& other) { return overlap(tensor, other); };
  check(std::none_of(inputs_.begin(), inputs_.end(), overlaps) &&
            std::none_of(outputs_.begin(), outputs_.end(), overlaps) && !overlaps(options_.scratch),
        "the tensor supplied for output '{}' shares memory with another tensor of the run", port.name);
}

bool Run::usable_in_place(const Tensor& tensor) const {
  return tensor.device() == managed_.id() &&
         is_aligned(tensor.data(), device_.is_host() ? size_of(tensor.dtype()) : engine::kIoAlignment);
}

bool Run::is_planned(std::size_t output) const {
  const engine::BufferId id = program_.outputs[output].buffer;
  return program_.buffers[id].kind == BufferKind::Output && !executor_.schedule_.sized_by_data[id];
}

Tensor Run::destination(std::size_t output, const Extents& shape) const {
  const DType dtype = program_.outputs[output].dtype;
  const bool supplied = !options_.outputs.empty() && options_.outputs[output];
  if (supplied || options_.allocate_output) {
    Tensor tensor =
        supplied ? options_.outputs[output] : options_.allocate_output(output, dtype, shape, output_device_);
    check_supplied(output, tensor, shape);
    return tensor;
  }
  if (output_device_ == managed_.id()) return {};
  return tensor_on(executor_.host_.allocate_temporary(tensor_bytes(dtype, shape), executor_.host_io_account_), dtype,
                   shape, output_device_);
}

void Run::acquire(Lane& lane) {
  const auto input_bytes = [&](std::size_t i) { return usable_in_place(inputs_[i]) ? 0 : inputs_[i].bytes(); };
  const auto output_bytes = [&](std::size_t i) -> std::int64_t {
    if (!is_planned(i) || (outputs_[i] && usable_in_place(outputs_[i]))) return 0;
    return tensor_bytes(program_.outputs[i].dtype, geometry_->output_shapes[i]);
  };
  const std::int64_t scratch_bytes = options_.scratch ? 0 : geometry_->scratch.bytes;
  std::int64_t total = scratch_bytes;
  for (std::size_t i = 0; i < inputs_.size(); ++i) total += input_bytes(i);
  for (std::size_t i = 0; i < outputs_.size(); ++i) total += output_bytes(i);

  managed_.ledger().allocate_together(total, executor_.whole_run_, [&] {
    const memory::Account& account = executor_.io_account_;
    Memory memory{.scratch = lane.scratch.allocate(scratch_bytes, executor_.scratch_account_)};
    memory.inputs.reserve(inputs_.size());
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      memory.inputs.push_back(managed_.allocate_temporary(input_bytes(i), account));
    }
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      memory.outputs.push_back(
          outputs_[i] ? managed_.allocate_temporary(output_bytes(i), account)
                      : managed_.allocate_result(output_bytes(i), account, options_.stream.value_or(nullptr)));
    }
    memory_ = std::move(memory);
  });
}

Staging* Run::staging_for(const Tensor& tensor) {
  if (device_.is_host() || !tensor.device().is_cpu() || tensor.bytes() > Staging::kBytes) return nullptr;
  try {
    if (!lane_->staging) lane_->staging = std::make_unique<Staging>(device_, executor_.host_.ledger());
  } catch (const OutOfBudget&) {
    return nullptr;  // It only saves time.
  }
  return lane_->staging.get();
}

void Run::order_after_earlier_work() {
  if (device_.is_host()) return;
  Lane& lane = *lane_;
  if (lane.unfinished_on && *lane.unfinished_on != stream_) lane.event->hold(stream_);
  // A caller who names no stream most likely uses the default one, for inputs and for results that it has dropped.
  const auto on_gpu = [](const Tensor& tensor) { return !tensor || !tensor.device().is_cpu(); };
  if (!options_.stream &&
      (std::any_of(inputs_.begin(), inputs_.end(), on_gpu) || std::any_of(outputs_.begin(), outputs_.end(), on_gpu))) {
    lane.event->record(nullptr);
    lane.event->hold(stream_);
  }
}

void Run::bind_addresses(Executor::Context& context, ConstantAddresses constants) {
  std::vector<std::byte*>& addresses = context.addresses;
  context.sizes = geometry_->sizes;
  std::byte* const scratch = options_.scratch ? options_.scratch.as<std::byte>() : memory_.scratch.data();
  const std::vector<std::int64_t>& offsets = geometry_->scratch.offsets;
  for (std::size_t id = 0; id < addresses.size(); ++id) addresses[id] = scratch + offsets[id];
  for (const engine::BufferId id : executor_.constant_buffers_) {
    addresses[id] = constants.addresses[program_.buffers[id].index];
  }
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    std::byte*& address = addresses[program_.inputs[i].buffer];
    address = usable_in_place(inputs_[i]) ? inputs_[i].as<std::byte>() : memory_.inputs[i].data();
    context.sizes[program_.inputs[i].buffer] = inputs_[i].bytes();
    if (memory_.inputs[i].bytes() == 0) continue;
    Staging* const staging = staging_for(inputs_[i]);
    if (staging == nullptr || !staging->upload(memory_.inputs[i], inputs_[i].as<std::byte>(), inputs_[i].bytes())) {
      device_.copy(address, inputs_[i].as<std::byte>(), inputs_[i].bytes(), stream_);
    }
    must_finish_ = true;
  }
  if (lane_->staging) lane_->staging->queue(stream_);
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    if (!is_planned(i)) continue;
    const engine::BufferId id = program_.outputs[i].buffer;
    const bool in_place = outputs_[i] && usable_in_place(outputs_[i]);
    addresses[id] = in_place ? outputs_[i].as<std::byte>() : memory_.outputs[i].data();
    context.sizes[id] = in_place ? outputs_[i].bytes() : memory_.outputs[i].bytes();
  }
}

void Run::collect_outputs(Executor::Context& context, Interpreter& interpreter) {
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    const engine::Port& port = program_.outputs[i];
    const engine::Buffer& buffer = program_.buffers[port.buffer];
    std::byte* const address = context.addresses[port.buffer];
    Extents shape = is_planned(i) ? geometry_->output_shapes[i] : sym::evaluate(port.shape, context.symbols);
    if (port.padding_axes != 0) {
      const std::int64_t padding = sym::evaluate(port.padding_axes, context.symbols);
      shape.erase(shape.begin(), shape.begin() + std::clamp<std::int64_t>(padding, 0, std::ssize(shape)));
      if (is_planned(i)) outputs_[i] = destination(i, shape);
    }
    if (buffer.kind == BufferKind::Input) {
      outputs_[i] = inputs_[buffer.index];
    } else if (!is_planned(i)) {
      outputs_[i] = destination(i, shape);
      memory_.outputs[i] = interpreter.take(port.buffer);
    }
    if (!outputs_[i]) {
      outputs_[i] = tensor_on(std::move(memory_.outputs[i]), port.dtype, std::move(shape), managed_.id());
    } else if (outputs_[i].data() != address && outputs_[i].bytes() > 0) {
      const memory::Block& block = buffer.kind == BufferKind::Input ? memory_.inputs[buffer.index] : memory_.outputs[i];
      Staging* const staging = block.data() == address ? staging_for(outputs_[i]) : nullptr;
      if (staging == nullptr || !staging->download(outputs_[i].as<std::byte>(), block, outputs_[i].bytes())) {
        device_.copy(outputs_[i].as<std::byte>(), address, outputs_[i].bytes(), stream_);
      }
      must_finish_ = true;
    }
  }
  if (lane_->staging) lane_->staging->queue(stream_);
}

std::vector<Tensor> Run::execute(ConstantAddresses constants, std::vector<KernelTime>* profile) && {
  lane_ = managed_.admit([this](Lane& lane) { acquire(lane); });
  stream_ = options_.stream.value_or(lane_->stream);
  must_finish_ = !options_.stream || device_.is_host() || constants.streamer != nullptr;
  Executor::Context& context = executor_.context_for(*lane_);
  executor_.check_fault(context, "an earlier run on a caller's stream failed: ");
  context.symbols = geometry_->symbols;
  if (lane_->staging) lane_->staging->clear();

  Interpreter interpreter(executor_, context, stream_, options_.stream.value_or(nullptr), profile);
  try {
    order_after_earlier_work();
    bind_addresses(context, constants);
    interpreter.run(constants.streamer);
    collect_outputs(context, interpreter);
    if (must_finish_ || interpreter.allocated()) {
      interpreter.wait();
      if (lane_->staging) lane_->staging->deliver();
      lane_->unfinished_on.reset();
    } else {
      lane_->event->record(stream_);
      lane_->unfinished_on = stream_;
    }
  } catch (...) {
    device_.drain();  // Queued work uses the memory that is about to go.
    *context.fault = 0;
    throw;
  }
  return std::move(outputs_);
}

}  // namespace snugrt::runtime
