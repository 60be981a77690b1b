// The commands `run` and `build`.

#include <fmt/core.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "../common/shown_progress.h"
#include "files.h"
#include "inputs.h"
#include "npy.h"
#include "output.h"
#include "snugrt/memory.h"

namespace snugrt::cli {
namespace {

/// Output names come from the model: one may hold a slash, be too long for a file, or match another once mended.
std::string file_name(std::string name, std::set<std::string>& taken) {
  constexpr std::size_t kLongest = 200;
  name.resize(std::min(name.size(), kLongest));
  std::replace_if(name.begin(), name.end(), [](unsigned char c) { return c == '/' || c < ' '; }, '_');
  std::string unique = name;
  for (int copy = 2; !taken.insert(unique).second; ++copy) unique = fmt::format("{}_{}", name, copy);
  return unique + ".npy";
}

/// Before the work, which may be long.
void check_output_folder(const std::filesystem::path& folder) {
  std::error_code missing;
  if (folder.empty() || (!std::filesystem::is_directory(folder, missing) &&
                         (folder.extension() == ".npy" || std::filesystem::exists(folder, missing)))) {
    throw UsageError(
        fmt::format("--output takes a folder, which gets a file for each output, not '{}'", folder.string()));
  }
}

void make_folder(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) throw Error(fmt::format("cannot make the folder '{}': {}", path, error.message()));
}

NamedTensors run_to_host(const Engine& engine, const NamedTensors& inputs) {
  const apps::ShownProgress progress;
  return engine.run(inputs, {.output_device = DeviceId{}});
}

}  // namespace

ExitStatus run_command(const Arguments& arguments) {
  check_output_folder(arguments.output);
  prepare_device(arguments);
  const Stopwatch opening;
  const Engine engine = open_model(arguments.model, compile_options(arguments));
  const double open_seconds = opening.seconds();
  const NamedTensors inputs = read_inputs(engine, arguments.inputs);
  const Stopwatch running;
  const NamedTensors outputs = run_to_host(engine, inputs);
  const double run_seconds = running.seconds();

  make_folder(arguments.output);
  Json written = Json::array();
  Table table("llll");
  std::set<std::string> taken;
  for (const auto& [name, tensor] : outputs) {
    const std::string path = std::filesystem::path(arguments.output) / file_name(name, taken);
    const std::string dtype(name_of(tensor.dtype()));
    write_npy(path, tensor);
    written.push_back({{"name", name}, {"dtype", dtype}, {"shape", tensor.shape()}, {"file", path}});
    table.add({name, dtype, format_shape(tensor.shape()), path});
  }

  if (arguments.json) {
    print_json({{"device", engine.device().name()},
                {"cache_hit", engine.cache_hit()},
                {"open_seconds", open_seconds},
                {"run_seconds", run_seconds},
                {"outputs", written}});
  } else {
    fmt::print("{}\nRan on {} in {:.2f} ms\n", describe_opening(engine, open_seconds), engine.device().name(),
               run_seconds * 1e3);
    table.print();
  }
  return kSuccess;
}

ExitStatus build_command(const Arguments& arguments) {
  const std::string path =
      arguments.output.empty() ? std::filesystem::path(arguments.model).stem().string() + ".snug" : arguments.output;
  check_output(arguments.model, path);
  if (arguments.options.target.empty()) prepare_device(arguments);
  const Stopwatch watch;
  const CompileOptions options = compile_options(arguments);
  const Engine engine = open_model(arguments.model, options);
  const double seconds = watch.seconds();
  if (!options.shapes.empty() && options.shapes != engine.tuned_shapes()) {
    throw Error(fmt::format("'{}' was built for other shapes; build it again from its model", arguments.model));
  }
  save_engine(engine, path, {.weights = !arguments.strip_weights});
  const auto bytes = static_cast<std::int64_t>(std::filesystem::file_size(path));

  if (arguments.json) {
    print_json({{"target", engine.target()},
                {"cache_hit", engine.cache_hit()},
                {"cache_miss_reason", engine.cache_miss_reason()},
                {"seconds", seconds},
                {"file", path},
                {"bytes", bytes}});
  } else {
    fmt::print("{}\nWrote {} ({})\n", describe_opening(engine, seconds), path, format_bytes(bytes));
  }
  return kSuccess;
}

}  // namespace snugrt::cli
