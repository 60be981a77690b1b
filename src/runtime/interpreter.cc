#include "runtime/interpreter.h"

#include <algorithm>

#include "base/error.h"
#include "base/overloaded.h"
#include "runtime/weight_streamer.h"
#include "snugrt/progress.h"
#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::runtime {

Interpreter::Interpreter(Executor& executor, Executor::Context& context, Stream stream, Stream result_stream,
                         std::vector<KernelTime>* profile)
    : executor_(executor),
      context_(context),
      device_(context.device),
      stream_(stream),
      result_stream_(result_stream),
      profile_(profile) {}

void Interpreter::run(WeightStreamer* streamer) {
  const std::vector<Task>& tasks = executor_.schedule_.tasks;
  for (Batches& batches : context_.batches) batches.start_run();
  if (streamer == nullptr) return run(tasks);
  streamer->run(stream_, static_cast<int>(tasks.size()), [&](int step) { run(tasks[step]); });
}

void Interpreter::wait() {
  device_.synchronize(stream_);
  executor_.check_fault(context_, "");
}

void Interpreter::run(std::span<const Task> tasks) {
  for (const Task& task : tasks) run(task);
}

void Interpreter::run(const Task& task) {
  if (task.segment >= 0) return launch(task.segment);
  std::visit(Overloaded{
                 [](const engine::Launch&) { invariant(false, "a launch outside a segment"); },
                 [&](const engine::Read& step) { read(step); },
                 [&](const engine::Assign& step) { assign(step); },
                 [&](const engine::Require& step) { check(value(step.condition) != 0, "{}", step.message); },
                 [&](const engine::Allocate& step) { allocate(step); },
                 [&](const engine::Release& step) { release(step.buffer); },
                 [&](const engine::Copy& step) {
                   if (const std::int64_t bytes = value(step.bytes); bytes > 0) {
                     device_.copy(context_.addresses[step.to] + value(step.to_offset), context_.addresses[step.from],
                                  bytes, stream_);
                   }
                 },
                 [&](const engine::HostCall& step) { call(step, task.callee); },
                 [&](const engine::If& step) { run(value(step.condition) != 0 ? task.body : task.otherwise); },
                 [&](const engine::While& step) {
                   for (; value(step.condition) != 0; ProgressScope::report_again()) run(task.body);
                 },
             },
             task.step->action);
}

void Interpreter::launch(int segment) {
  const Schedule& schedule = executor_.schedule_;
  Batch& batch = context_.batches[segment].at(schedule, schedule.segments[segment], context_.symbols);
  const std::span<const Call> calls = batch.bind(context_.addresses, context_.sizes);
  if (profile_ != nullptr) return time(calls);
  batch.submit(*executor_.code_, stream_, context_.fault, executor_.record_);
}

void Interpreter::time(std::span<const Call> calls) {
  std::vector<double> seconds = executor_.code_->time(calls, stream_, context_.fault);
  while (seconds.size() < calls.size()) {
    const std::unique_ptr<Event> start = device_.create_event(/*timed=*/true);
    const std::unique_ptr<Event> end = device_.create_event(/*timed=*/true);
    start->record(stream_);
    executor_.code_->run(calls.subspan(seconds.size(), 1), stream_, context_.fault);
    end->record(stream_);
    end->wait();
    seconds.push_back(end->seconds_since(*start));
  }
  for (std::size_t i = 0; i < calls.size(); ++i) {
    const engine::Launch& launch = *executor_.schedule_.launches[calls[i].launch];
    KernelTime& row = (*profile_)[calls[i].launch];
    ++row.calls;
    row.seconds += seconds[i];
    row.flops += value(launch.flops);
    row.bytes_moved += value(launch.bytes_moved);
  }
}

void Interpreter::read(const engine::Read& step) {
  values_.resize(step.symbols.size());
  const auto bytes = std::as_writable_bytes(std::span(values_));
  device_.copy(bytes.data(), context_.addresses[step.buffer], static_cast<std::int64_t>(bytes.size()), stream_);
  wait();
  bind(step.symbols);
}

void Interpreter::assign(const engine::Assign& step) {
  values_.clear();
  for (const sym::Expr& e : step.values) values_.push_back(value(e));
  bind(step.symbols);
}

void Interpreter::bind(std::span<const int> symbols) {
  for (std::size_t i = 0; i < values_.size(); ++i) context_.symbols[symbols[i]] = values_[i];
}

void Interpreter::allocate(const engine::Allocate& step) {
  const engine::Buffer& buffer = executor_.program_->buffers[step.buffer];
  const std::int64_t bytes = value(buffer.bytes);
  check(bytes >= 0, "the result of '{}' would have a negative size", buffer.name);
  memory::Block& block = blocks_[step.buffer];
  if (block.data() != nullptr && bytes <= block.bytes()) return;
  if (!step.keep_contents) release(step.buffer);

  const std::int64_t capacity = std::max(bytes, block.bytes() + block.bytes() / 2);
  ManagedDevice& managed = executor_.device_;
  memory::Block fresh = buffer.kind == engine::BufferKind::Output
                            ? managed.allocate_result(capacity, executor_.io_account_, result_stream_)
                            : managed.allocate_temporary(capacity, executor_.scratch_account_);
  if (block.bytes() > 0) {
    device_.copy(fresh.data(), block.data(), block.bytes(), stream_);
    release(step.buffer);
  }
  context_.addresses[step.buffer] = fresh.data();
  context_.sizes[step.buffer] = fresh.bytes();
  block = std::move(fresh);
}

void Interpreter::release(engine::BufferId buffer) {
  const auto found = blocks_.find(buffer);
  if (found == blocks_.end() || found->second.bytes() == 0) return;
  device_.synchronize(stream_);  // Another run may get the memory next.
  found->second = {};
  context_.sizes[buffer] = 0;
}

void Interpreter::call(const engine::HostCall& step, const Callee& callee) {
  const bool has_gpu_form = callee.for_gpu && !device_.is_host();
  const bool on_device = callee.on_device || has_gpu_form;
  std::vector<memory::Block> copies;
  const auto operands = [&](const std::vector<engine::Port>& ports) {
    std::vector<HostTensor> tensors;
    for (const engine::Port& port : ports) {
      HostTensor& tensor = tensors.emplace_back(
          HostTensor{port.dtype, sym::evaluate(port.shape, context_.symbols), context_.addresses[port.buffer]});
      if (device_.is_host() || on_device) continue;
      const std::int64_t bytes = tensor_bytes(tensor.dtype, tensor.shape);
      tensor.data = copies.emplace_back(executor_.host_.allocate_temporary(bytes, executor_.host_io_account_)).data();
    }
    return tensors;
  };
  const auto move = [&](std::byte* to, const std::byte* from, const HostTensor& tensor) {
    const std::int64_t bytes = tensor_bytes(tensor.dtype, tensor.shape);
    if (to != from && bytes > 0) device_.copy(to, from, bytes, stream_);
  };

  const std::vector<HostTensor> inputs = operands(step.inputs);
  const std::vector<HostTensor> outputs = operands(step.outputs);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    move(inputs[i].data, context_.addresses[step.inputs[i].buffer], inputs[i]);
  }
  if (!on_device) wait();
  (has_gpu_form ? callee.for_gpu : callee.function)(step.attributes, inputs, outputs, stream_);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    move(context_.addresses[step.outputs[i].buffer], outputs[i].data, outputs[i]);
  }
}

std::int64_t Interpreter::value(const sym::Expr& e) const { return sym::evaluate(e, context_.symbols); }

}  // namespace snugrt::runtime
