#include "engine/steps.h"

namespace snugrt::engine {

void for_each_step(std::span<const Step> steps, const std::function<void(const Step&, int)>& visit, int depth) {
  for (const Step& step : steps) {
    visit(step, depth);
    if (const auto* branch = std::get_if<If>(&step.action)) {
      for_each_step(branch->then_steps, visit, depth + 1);
      for_each_step(branch->else_steps, visit, depth + 1);
    } else if (const auto* loop = std::get_if<While>(&step.action)) {
      for_each_step(loop->steps, visit, depth + 1);
    }
  }
}

void for_each_buffer(const Step& step, const std::function<void(BufferId)>& visit) {
  if (const auto* launch = std::get_if<Launch>(&step.action)) {
    for (const BufferUse& use : launch->buffers) visit(use.buffer);
  } else if (const auto* read = std::get_if<Read>(&step.action)) {
    visit(read->buffer);
  } else if (const auto* copy = std::get_if<Copy>(&step.action)) {
    visit(copy->from);
    visit(copy->to);
  } else if (const auto* call = std::get_if<HostCall>(&step.action)) {
    for (const Port& port : call->inputs) visit(port.buffer);
    for (const Port& port : call->outputs) visit(port.buffer);
  }
}

}  // namespace snugrt::engine
