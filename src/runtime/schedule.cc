#include "runtime/schedule.h"

#include <algorithm>

#include "base/error.h"
#include "engine/steps.h"

namespace snugrt::runtime {
namespace {

using engine::Step;

bool only_launches(const Step& step) {
  bool answer = true;
  engine::for_each_step(std::span(&step, 1), [&](const Step& inner, int) {
    answer &= std::holds_alternative<engine::Launch>(inner.action) || std::holds_alternative<engine::If>(inner.action);
  });
  return answer;
}

void add_dependencies(const sym::Expr& e, std::vector<sym::Expr>& found) {
  for (const sym::Term& term : e.terms()) {
    for (const sym::AtomRef& atom : term.factors) {
      const bool is_parity = atom->kind == sym::AtomKind::Mod && atom->b == 2;
      if (!atom->is_leaf() && !is_parity) {
        add_dependencies(atom->a, found);
        add_dependencies(atom->b, found);
      } else if (const sym::Expr whole(atom); std::ranges::find(found, whole) == found.end()) {
        found.push_back(whole);
      }
    }
  }
}

std::vector<sym::Expr> dependencies_of(const engine::Program& program, std::span<const Step> steps) {
  std::vector<sym::Expr> found;
  const auto add = [&](const sym::Expr& e) { add_dependencies(e, found); };
  for (const engine::Port& input : program.inputs) {
    for (const sym::Expr& extent : input.shape) add(extent);
  }
  engine::for_each_step(steps, [&](const Step& step, int) {
    if (const auto* branch = std::get_if<engine::If>(&step.action)) return add(branch->condition);
    for (const sym::Expr& parameter : std::get<engine::Launch>(step.action).parameters) add(parameter);
  });
  return found;
}

std::vector<Task> arrange(const engine::Program& program, std::span<const Step> steps, bool batch,
                          std::vector<Segment>& segments) {
  std::vector<Task> tasks;
  while (!steps.empty()) {
    Task& task = tasks.emplace_back(Task{.step = steps.data()});
    std::size_t count = 1;
    if (only_launches(steps[0])) {
      while (batch && count < steps.size() && only_launches(steps[count])) ++count;
      task.segment = static_cast<int>(segments.size());
      segments.push_back({steps.first(count), dependencies_of(program, steps.first(count))});
    } else if (const auto* branch = std::get_if<engine::If>(&steps[0].action)) {
      task.body = arrange(program, branch->then_steps, batch, segments);
      task.otherwise = arrange(program, branch->else_steps, batch, segments);
    } else if (const auto* loop = std::get_if<engine::While>(&steps[0].action)) {
      task.body = arrange(program, loop->steps, batch, segments);
    } else if (const auto* call = std::get_if<engine::HostCall>(&steps[0].action)) {
      task.callee = find_callee(call->name);
    }
    steps = steps.subspan(count);
  }
  return tasks;
}

}  // namespace

Schedule::Schedule(const engine::Program& program, bool batch) : sized_by_data(program.buffers.size()) {
  tasks = arrange(program, program.steps, batch, segments);
  int number = 0;
  engine::for_each_step(program.steps, [&](const Step& step, int) {
    if (const auto* launch = std::get_if<engine::Launch>(&step.action)) {
      for (const auto [buffer, written] : launch->buffers) {
        // Constants are shared between engines, and may lie in a file.
        check(!written || program.buffers.at(buffer).kind != engine::BufferKind::Constant,
              "the program is malformed: '{}' writes to a constant", launch->name);
      }
      launch_positions[launch] = static_cast<int>(launches.size());
      launches.push_back(launch);
      launch_steps.push_back(number);
    } else if (const auto* allocate = std::get_if<engine::Allocate>(&step.action)) {
      sized_by_data[allocate->buffer] = true;
    }
    ++number;
  });
}

}  // namespace snugrt::runtime
