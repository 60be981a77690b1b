#pragma once

#include <vector>

#include "engine/program.h"

namespace snugrt::compiler {

/// The lists of steps inside an If or a While. `Step` is engine::Step, const or not.
template <typename Step>
auto nested_lists(Step& step) {
  std::vector<decltype(&std::get_if<engine::While>(&step.action)->steps)> lists;
  if (auto* branch = std::get_if<engine::If>(&step.action)) lists = {&branch->then_steps, &branch->else_steps};
  if (auto* loop = std::get_if<engine::While>(&step.action)) lists = {&loop->steps};
  return lists;
}

/// Visits every step in pre-order.
template <typename Steps, typename Visitor>
void for_each_step(Steps& steps, const Visitor& visit) {
  for (auto& step : steps) {
    visit(step);
    for (auto* list : nested_lists(step)) for_each_step(*list, visit);
  }
}

/// Visits the id of each buffer that the step itself names.
template <typename Step, typename Visitor>
void for_each_buffer(Step& step, const Visitor& visit) {
  if (auto* launch = std::get_if<engine::Launch>(&step.action)) {
    for (auto& use : launch->buffers) visit(use.buffer);
  } else if (auto* call = std::get_if<engine::HostCall>(&step.action)) {
    for (auto& port : call->inputs) visit(port.buffer);
    for (auto& port : call->outputs) visit(port.buffer);
  } else if (auto* copy = std::get_if<engine::Copy>(&step.action)) {
    visit(copy->from);
    visit(copy->to);
  } else if (auto* read = std::get_if<engine::Read>(&step.action)) {
    visit(read->buffer);
  } else if (auto* allocate = std::get_if<engine::Allocate>(&step.action)) {
    visit(allocate->buffer);
  } else if (auto* release = std::get_if<engine::Release>(&step.action)) {
    visit(release->buffer);
  }
}

}  // namespace snugrt::compiler
