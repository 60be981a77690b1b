#include <algorithm>
#include <map>

#include "compiler/plan/planner.h"
#include "engine/steps.h"

namespace snugrt::compiler {
namespace {

using engine::BufferId;
using engine::BufferKind;
using engine::Step;

class DynamicBuffers {
 public:
  DynamicBuffers(engine::Program& program, const Hints& hints)
      : program_(program), touches_(program.buffers.size()), allocated_(program.buffers.size()) {
    for (const engine::Buffer& buffer : program.buffers) managed_.push_back(buffer.kind == BufferKind::Dynamic);
    const auto is_foreseen = [&](const sym::Expr& e) { return hints.follows_from_inputs(e); };
    for (const engine::Port& port : program.outputs) {
      const engine::Buffer& buffer = program.buffers[port.buffer];
      if (buffer.kind != BufferKind::Output) continue;
      // An output that is always empty has a known size, yet its other extents may depend on data.
      managed_[port.buffer] = !is_foreseen(buffer.bytes) || !std::ranges::all_of(port.shape, is_foreseen);
    }
    for_each_step(program.steps, [&](const Step& step) {
      for_each_buffer(step, [&](BufferId buffer) { ++touches_[buffer]; });
      if (const auto* allocate = std::get_if<engine::Allocate>(&step.action)) allocated_[allocate->buffer] = true;
    });
  }

  void manage() {
    bracket(program_.steps);
    for (const engine::Port& port : program_.outputs) {
      if (managed_[port.buffer] && touches_[port.buffer] == 0)
        program_.steps.push_back({engine::Allocate{port.buffer}});
    }
  }

 private:
  // Brackets the buffers whose every use is in `steps`, and returns how often it uses the others.
  std::map<BufferId, int> bracket(std::vector<Step>& steps) {
    struct Use {
      std::size_t first;
      std::size_t last = 0;
      int count = 0;
    };
    std::map<BufferId, Use> uses;
    for (std::size_t at = 0; at < steps.size(); ++at) {
      const auto note = [&](BufferId buffer, int count) {
        if (!managed_[buffer]) return;
        Use& use = uses.emplace(buffer, Use{at}).first->second;
        use = {use.first, at, use.count + count};
      };
      for_each_buffer(steps[at], [&](BufferId buffer) { note(buffer, 1); });
      for (std::vector<Step>* list : nested_lists(steps[at])) {
        for (const auto& [buffer, count] : bracket(*list)) note(buffer, count);
      }
    }
    std::vector<std::vector<Step>> before(steps.size() + 1);
    std::map<BufferId, int> outlasting;
    for (const auto& [buffer, use] : uses) {
      const bool is_output = program_.buffers[buffer].kind == BufferKind::Output;
      if (use.count < touches_[buffer] || (is_output && &steps != &program_.steps)) {
        outlasting[buffer] = use.count;
        continue;
      }
      if (!allocated_[buffer]) before[use.first].push_back({engine::Allocate{buffer}});
      if (!is_output) before[use.last + 1].insert(before[use.last + 1].begin(), {engine::Release{buffer}});
    }
    std::vector<Step> result;
    for (std::size_t at = 0; at < before.size(); ++at) {
      result.insert(result.end(), before[at].begin(), before[at].end());
      if (at < steps.size()) result.push_back(std::move(steps[at]));
    }
    steps = std::move(result);
    return outlasting;
  }

  engine::Program& program_;
  std::vector<bool> managed_;
  std::vector<int> touches_;
  std::vector<bool> allocated_;
};

template <typename Program, typename Visitor>
void for_each_reference(Program& program, const Visitor& visit) {
  for (auto& port : program.inputs) visit(port.buffer);
  for (auto& port : program.outputs) visit(port.buffer);
  for_each_step(program.steps, [&](auto& step) { for_each_buffer(step, visit); });
}

}  // namespace

std::vector<bool> used_buffers(const engine::Program& program) {
  std::vector<bool> used(program.buffers.size());
  for_each_reference(program, [&](BufferId buffer) { used[buffer] = true; });
  return used;
}

void drop_unused_buffers(engine::Program& program) {
  const std::vector<bool> used = used_buffers(program);
  std::vector<BufferId> new_id(used.size());
  std::vector<engine::Buffer> kept;
  for (std::size_t id = 0; id < used.size(); ++id) {
    new_id[id] = static_cast<BufferId>(kept.size());
    if (used[id]) kept.push_back(std::move(program.buffers[id]));
  }
  program.buffers = std::move(kept);
  for_each_reference(program, [&](BufferId& buffer) { buffer = new_id[buffer]; });
}

void manage_dynamic_buffers(engine::Program& program, const Hints& hints) { DynamicBuffers(program, hints).manage(); }

}  // namespace snugrt::compiler
