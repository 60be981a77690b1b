// The commands that only look: `check`, `inspect` and `cache`.

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "files.h"
#include "inputs.h"
#include "output.h"
#include "snugrt/snugrt.h"

namespace snugrt::cli {
namespace {

Json describe_ports(const std::vector<PortInfo>& ports, const std::string& role, Table& table) {
  Json described = Json::array();
  for (const PortInfo& port : ports) {
    const std::string dtype(name_of(port.dtype));
    described.push_back({{"name", port.name}, {"dtype", dtype}, {"shape", port.shape}, {"labels", port.labels}});
    table.add({role, port.name, dtype, fmt::format("[{}]", fmt::join(port.labels, ", "))});
  }
  return described;
}

Json describe_weights(const Engine& engine, Table& table) {
  Json described = Json::array();
  for (const WeightInfo& weight : engine.weights()) {
    const std::string dtype(name_of(weight.dtype));
    described.push_back({{"name", weight.name},
                         {"dtype", dtype},
                         {"shape", weight.shape},
                         {"baked", weight.baked},
                         {"present", weight.present}});
    table.add({weight.name, dtype, format_shape(weight.shape),
               weight.baked     ? "baked in"
               : weight.present ? ""
                                : "stripped"});
  }
  return described;
}

Json describe_steps(const Engine& engine, Table& table) {
  Json described = Json::array();
  for (const StepInfo& step : engine.steps()) {
    table.add({std::to_string(described.size()), std::string(2L * step.depth, ' ') + step.kind, step.name,
               fmt::format("{}", fmt::join(step.sources, " "))});
    described.push_back({{"kind", step.kind}, {"name", step.name}, {"sources", step.sources}, {"depth", step.depth}});
  }
  return described;
}

std::string format_age(double seconds) {
  if (seconds < 7200) return fmt::format("{:.0f} min ago", seconds / 60);
  if (seconds < 172800) return fmt::format("{:.0f} h ago", seconds / 3600);
  return fmt::format("{:.0f} days ago", seconds / 86400);
}

}  // namespace

ExitStatus check_command(const Arguments& arguments) {
  // An engine has nothing unsupported in it, but it may be damaged.
  const bool is_engine = arguments.model.ends_with(".snug");
  if (is_engine) open_model(arguments.model, without_allocating({}));
  const std::vector<Unsupported> problems = is_engine ? std::vector<Unsupported>() : check_model(arguments.model);
  Json listed = Json::array();
  Table table("lll");
  for (const Unsupported& problem : problems) {
    listed.push_back({{"node", problem.node}, {"op", problem.op}, {"reason", problem.reason}});
    table.add({problem.op, problem.node, problem.reason});
  }
  if (arguments.json) {
    print_json({{"supported", problems.empty()}, {"unsupported", listed}});
  } else if (problems.empty()) {
    fmt::print("SnugRT supports everything in {}\n", arguments.model);
  } else {
    fmt::print("Unsupported in {}:\n", arguments.model);
    table.print();
  }
  return problems.empty() ? kSuccess : kFailure;
}

ExitStatus inspect_command(const Arguments& arguments) {
  const Engine engine = open_model(arguments.model, without_allocating(compile_options(arguments)));
  Table ports("llll");
  Table weights("llll");
  Table steps("rlll");
  const Json report = {{"name", engine.name()},
                       {"target", engine.target()},
                       {"precision", engine.precision()},
                       {"inputs", describe_ports(engine.inputs(), "input", ports)},
                       {"outputs", describe_ports(engine.outputs(), "output", ports)},
                       {"rows_are_independent", engine.rows_are_independent()},
                       {"row_obstacle", engine.row_obstacle()},
                       {"weights", describe_weights(engine, weights)},
                       {"steps", describe_steps(engine, steps)}};
  if (arguments.json) {
    print_json(report);
    return kSuccess;
  }
  fmt::print("{}, for {}, in {}\n", engine.name(), engine.target(),
             engine.precision().empty() ? "the model's own types" : engine.precision());
  ports.print();
  if (engine.rows_are_independent()) {
    fmt::print("Rows are independent, so runs may be joined in batches\n");
  } else {
    fmt::print("Rows are not known to be independent: {}\n", engine.row_obstacle());
  }
  fmt::print("{} weights\n", report["weights"].size());
  if (arguments.list_weights) weights.print();
  fmt::print("{} steps\n", report["steps"].size());
  if (arguments.list_steps) steps.print();
  return kSuccess;
}

ExitStatus cache_list_command(const Arguments& arguments) {
  const std::string folder = cache_folder(arguments.options.cache_dir);
  Json entries = Json::array();
  Table table("llrr");
  std::int64_t total = 0;
  for (const CacheEntry& entry : list_cache(folder)) {
    total += entry.bytes;
    entries.push_back({{"path", entry.path},
                       {"model", entry.model},
                       {"target", entry.target},
                       {"bytes", entry.bytes},
                       {"idle_seconds", entry.idle_seconds}});
    table.add({entry.model.empty() ? entry.path : entry.model, entry.target, format_bytes(entry.bytes),
               format_age(entry.idle_seconds)});
  }
  if (arguments.json) {
    print_json({{"folder", folder}, {"bytes", total}, {"entries", entries}});
  } else {
    fmt::print("{} holds {}\n", folder, entries.empty() ? "nothing" : format_bytes(total));
    table.print();
  }
  return kSuccess;
}

ExitStatus cache_prune_command(const Arguments& arguments) {
  const std::int64_t freed = prune_cache(parse_bytes(arguments.keep), arguments.options.cache_dir);
  if (arguments.json) {
    print_json({{"freed_bytes", freed}});
  } else {
    fmt::print("Freed {}\n", format_bytes(freed));
  }
  return kSuccess;
}

}  // namespace snugrt::cli
