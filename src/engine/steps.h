#pragma once

#include <type_traits>
#include <vector>

#include "engine/program.h"

namespace snugrt::engine {

/// The lists of steps inside an If or a While. `AnyStep` is Step, const or not.
template <typename AnyStep>
auto nested_lists(AnyStep& step) {
  std::vector<decltype(&std::get_if<While>(&step.action)->steps)> lists;
  if (auto* branch = std::get_if<If>(&step.action)) lists = {&branch->then_steps, &branch->else_steps};
  if (auto* loop = std::get_if<While>(&step.action)) lists = {&loop->steps};
  return lists;
}

/// Visits steps in pre-order, the order that numbers them. A visitor with a second parameter also gets the number of
/// enclosing Ifs and Whiles.
template <typename Steps, typename Visitor>
void for_each_step(Steps&& steps, const Visitor& visit, int depth = 0) {
  for (auto& step : steps) {
    if constexpr (std::is_invocable_v<Visitor, decltype(step), int>) {
      visit(step, depth);
    } else {
      visit(step);
    }
    for (auto* list : nested_lists(step)) for_each_step(*list, visit, depth + 1);
  }
}

/// Visits the id of each buffer that the step itself names.
template <typename AnyStep, typename Visitor>
void for_each_buffer(AnyStep& step, const Visitor& visit) {
  if (auto* launch = std::get_if<Launch>(&step.action)) {
    for (auto& use : launch->buffers) visit(use.buffer);
  } else if (auto* call = std::get_if<HostCall>(&step.action)) {
    for (auto& port : call->inputs) visit(port.buffer);
    for (auto& port : call->outputs) visit(port.buffer);
  } else if (auto* copy = std::get_if<Copy>(&step.action)) {
    visit(copy->from);
    visit(copy->to);
  } else if (auto* read = std::get_if<Read>(&step.action)) {
    visit(read->buffer);
  } else if (auto* allocate = std::get_if<Allocate>(&step.action)) {
    visit(allocate->buffer);
  } else if (auto* release = std::get_if<Release>(&step.action)) {
    visit(release->buffer);
  }
}

}  // namespace snugrt::engine
