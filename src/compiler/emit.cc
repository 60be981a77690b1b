#include "compiler/emit.h"

#include "base/error.h"
#include "base/files.h"
#include "base/overloaded.h"
#include "engine/steps.h"
#include "sym/shape.h"

namespace snugrt::compiler {
namespace {

class ScheduleEmission : public Emission {
 public:
  ScheduleEmission(Schedule& schedule, Constants& constants, const Hints& hints, const Options& options)
      : schedule_(schedule), constants_(constants), hints_(hints), options_(options) {}

  Precision precision() const override { return options_.precision; }
  std::int64_t hinted(const Expr& e) const override { return hints_(e); }

  BufferId workspace(const Expr& bytes) override {
    const auto kind = hints_.follows_from_inputs(bytes) ? engine::BufferKind::Scratch : engine::BufferKind::Dynamic;
    return schedule_.add_buffer({.kind = kind, .bytes = bytes, .name = "workspace"}, DType::U8);
  }

  Argument derive_constant(const Kernel& kernel, const View& view,
                           const std::function<ir::Value(ir::Value)>& pack) override {
    const BufferId buffer = constants_.derive(kernel.arguments[view.argument].buffer, view, pack);
    const DType dtype = schedule_.buffer_types[buffer];
    return {.buffer = buffer,
            .dtype = dtype,
            .elements = schedule_.program.buffers[buffer].bytes / static_cast<std::int64_t>(size_of(dtype)),
            .read = true,
            .constant = true};
  }

  int add_module(Bytes code) override {
    schedule_.program.modules.push_back(std::move(code));
    return static_cast<int>(schedule_.program.modules.size()) - 1;
  }

  void dump(const std::string& file_name, const std::string& text) override {
    compiler::dump(options_, file_name, [&] { return text; });
  }

 private:
  Schedule& schedule_;
  Constants& constants_;
  const Hints& hints_;
  const Options& options_;
};

// What a profile says of a kernel.
void describe(engine::Launch& launch, const Kernel& kernel) {
  const Expr points = sym::product(iteration_space(kernel));
  using Work = std::pair<const char*, Expr>;
  const auto [name, flops] = std::visit(
      Overloaded{[&](const LoopKernel& loop) { return Work{loop.inner.empty() ? "map" : "reduce", points}; },
                 [&](const MatMulKernel& product) { return Work{"matmul", points * product.a.shape[2] * 2}; },
                 [&](const ConvKernel& conv) {
                   return Work{"conv", points * sym::product(std::span(conv.weight.shape).subspan(1)) * 2};
                 },
                 [&](const AttentionKernel& attention) {
                   return Work{"attention", (points + sym::product(attention.q.shape)) * attention.keys() * 2};
                 },
                 [&](const ScanKernel&) { return Work{"scan", points}; },
                 [&](const SortKernel&) { return Work{"sort", points}; }},
      kernel.work);
  if (launch.name.empty()) launch.name = name;
  launch.sources = kernel.sources;
  launch.flops = flops;
  const bool is_loop = std::holds_alternative<LoopKernel>(kernel.work);
  for (const Argument& argument : kernel.arguments) {
    // A loop reads no more of a table than it has points.
    const Expr elements = is_loop ? sym::min(argument.elements, points) : argument.elements;
    launch.bytes_moved +=
        elements * static_cast<std::int64_t>(size_of(argument.dtype)) * (argument.read && argument.written ? 2 : 1);
  }
}

std::vector<engine::Step> to_steps(std::vector<Task>& tasks, std::vector<std::vector<engine::Step>>& emitted) {
  std::vector<engine::Step> steps;
  for (Task& task : tasks) {
    if (task.kernel >= 0) {
      std::move(emitted[task.kernel].begin(), emitted[task.kernel].end(), std::back_inserter(steps));
      continue;
    }
    const auto lists = nested_lists(steps.emplace_back(std::move(task.step)));
    for (std::size_t at = 0; at < lists.size(); ++at) *lists[at] = to_steps(task.branches[at], emitted);
  }
  return steps;
}

}  // namespace

void dump(const Options& options, const std::string& file_name, const std::function<std::string()>& text) {
  if (options.dump_dir.empty()) return;
  const std::string contents = text();
  publish_file(options.dump_dir + "/" + file_name, std::as_bytes(std::span(contents)));
}

void emit_steps(Schedule& schedule, Target& target, Constants& constants, const Hints& hints, const Options& options) {
  ScheduleEmission emission(schedule, constants, hints, options);
  std::vector<std::vector<engine::Step>> emitted = target.emit(schedule.kernels, emission);
  invariant(emitted.size() == schedule.kernels.size(), "a target skipped a kernel");
  for (std::size_t at = 0; at < emitted.size(); ++at) {
    for_each_step(emitted[at], [&](engine::Step& step) {
      if (auto* launch = std::get_if<engine::Launch>(&step.action)) describe(*launch, schedule.kernels[at]);
    });
  }
  schedule.program.target = target.name();
  schedule.program.steps = to_steps(schedule.tasks, emitted);
}

}  // namespace snugrt::compiler
