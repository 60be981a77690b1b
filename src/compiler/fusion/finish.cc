#include "compiler/fusion/finish.h"

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "compiler/fusion/loops.h"
#include "compiler/plan/order.h"
#include "engine/steps.h"

namespace snugrt::compiler {
namespace {

using engine::BufferKind;
using ir::Code;

void for_each_list(std::vector<Task>& tasks, const std::function<void(std::vector<Task>&)>& visit) {
  for (Task& task : tasks) {
    for (std::vector<Task>& branch : task.branches) for_each_list(branch, visit);
  }
  visit(tasks);
}

// The buffers that a step or the caller touches. Their contents may matter in ways that kernels do not show.
std::vector<bool> pinned_buffers(Schedule& schedule) {
  std::vector<bool> pinned;
  for (const engine::Buffer& buffer : schedule.program.buffers) {
    pinned.push_back(buffer.kind != BufferKind::Scratch && buffer.kind != BufferKind::Dynamic);
  }
  for_each_list(schedule.tasks, [&](std::vector<Task>& tasks) {
    for (const Task& task : tasks) for_each_buffer(task.step, [&](BufferId buffer) { pinned[buffer] = true; });
  });
  return pinned;
}

void drop_unread_stores(Schedule& schedule, std::vector<bool> needed) {
  std::vector<bool> kept(schedule.kernels.size());
  for (std::size_t position = kept.size(); position-- > 0;) {
    Kernel& kernel = schedule.kernels[position];
    if (ir::Body* body = storing_body(kernel)) {
      for (ir::Instruction& step : body->instructions) {
        if (step.code == Code::Store && !needed[step.slot]) step = {};
        if (step.code != Code::Store || step.combines) continue;
        // A store rounds by itself.
        const ir::Instruction& value = (*body)[step.args[0]];
        if (value.code == Code::Narrow && value.stored == step.stored && is_half(step.stored))
          step.args[0] = value.args[0];
      }
      *body = ir::without_dead_code(*body);
    }
    for_each_slot(kernel,
                  [&](int& buffer, bool written) { kept[position] = kept[position] || (written && needed[buffer]); });
    if (kept[position]) for_each_slot(kernel, [&](int& buffer, bool) { needed[buffer] = true; });
  }
  std::vector<int> new_position(kept.size(), -1);
  std::vector<Kernel> kernels;
  for (std::size_t position = 0; position < kept.size(); ++position) {
    if (!kept[position]) continue;
    new_position[position] = static_cast<int>(kernels.size());
    kernels.push_back(std::move(schedule.kernels[position]));
  }
  schedule.kernels = std::move(kernels);
  for_each_list(schedule.tasks, [&](std::vector<Task>& tasks) {
    std::erase_if(tasks, [&](const Task& task) { return task.kernel >= 0 && !kept[task.kernel]; });
    for (Task& task : tasks) task.kernel = task.kernel < 0 ? -1 : new_position[task.kernel];
  });
}

// The kernels that touch a buffer.
struct Span {
  int first = -1;
  int last = -1;
  int writes = 0;
};

std::vector<Span> find_spans(Schedule& schedule) {
  std::vector<Span> spans(schedule.program.buffers.size());
  for (int position = 0; position < std::ssize(schedule.kernels); ++position) {
    for_each_slot(schedule.kernels[position], [&](int& buffer, bool written) {
      Span& span = spans[buffer];
      span = {span.first < 0 ? position : span.first, position, span.writes + (written ? 1 : 0)};
    });
  }
  return spans;
}

void reorder(Schedule& schedule, const std::vector<bool>& pinned, const Hints& hints) {
  const std::vector<Span> spans = find_spans(schedule);
  const auto is_kernel = [](const Task& task) { return task.kernel >= 0; };
  for_each_list(schedule.tasks, [&](std::vector<Task>& tasks) {
    for (auto run = std::ranges::find_if(tasks, is_kernel); run != tasks.end();) {
      const auto end = std::find_if_not(run, tasks.end(), is_kernel);
      const int first = run->kernel;
      const int last = std::prev(end)->kernel;
      order_for_low_peak(std::span(schedule.kernels).subspan(first, end - run), [&](BufferId buffer) {
        const bool local = !pinned[buffer] && spans[buffer].first >= first && spans[buffer].last <= last;
        return local ? hints(schedule.program.buffers[buffer].bytes) : 0;
      });
      run = std::find_if(end, tasks.end(), is_kernel);
    }
  });
}

// The load, if any, whose buffer the store at `reg` can overwrite.
const ir::Instruction* overwritable_load(Kernel& kernel, ir::Reg reg, const std::function<bool(BufferId)>& dies_here) {
  const ir::Body& body = *storing_body(kernel);
  const ir::Instruction& store = body[reg];
  if (const auto* loop = std::get_if<LoopKernel>(&kernel.work); loop != nullptr && !loop->inner.empty()) {
    // A later pass over the row may load the operand again.
    const std::vector<ir::Placement> places = ir::place(body, static_cast<int>(loop->outer.size()));
    const auto later = [&](const ir::Placement& other) { return other.stage > places[reg].stage; };
    if (!places[reg].varying || std::any_of(places.begin(), places.end(), later)) return nullptr;
  }
  for (ir::Reg earlier = 0; earlier < reg; ++earlier) {
    const ir::Instruction& load = body[earlier];
    if (load.code != Code::Load || load.stored != store.stored || load.index != store.index || !dies_here(load.slot))
      continue;
    int accesses = 0;
    for_each_slot(kernel, [&](int& buffer, bool) { accesses += buffer == load.slot ? 1 : 0; });
    if (accesses == 1) return &load;
  }
  return nullptr;
}

void work_in_place(Schedule& schedule, const std::vector<bool>& pinned) {
  const std::vector<engine::Buffer>& buffers = schedule.program.buffers;
  std::vector<const void*> list_of(schedule.kernels.size());
  for_each_list(schedule.tasks, [&](std::vector<Task>& tasks) {
    for (const Task& task : tasks) {
      if (task.kernel >= 0) list_of[task.kernel] = &tasks;
    }
  });
  std::vector<Span> spans = find_spans(schedule);
  std::vector<BufferId> renamed(buffers.size());
  std::iota(renamed.begin(), renamed.end(), 0);
  for (int position = 0; position < std::ssize(schedule.kernels); ++position) {
    Kernel& kernel = schedule.kernels[position];
    for_each_slot(kernel, [&](int& buffer, bool) { buffer = renamed[buffer]; });
    ir::Body* body = storing_body(kernel);
    for (ir::Reg reg = 0; body != nullptr && reg < body->size(); ++reg) {
      ir::Instruction& store = body->instructions[reg];
      if (store.code != Code::Store || !store.guards.empty() || pinned[store.slot] || spans[store.slot].writes != 1)
        continue;
      const ir::Instruction* load = overwritable_load(kernel, reg, [&](BufferId buffer) {
        return !pinned[buffer] && spans[buffer].last == position && list_of[spans[buffer].first] == list_of[position] &&
               buffers[buffer].bytes == buffers[store.slot].bytes;
      });
      if (load == nullptr) continue;
      spans[load->slot].last = spans[store.slot].last;
      store.slot = renamed[store.slot] = load->slot;
    }
  }
}

void bind_arguments(Kernel& kernel, const Schedule& schedule, const std::vector<bool>& pinned) {
  std::vector<Argument> arguments;
  for_each_slot(kernel, [&](int& slot, bool written) {
    auto argument =
        std::find_if(arguments.begin(), arguments.end(), [&](const Argument& known) { return known.buffer == slot; });
    if (argument == arguments.end()) {
      const engine::Buffer& buffer = schedule.program.buffers[slot];
      const DType dtype = schedule.buffer_types[slot];
      arguments.push_back({.buffer = slot,
                           .dtype = dtype,
                           .elements = buffer.bytes / static_cast<std::int64_t>(size_of(dtype)),
                           .constant = buffer.kind == BufferKind::Constant,
                           .internal = !pinned[slot]});
      argument = arguments.end() - 1;
    }
    (written ? argument->written : argument->read) = true;
    slot = static_cast<int>(argument - arguments.begin());
  });
  kernel.arguments = std::move(arguments);
  std::unordered_set<std::string> seen{""};
  std::erase_if(kernel.sources, [&](const std::string& source) { return !seen.insert(source).second; });
}

}  // namespace

void finish_kernels(Schedule& schedule, const Hints& hints) {
  const std::vector<bool> pinned = pinned_buffers(schedule);
  drop_unread_stores(schedule, pinned);
  for (Kernel& kernel : schedule.kernels) {
    if (auto* loop = std::get_if<LoopKernel>(&kernel.work)) simplify_axes(*loop, hints);
  }
  reorder(schedule, pinned, hints);
  work_in_place(schedule, pinned);
  for (Kernel& kernel : schedule.kernels) bind_arguments(kernel, schedule, pinned);
  for_each_list(schedule.tasks, [&](std::vector<Task>& tasks) {
    for (std::size_t at = 1; at < tasks.size(); ++at) {
      if (tasks[at].kernel > 0)
        schedule.kernels[tasks[at].kernel].follows_previous = tasks[at - 1].kernel == tasks[at].kernel - 1;
    }
  });
}

}  // namespace snugrt::compiler
