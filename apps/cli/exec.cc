// The command `exec`, which stands in for trtexec.

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "../common/elements.h"
#include "../common/shown_progress.h"
#include "exec_options.h"
#include "files.h"
#include "inputs.h"
#include "profile.h"
#include "snugrt/files.h"
#include "snugrt/memory.h"

namespace snugrt::cli {
namespace {

/// Whatever --loadEngine names must be an engine of ours; most likely it is TensorRT's.
Engine load_engine(const Arguments& arguments) {
  try {
    const apps::ShownProgress progress;
    return load(arguments.model, arguments.options);
  } catch (const OutOfBudget&) {
    throw;
  } catch (const Error& error) {
    if (std::error_code missing; !std::filesystem::exists(arguments.model, missing)) throw;
    throw Error(fmt::format("{}\nA TensorRT plan cannot be loaded: rebuild it with --onnx=MODEL --saveEngine=FILE",
                            error.what()));
  }
}

NamedTensors read_raw_inputs(const Engine& engine, const ExecOptions& options, const Shapes& shapes) {
  NamedTensors inputs;
  for (const auto& [name, path] : options.pairs("loadInputs")) {
    const DType dtype = find_input(engine, name).dtype;
    const Tensor file = read_file(path);
    const Tensor input(file.data(), dtype, shapes.at(name), {}, file.owner());
    if (input.bytes() != file.bytes()) {
      throw Error(fmt::format("{} has {} bytes, but '{}' as {} {} has {}", path, file.bytes(), name, name_of(dtype),
                              format_shape(input.shape()), input.bytes()));
    }
    inputs.emplace_back(name, input);
  }
  return inputs;
}

void report_outputs(const Engine& engine, std::span<const Tensor> inputs, const ExecOptions& options) {
  const std::vector<Tensor> outputs = engine.run(inputs, {.output_device = DeviceId{}});
  Json exported = Json::array();
  for (const Tensor& output : outputs) {
    const std::string& name = engine.outputs()[exported.size()].name;
    Json values = Json::array();
    apps::with_elements(output, [&](auto elements) {
      for (const auto element : elements) values.push_back(+apps::widen(element));  // Booleans are 0 and 1.
    });
    if (options.has("dumpOutput"))
      fmt::print("[I] {}: ({})\n[I] {}\n", name, format_shape(output.shape()), to_text(values));
    exported.push_back({{"name", name}, {"dimensions", format_shape(output.shape())}, {"values", std::move(values)}});
  }
  if (options.has("exportOutput")) write_file(options.text("exportOutput"), {to_text(exported)});
}

void report_layers(const Engine& engine, const ExecOptions& options) {
  Json layers = Json::array();
  for (const StepInfo& step : engine.steps()) {
    layers.push_back({{"Name", step.name}, {"LayerType", step.kind}, {"Metadata", step.sources}});
    if (options.has("dumpLayerInfo") || options.has("verbose")) {
      fmt::print("[I] Layer {} {}: {}\n", step.kind, step.name, fmt::join(step.sources, " + "));
    }
  }
  if (options.has("exportLayerInfo")) write_file(options.text("exportLayerInfo"), {to_text({{"Layers", layers}}, 1)});
}

std::string summarise(const Timing& timing, const ExecOptions& options) {
  std::string text = fmt::format("min = {:g} ms, max = {:g} ms, mean = {:g} ms, median = {:g} ms", timing.percentile(0),
                                 timing.percentile(100), timing.mean(), timing.percentile(50));
  for (const double percent : options.percentiles()) {
    text += fmt::format(", percentile({:g}%) = {:g} ms", percent, timing.percentile(percent));
  }
  return text;
}

/// `compute` is of runs whose inputs and outputs stay on the device.
void report_timing(const Timing& timing, const Timing& compute, const ExecOptions& options) {
  fmt::print("[I] Timing trace has {} queries over {:g} s\n", timing.latencies.size(), timing.seconds);
  fmt::print("[I] === Performance summary ===\n[I] Throughput: {:g} qps\n", timing.runs_per_second());
  fmt::print("[I] Latency: {}\n[I] GPU Compute Time: {}\n", summarise(timing, options), summarise(compute, options));
  fmt::print("[I] Total Host Walltime: {:g} s\n", timing.seconds);
  if (!options.has("exportTimes")) return;
  Json times = Json::array();
  for (const auto& [start, end] : timing.spans) {
    times.push_back({{"startEnqMs", start}, {"endD2hMs", end}, {"latencyMs", end - start}});
  }
  write_file(options.text("exportTimes"), {to_text(times, 1)});
}

void report_profile(const Engine& engine, std::span<const Tensor> inputs, const ExecOptions& options) {
  const std::vector<KernelTime> kernels = profile_kernels(engine, inputs);
  double total = 0;
  for (const KernelTime& kernel : kernels) total += kernel.seconds;
  Json exported = Json::array({{{"count", 1}}});
  Table table("rrl");
  table.add({"Time(ms)", "Time(%)", "Layer"});
  for (const KernelTime& kernel : kernels) {
    const std::string name = fmt::format("{}", fmt::join(kernel.sources, " + "));
    const double milliseconds = kernel.seconds * 1e3;
    const double percentage = 100 * kernel.seconds / total;
    exported.push_back(
        {{"name", name}, {"timeMs", milliseconds}, {"averageMs", milliseconds}, {"percentage", percentage}});
    table.add({fmt::format("{:.4f}", milliseconds), fmt::format("{:.1f}", percentage), name});
  }
  if (options.has("dumpProfile")) {
    fmt::print("[I] === Profile ===\n");
    table.print();
  }
  if (options.has("exportProfile")) write_file(options.text("exportProfile"), {to_text(exported, 1)});
}

void infer(const Engine& engine, const ExecOptions& options, const TimingOptions& timing) {
  const Shapes shapes = complete_shapes(engine, options.run_shapes());
  const std::vector<Tensor> inputs = complete_inputs(engine, read_raw_inputs(engine, options, shapes), shapes,
                                                     options.has("noDataTransfers") ? engine.device() : DeviceId{});
  fmt::print("[I] Running with {}, in {} of device memory\n", format_shapes(shapes),
             format_bytes(engine.plan(shapes).peak_bytes));
  const Timing whole = time_runs(engine, inputs, timing);
  std::vector<Tensor> resident = inputs;
  for (Tensor& input : resident) input = input.to(engine.device());
  const bool copies = !engine.device().is_cpu() && !options.has("noDataTransfers");
  report_timing(whole, copies ? time_runs(engine, resident, timing) : whole, options);
  if (options.has("dumpOutput") || options.has("exportOutput")) report_outputs(engine, inputs, options);
  if (options.has("dumpProfile") || options.has("exportProfile")) report_profile(engine, inputs, options);
}

/// A quantised model has them, if only as zero points.
bool has_integer_weights(const Engine& engine) {
  return std::ranges::any_of(engine.weights(), [](const WeightInfo& weight) {
    return weight.dtype == DType::I8 || weight.dtype == DType::U8;
  });
}

void build_and_infer(const ExecOptions& options) {
  const Arguments arguments = options.arguments();
  for (const char* flag : {"saveEngine", "exportOutput", "exportTimes", "exportProfile", "exportLayerInfo"}) {
    if (options.has(flag)) check_output(arguments.model, options.text(flag));
  }
  prepare_device(arguments);
  fmt::print("[I] Selected Device: {}\n", describe_device(arguments.options.device));
  const Stopwatch watch;
  const Engine engine = options.has("onnx") ? open_model(arguments.model, arguments.options) : load_engine(arguments);
  fmt::print("[I] Engine {} in {:g} sec.\n", engine.cache_hit() ? "loaded" : "built", watch.seconds());
  if (options.has("verbose") && !engine.cache_hit()) fmt::print("[I] Cache miss: {}\n", engine.cache_miss_reason());
  if (options.has("int8") && !has_integer_weights(engine)) {
    throw UsageError("--int8 needs a model with Q/DQ nodes: there is no calibration");
  }
  options.check_formats("inputIOFormats", engine.inputs());
  options.check_formats("outputIOFormats", engine.outputs());
  if (options.has("saveEngine")) {
    save_engine(engine, options.text("saveEngine"), {.weights = !options.has("stripWeights")});
  }
  report_layers(engine, options);
  if (!options.has("skipInference") && !options.has("buildOnly")) infer(engine, options, arguments.timing);
}

}  // namespace

void announce_exec(const char* state) { fmt::print("&&&& {} SnugRT.exec [SnugRT v{}]\n", state, version()); }

ExitStatus exec_command(const Arguments& arguments) {
  announce_exec("RUNNING");
  try {
    build_and_infer(ExecOptions(arguments.trtexec_flags));
  } catch (...) {
    announce_exec("FAILED");
    throw;
  }
  announce_exec("PASSED");
  return kSuccess;
}

}  // namespace snugrt::cli
