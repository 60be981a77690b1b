#include "compiler/plan/verifier.h"

#include <algorithm>
#include <list>

#include "base/error.h"
#include "engine/steps.h"

namespace snugrt::compiler {
namespace {

using engine::BufferId;

class PlanVerifier {
 public:
  explicit PlanVerifier(const engine::Program& program)
      : program_(program), place_(program.buffers.size(), recent_.end()), born_in_(program.buffers.size(), -1) {
    std::vector<bool> placed(program.buffers.size());
    for (const BufferId id : program.scratch_order) {
      below_.resize(program.buffers.size());
      below_[id] = program.buffers[id].below;
      std::sort(below_[id].begin(), below_[id].end());
      for (const BufferId lower : below_[id])
        check(placed[lower], "the memory plan places '{}' before what lies below it", name(id));
      placed[id] = true;
    }
    for (BufferId id = 0; id < std::ssize(placed); ++id)
      check(placed[id] == is_scratch(id), "the memory plan leaves out '{}'", name(id));
  }

  void play(const std::vector<engine::Step>& steps) {
    for (const engine::Step& step : steps) {
      std::vector<BufferId> touched;
      for_each_buffer(step, [&](BufferId id) {
        if (is_scratch(id)) touched.push_back(id);
      });
      // Twice, so that the step's buffers also meet each other.
      for (int round = 0; round < 2; ++round) {
        for (const BufferId id : touched) touch(id);
      }
      const auto* loop = std::get_if<engine::While>(&step.action);
      if (loop == nullptr) {
        for (const auto* list : nested_lists(step)) play(*list);
      } else {
        play_loop(loop->steps);
      }
    }
  }

 private:
  bool is_scratch(BufferId id) const { return program_.buffers[id].kind == engine::BufferKind::Scratch; }
  const std::string& name(BufferId id) const { return program_.buffers[id].name; }
  bool is_below(BufferId lower, BufferId upper) const {
    return std::binary_search(below_[upper].begin(), below_[upper].end(), lower);
  }

  // A run may lay the buffers out afresh from their lifetimes.
  bool live_together(BufferId a, BufferId b) const {
    const std::vector<engine::Buffer>& buffers = program_.buffers;
    return buffers[a].first_step <= buffers[b].last_step && buffers[b].first_step <= buffers[a].last_step;
  }

  // What an iteration makes is dead when it ends. Repeating the body's uses of older buffers stands for the next one.
  void play_loop(const std::vector<engine::Step>& steps) {
    const int start = clock_;
    play(steps);
    for_each_step(steps, [&](const engine::Step& step) {
      for_each_buffer(step, [&](BufferId id) {
        if (is_scratch(id) && born_in_[id] < start) touch(id);
      });
    });
  }

  // Everything touched since this buffer's last use must lie wholly above or below it.
  void touch(BufferId id) {
    if (born_in_[id] < 0) {
      born_in_[id] = clock_++;
    } else {
      for (auto other = std::next(place_[id]); other != recent_.end(); ++other) {
        check((is_below(id, *other) || is_below(*other, id)) && live_together(id, *other),
              "the memory plan lets '{}' overwrite '{}'", name(*other), name(id));
      }
      recent_.erase(place_[id]);
    }
    place_[id] = recent_.insert(recent_.end(), id);
  }

  const engine::Program& program_;
  std::vector<std::vector<BufferId>> below_;
  std::list<BufferId> recent_;  // Least recently touched first.
  std::vector<std::list<BufferId>::iterator> place_;
  std::vector<int> born_in_;
  int clock_ = 0;
};

}  // namespace

void verify_plan(const engine::Program& program) { PlanVerifier(program).play(program.steps); }

}  // namespace snugrt::compiler
