#include "compiler/compile.h"

#include <fmt/core.h>

#include "base/internal_error.h"
#include "base/process.h"
#include "compiler/emit.h"
#include "compiler/fusion/finish.h"
#include "compiler/fusion/lower.h"
#include "compiler/passes/passes.h"
#include "compiler/plan/planner.h"
#include "compiler/plan/verifier.h"
#include "compiler/row_independence.h"
#include "sym/transform.h"

namespace snugrt::compiler {
namespace {

std::string list_kernels(const Schedule& schedule) {
  std::string text;
  for (std::size_t at = 0; at < schedule.kernels.size(); ++at)
    text += fmt::format("kernel {}: {}\n", at, to_string(schedule.kernels[at]));
  return text;
}

std::string list_scratch(const engine::Program& program) {
  std::string text;
  for (const engine::BufferId id : program.scratch_order) {
    const engine::Buffer& buffer = program.buffers[id];
    text += fmt::format("buffer {} '{}': {} bytes, steps {} to {}, above", id, buffer.name,
                        sym::to_string(buffer.bytes, program.symbols), buffer.first_step, buffer.last_step);
    for (const engine::BufferId lower : buffer.below) text += fmt::format(" {}", lower);
    text += "\n";
  }
  return text;
}

// With no recipe target, this is a recipe: it folds nothing.
engine::Program generate(const ir::Graph& graph, Target& target, Target* recipe_target, const Options& options) {
  const GraphIndex index(graph);
  const Hints hints(graph, options.hints);
  Schedule schedule;
  Constants constants(index, schedule);
  lower(index, hints, {.fuse = options.fuse, .fold_constants = recipe_target != nullptr}, constants, schedule);
  finish_kernels(schedule, hints);
  dump(options, "kernels.txt", [&] { return list_kernels(schedule); });
  emit_steps(schedule, target, constants, hints, options);

  engine::Program& program = schedule.program;
  constants.write_recipes(used_buffers(program), [&](const ir::Graph& recipe) {
    Target& own_target = recipe_target != nullptr ? *recipe_target : target;
    return generate(legalize(recipe, own_target, Precision::Fp32), own_target, nullptr, {.precision = Precision::Fp32});
  });
  drop_unused_buffers(program);
  manage_dynamic_buffers(program, hints);
  plan_scratch(program, hints);
  verify_plan(program);
  dump(options, "plan.txt", [&] { return list_scratch(program); });
  return std::move(program);
}

engine::Program run_passes(const ir::Graph& graph, Target& target, Target& recipe_target, const Options& options) {
  ir::Graph current;
  int passes = 0;
  const auto after = [&](const char* pass, ir::Graph result) {
    current = std::move(result);
    dump(options, fmt::format("graph-{}-{}.txt", passes++, pass), [&] { return ir::to_string(current); });
    ir::verify(current);
  };
  after("import", graph);
  if (options.fuse) {
    after("attention", recognize_attention(current));
    after("masks", inline_masks(current));
    after("slices", join_slices(current));
    after("rows", drop_unread_rows(current));
    after("projections", join_projections(current, Hints(current, options.hints), options.max_joined_weight_bytes));
    after("concats", delay_concats(current));
  }
  after("precision", set_precision(current, options.precision));
  if (options.precision == Precision::Fp8) after("fp8", quantise_products(current));
  after("legalize", legalize(current, target, options.precision));
  engine::Program program = generate(current, target, &recipe_target, options);
  // The passes keep the model's meaning, and those that quantise give each row a scale of its own.
  const std::optional<std::string> obstacle = find_row_obstacle(graph);
  program.independent_rows = !obstacle;
  program.row_obstacle = obstacle.value_or("");
  return program;
}

}  // namespace

engine::Program compile(const ir::Graph& graph, Target& target, Target& recipe_target, const Options& options) {
  try {
    return run_passes(graph, target, recipe_target, options);
  } catch (const InternalError& error) {
    if (!options.fuse || environment_variable("SNUGRT_FALLBACK") == "0") throw;
    fmt::print(stderr, "snugrt: fusion failed, so this model will run unfused and slower. {}\n", error.what());
  }
  Options unfused = options;
  unfused.fuse = false;
  return run_passes(graph, target, recipe_target, unfused);
}

}  // namespace snugrt::compiler
