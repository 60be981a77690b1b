#include "compiler/plan/verifier.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "engine/steps.h"

namespace snugrt::compiler {
namespace {

using engine::Buffer;
using engine::BufferId;
using engine::Program;

bool is_scratch(const Buffer& buffer) { return buffer.kind == engine::BufferKind::Scratch; }

void verify_order(const Program& program) {
  std::vector<bool> placed(program.buffers.size());
  for (const BufferId id : program.scratch_order) {
    const Buffer& buffer = program.buffers[id];
    for (const BufferId lower : buffer.below)
      check(placed[lower], "the memory plan places '{}' before what lies below it", buffer.name);
    placed[id] = true;
  }
  for (BufferId id = 0; id < std::ssize(placed); ++id)
    check(placed[id] == is_scratch(program.buffers[id]), "the memory plan leaves out '{}'", program.buffers[id].name);
}

void verify_lifetimes(const Program& program, const std::vector<engine::Step>& steps, int& clock) {
  const auto require_alive = [&](BufferId id, int position) {
    const Buffer& buffer = program.buffers[id];
    check(!is_scratch(buffer) || (buffer.first_step <= position && position <= buffer.last_step),
          "the memory plan gives up '{}' while it is needed", buffer.name);
  };
  for (const engine::Step& step : steps) {
    const int position = clock++;
    for_each_buffer(step, [&](BufferId id) { require_alive(id, position); });
    for (const auto* list : nested_lists(step)) verify_lifetimes(program, *list, clock);
    const auto* loop = std::get_if<engine::While>(&step.action);
    if (loop == nullptr) continue;
    // What an iteration makes is dead when it ends. The next one needs the older buffers again.
    for_each_step(loop->steps, [&](const engine::Step& inner) {
      for_each_buffer(inner, [&](BufferId id) {
        if (program.buffers[id].first_step < position) require_alive(id, clock - 1);
      });
    });
  }
}

// The buffers alive at a step are all apart if each lies above the one before it in the order.
void verify_neighbours(const Program& program) {
  const std::vector<BufferId>& order = program.scratch_order;
  std::set<std::pair<BufferId, BufferId>> lies_below;
  std::map<int, std::vector<int>> changes;  // By step: the places in the order that come alive or die.
  for (int place = 0; place < std::ssize(order); ++place) {
    const Buffer& buffer = program.buffers[order[place]];
    for (const BufferId lower : buffer.below) lies_below.emplace(lower, order[place]);
    if (buffer.first_step > buffer.last_step) continue;
    changes[buffer.first_step].push_back(place);
    changes[buffer.last_step + 1].push_back(place);
  }
  std::set<int> alive;
  const auto verify_under = [&](std::set<int>::const_iterator above) {
    if (above == alive.begin() || above == alive.end()) return;
    const BufferId upper = order[*above];
    const BufferId lower = order[*std::prev(above)];
    check(lies_below.contains({lower, upper}), "the memory plan lets '{}' overwrite '{}'", program.buffers[upper].name,
          program.buffers[lower].name);
  };
  for (const auto& [step, places] : changes) {
    for (const int place : places) {
      if (alive.erase(place) == 0) alive.insert(place);
    }
    for (const int place : places) {
      verify_under(alive.lower_bound(place));
      verify_under(alive.upper_bound(place));
    }
  }
}

}  // namespace

void verify_plan(const Program& program) {
  verify_order(program);
  int clock = 0;
  verify_lifetimes(program, program.steps, clock);
  verify_neighbours(program);
}

}  // namespace snugrt::compiler
