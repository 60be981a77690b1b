// The command `plan`.

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "files.h"
#include "inputs.h"
#include "output.h"
#include "plan_page_generated.h"
#include "snugrt/memory.h"

namespace snugrt::cli {
namespace {

struct Model {
  Engine engine;
  Shapes shapes;
};

/// What models need when all are loaded and they run in turn.
struct Total {
  std::int64_t weights_bytes = 0;
  std::int64_t scratch_bytes = 0;
  std::int64_t io_bytes = 0;

  void add(const Plan& plan) {
    weights_bytes += plan.weights_bytes;
    scratch_bytes = std::max(scratch_bytes, plan.scratch_bytes);
    io_bytes = std::max(io_bytes, plan.input_bytes + plan.output_bytes);
  }
  std::int64_t peak_bytes() const { return weights_bytes + scratch_bytes + io_bytes; }
};

/// Among several models, a --shape goes to those that have an input of its name.
std::vector<Model> open_models(const Arguments& arguments) {
  const CompileOptions shared = without_allocating(compile_options(arguments));
  std::vector<Model> models;
  Shapes unused = shared.shapes;
  for (const std::string& path : arguments.models) {
    CompileOptions options = shared;
    if (arguments.models.size() > 1 && !shared.shapes.empty()) {
      options.shapes.clear();
      const Engine unhinted = open_model(path, options);
      for (const PortInfo& port : unhinted.inputs()) {
        if (shared.shapes.contains(port.name)) options.shapes[port.name] = shared.shapes.at(port.name);
      }
    }
    for (const auto& [name, shape] : options.shapes) unused.erase(name);
    const Engine engine = open_model(path, options);
    models.push_back({engine, complete_shapes(engine, options.shapes)});
  }
  if (!unused.empty()) throw Error(fmt::format("none of the models has an input '{}'", unused.begin()->first));
  return models;
}

/// The extent named by --vary, or else the first input's leading one. Empty if that is fixed.
std::string varying_label(const Engine& engine, const std::string& chosen) {
  for (const PortInfo& port : engine.inputs()) {
    for (std::size_t axis = 0; axis < port.shape.size(); ++axis) {
      if (port.shape[axis] < 0 && (chosen.empty() ? axis == 0 : port.labels[axis] == chosen)) return port.labels[axis];
    }
  }
  return "";
}

std::int64_t peak_at(const std::vector<Model>& models, const std::string& chosen, std::int64_t extent) {
  Total total;
  for (auto [engine, shapes] : models) {
    const std::string label = varying_label(engine, chosen);
    for (const PortInfo& port : engine.inputs()) {
      for (std::size_t axis = 0; axis < port.shape.size(); ++axis) {
        if (port.shape[axis] < 0 && port.labels[axis] == label) shapes[port.name][axis] = extent;
      }
    }
    total.add(engine.plan(shapes));
  }
  return total.peak_bytes();
}

/// Zero if not even one fits. An extent that the model refuses, such as a length past its positions, does not fit.
std::int64_t largest_extent(const std::vector<Model>& models, const std::string& chosen, std::int64_t budget) {
  const auto fits = [&](std::int64_t extent) {
    try {
      return peak_at(models, chosen, extent) <= budget;
    } catch (const Error&) {
      return false;
    }
  };
  std::int64_t step = 1;
  while (step < (std::int64_t{1} << 40) && fits(step)) step *= 2;
  std::int64_t largest = step / 2;
  for (step /= 4; step > 0; step /= 2) largest += fits(largest + step) ? step : 0;
  return largest;
}

Json describe(const Model& model, const Plan& plan) {
  Json steps = Json::array();
  for (const StepInfo& step : model.engine.steps()) steps.push_back(step.name.empty() ? step.kind : step.name);
  Json buffers = Json::array();
  for (const PlannedBuffer& buffer : plan.buffers) {
    buffers.push_back({{"name", buffer.name},
                       {"bytes", buffer.bytes},
                       {"offset", buffer.offset},
                       {"first_step", buffer.first_step},
                       {"last_step", buffer.last_step}});
  }
  return {{"model", model.engine.name()},
          {"target", model.engine.target()},
          {"shapes", model.shapes},
          {"weights_bytes", plan.weights_bytes},
          {"scratch_bytes", plan.scratch_bytes},
          {"lower_bound_bytes", plan.lower_bound_bytes},
          {"io_bytes", plan.input_bytes + plan.output_bytes},
          {"peak_bytes", plan.peak_bytes},
          {"streamed_bytes", plan.streamed_bytes},
          {"depends_on_data", plan.depends_on_data},
          {"peak_step", plan.peak_step},
          {"steps", steps},
          {"buffers", buffers}};
}

void print_parts(const Total& total, const std::string& scratch_note) {
  Table("lrl")
      .add({"Weights", format_bytes(total.weights_bytes)})
      .add({"Scratch", format_bytes(total.scratch_bytes), scratch_note})
      .add({"Inputs and outputs", format_bytes(total.io_bytes)})
      .add({"Peak", format_bytes(total.peak_bytes())})
      .print();
}

void print_plan(const Model& model, const Plan& plan) {
  fmt::print("{} on {}, with {}\n", model.engine.name(), model.engine.target(), format_shapes(model.shapes));
  Total alone;
  alone.add(plan);
  print_parts(alone, "lower bound " + format_bytes(plan.lower_bound_bytes));
  if (plan.streamed_bytes > 0)
    fmt::print("  Each run also streams {} of weights.\n", format_bytes(plan.streamed_bytes));
  if (plan.depends_on_data) fmt::print("  Some tensors' sizes depend on the data. They are not counted.\n");
}

void write_page(const std::string& path, const Json& plans) {
  // With every '<' escaped, no name can end the script element that holds the data.
  std::string data;
  for (const char character : to_text(plans)) data += character == '<' ? "\\u003c" : std::string(1, character);
  constexpr std::string_view kPage = kPlanPage;
  constexpr std::string_view kSlot = "/*PLANS*/";
  write_file(path, {kPage.substr(0, kPage.find(kSlot)), data, kPage.substr(kPage.find(kSlot) + kSlot.size())});
}

/// What to leave between a plan and a budget: weights, scratch, inputs and outputs each round up to whole pages.
std::int64_t rounding_bytes(const std::vector<Model>& models) {
  const auto& [engine, shapes] = models.front();
  return engine.plan(shapes).page_bytes * (std::ssize(models) + 3);
}

/// Adds to the report whether the plan fits --budget, and the largest extent that would.
bool weigh_budget(const Arguments& arguments, const std::vector<Model>& models, const Total& total, Json& report) {
  std::string label;
  for (const Model& model : models) label = label.empty() ? varying_label(model.engine, arguments.vary) : label;
  if (label.empty() && !arguments.vary.empty()) {
    throw Error(fmt::format("no input has an extent named '{}'; `snugrt inspect` lists them", arguments.vary));
  }
  const std::int64_t budget = parse_bytes(arguments.budget);
  const std::int64_t room = budget - rounding_bytes(models);
  const bool fits = total.peak_bytes() <= room;
  report["budget_bytes"] = budget;
  report["fits"] = fits;
  if (!arguments.json) fmt::print("This {} a budget of {}.\n", fits ? "fits" : "does not fit", format_bytes(budget));
  if (!arguments.json && !fits && total.scratch_bytes + total.io_bytes < room) {
    fmt::print("It may still run, more slowly, by streaming its weights; --resident-weights plans that.\n");
  }
  if (label.empty()) return fits;

  const std::int64_t largest = largest_extent(models, arguments.vary, room);
  report["largest"] = {{"label", label}, {"extent", largest}};
  if (!arguments.json && largest > 0) fmt::print("The largest '{}' that fits is {}.\n", label, largest);
  return fits;
}

}  // namespace

ExitStatus plan_command(const Arguments& arguments) {
  for (const std::string& model : arguments.models) check_output(model, arguments.html);
  Json report;
  if (arguments.options.target.empty()) {
    shrink_gpu_context(arguments.options.device);
    report["process_overhead_bytes"] = memory_report(arguments.options.device).process_bytes;
  }
  const std::vector<Model> models = open_models(arguments);
  Total total;
  Json plans = Json::array();
  for (const Model& model : models) {
    const Plan plan = model.engine.plan(model.shapes);
    total.add(plan);
    plans.push_back(describe(model, plan));
    if (!arguments.json) print_plan(model, plan);
  }
  if (!arguments.json && models.size() > 1) {
    fmt::print("All loaded, and run in turn\n");
    print_parts(total, "shared");
  }
  if (!arguments.json && report.contains("process_overhead_bytes")) {
    fmt::print("Beside that, an idle process takes {} on this device.\n",
               format_bytes(report["process_overhead_bytes"]));
  }
  report["weights_bytes"] = total.weights_bytes;
  report["scratch_bytes"] = total.scratch_bytes;
  report["io_bytes"] = total.io_bytes;
  report["peak_bytes"] = total.peak_bytes();
  const bool fits = arguments.budget.empty() || weigh_budget(arguments, models, total, report);

  if (!arguments.html.empty()) write_page(arguments.html, plans);
  report["models"] = std::move(plans);
  if (arguments.json) print_json(report);
  return fits ? kSuccess : kOutOfBudget;
}

}  // namespace snugrt::cli
