// The command `bench`.

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "files.h"
#include "inputs.h"
#include "profile.h"
#include "snugrt/memory.h"

namespace snugrt::cli {
namespace {

/// The time that each stage took, and the memory after it, as the OS, the driver and the ledger report it.
class Stages {
 public:
  explicit Stages(std::string device) : device_(std::move(device)) { record("start", /*device_is_open=*/false); }

  void record(const std::string& name, bool device_is_open = true) {
    Stage& stage = stages_.emplace_back(Stage{name, watch_.seconds(), memory_report("cpu").process_bytes});
    if (device_is_open) {
      const MemoryReport report = memory_report(device_);
      on_gpu_ = report.device != "cpu";
      stage.device_bytes = report.process_bytes;
      stage.ledger_bytes = report.used_bytes;
    }
    watch_ = {};
  }

  void print() const {
    Table table("lrrrr");
    table.add({"After", "Seconds", "Ledger", "Host RSS", on_gpu_ ? "Device" : ""});
    for (const Stage& stage : stages_) {
      table.add({stage.name, fmt::format("{:.3f}", stage.seconds), format_bytes(stage.ledger_bytes),
                 format_bytes(stage.host_bytes), on_gpu_ ? format_bytes(stage.device_bytes) : ""});
    }
    table.print();
  }

  Json describe() const {
    Json described = Json::array();
    for (const Stage& stage : stages_) {
      described.push_back({{"name", stage.name},
                           {"seconds", stage.seconds},
                           {"ledger_bytes", stage.ledger_bytes},
                           {"host_bytes", stage.host_bytes},
                           {"device_bytes", on_gpu_ ? Json(stage.device_bytes) : Json()}});
    }
    return described;
  }

 private:
  struct Stage {
    std::string name;
    double seconds = 0;
    std::int64_t host_bytes = 0;
    std::int64_t device_bytes = 0;
    std::int64_t ledger_bytes = 0;
  };

  std::string device_;
  bool on_gpu_ = false;
  std::vector<Stage> stages_;
  Stopwatch watch_;
};

/// A model that had to be built is then loaded again from the cache, which shows what the build left behind.
Engine open_in_stages(const std::string& path, const CompileOptions& options, Stages& stages) {
  {
    Engine engine = open_model(path, options);
    stages.record(engine.cache_hit() ? "load" : "build");
    if (engine.cache_hit() || !options.cache || !options.dump_dir.empty()) return engine;
  }
  Engine engine = open_model(path, options);
  stages.record("load");
  return engine;
}

void print_summary(const Engine& engine, const Shapes& shapes, const Timing& timing, std::int64_t planned,
                   std::int64_t ledger_peak) {
  const std::string device = engine.device().name();
  fmt::print("{} on {} ({}), with {}\n", engine.name(), device, describe_device(device), format_shapes(shapes));
  Table("ll")
      .add({"Latency", fmt::format("{:.3f} ms median; {:.3f} min, {:.3f} p90, {:.3f} p99", timing.percentile(50),
                                   timing.percentile(0), timing.percentile(90), timing.percentile(99))})
      .add({"Throughput", fmt::format("{:.1f} runs/s over {} runs", timing.runs_per_second(), timing.latencies.size())})
      .add({"Peak memory",
            fmt::format("{} planned for one run, {} in the ledger", format_bytes(planned), format_bytes(ledger_peak))})
      .print();
}

}  // namespace

ExitStatus bench_command(const Arguments& arguments) {
  check_output(arguments.model, arguments.trace);
  const CompileOptions options = compile_options(arguments);
  const std::string& device = options.device;
  Stages stages(device);
  prepare_device(arguments);
  stages.record("context");
  std::optional<Engine> engine = open_in_stages(arguments.model, options, stages);

  trim(device);
  reset_peak(device);
  std::vector<Tensor> inputs = complete_inputs(*engine, read_inputs(*engine, arguments.inputs), options.shapes,
                                               arguments.host_io ? DeviceId{} : engine->device());
  stages.record("inputs");
  engine->run(inputs);
  stages.record("first run");
  const Timing timing = time_runs(*engine, inputs, arguments.timing);
  stages.record("steady state");

  const Shapes shapes = shapes_of(*engine, inputs);
  const std::int64_t planned = engine->plan(shapes).peak_bytes;
  const std::int64_t ledger_peak = memory_report(device).peak_bytes;
  if (!arguments.json) print_summary(*engine, shapes, timing, planned, ledger_peak);
  Json report = {{"model", engine->name()},
                 {"device", engine->device().name()},
                 {"shapes", shapes},
                 {"runs", timing.latencies.size()},
                 {"runs_per_second", timing.runs_per_second()},
                 {"latency_ms",
                  {{"min", timing.percentile(0)},
                   {"median", timing.percentile(50)},
                   {"p90", timing.percentile(90)},
                   {"p99", timing.percentile(99)}}},
                 {"planned_peak_bytes", planned},
                 {"ledger_peak_bytes", ledger_peak}};

  const bool profiling = arguments.profile || !arguments.trace.empty();
  const std::vector<KernelTime> kernels = profiling ? profile_kernels(*engine, inputs) : std::vector<KernelTime>();
  const DType product = product_type(*engine);
  inputs.clear();
  engine.reset();
  trim(device);
  stages.record("release");
  report["stages"] = stages.describe();
  if (!arguments.json) {
    fmt::print("\n");
    stages.print();
  }

  if (profiling) {
    set_budget(std::nullopt, device);  // It was the model's.
    const Rates rates = measure_rates(product, options);
    report["profile"] = describe_profile(kernels, rates);
    if (arguments.profile && !arguments.json) print_profile(kernels, rates);
    if (!arguments.trace.empty()) write_trace(arguments.trace, kernels, rates);
  }
  if (arguments.json) print_json(report);
  return kSuccess;
}

}  // namespace snugrt::cli
