#include "options.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <sstream>

#include "../common/shapes.h"
#include "../common/tuning_level.h"
#include "snugrt/memory.h"

namespace snugrt::ort {
namespace {

using Reasons = std::map<std::string_view, std::string_view>;

constexpr std::string_view kAnyShape = "an engine takes any shape, with no range declared";
constexpr std::string_view kCached = "timings are kept in the engine cache";
constexpr std::string_view kAllNodes = "every supported node is taken";
constexpr std::string_view kLogged = "the session's log says what was taken and compiled";
constexpr std::string_view kOwnKernels = "SnugRT chooses its own kernels and their order";
constexpr std::string_view kWithInt8 = "it counts only with trt_int8_enable";

const Reasons kNeedless{
    {"trt_profile_min_shapes", kAnyShape},
    {"trt_profile_max_shapes", kAnyShape},
    {"trt_max_workspace_size", "scratch follows the real shapes; the option 'budget' limits all memory"},
    {"trt_context_memory_sharing_enable", "all engines share their scratch"},
    {"trt_timing_cache_enable", kCached},
    {"trt_timing_cache_path", kCached},
    {"trt_force_timing_cache", kCached},
    {"trt_engine_cache_prefix", "cache entries are named by their contents"},
    {"trt_engine_hw_compatible", "the cache keeps an entry for each kind of GPU"},
    {"trt_max_partition_iterations", kAllNodes},
    {"trt_min_subgraph_size", kAllNodes},
    {"trt_layer_norm_fp32_fallback", "norms always accumulate in float32"},
    {"trt_force_sequential_engine_build", "engines are built one after another"},
    {"trt_detailed_build_log", kLogged},
    {"trt_dump_subgraphs", kLogged},
    {"trt_build_heuristics_enable", kOwnKernels},
    {"trt_tactic_sources", kOwnKernels},
    {"trt_auxiliary_streams", kOwnKernels},
    {"trt_dla_core", "it counts only with trt_dla_enable"},
    {"trt_int8_use_native_calibration_table", kWithInt8},
    {"trt_int8_calibration_table_name", kWithInt8},
    {"has_user_compute_stream", "giving user_compute_stream is enough"},
};

/// These may be given only as false.
const Reasons kRefused{
    {"trt_int8_enable", "there is no calibration; quantise the model to Q/DQ nodes, which need no option"},
    {"trt_dla_enable", "SnugRT does not run on the DLA"},
    {"trt_sparsity_enable", "sparse tensor cores are not used"},
    {"trt_dump_ep_context_model", "EPContext models are not written; the engine cache does that job"},
};

bool parse_flag(const std::string& text) {
  if (text == "1" || text == "true" || text == "True") return true;
  if (text == "0" || text == "false" || text == "False") return false;
  throw Error(fmt::format("'{}' is neither true nor false", text));
}

template <typename Number>
Number parse_number(const std::string& text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !(value >= 0)) {
    throw Error(fmt::format("'{}' is not a number of zero or more", text));
  }
  return value;
}

/// "x:1x3x8,y:4"
Shapes parse_shapes(const std::string& text) {
  Shapes shapes;
  std::istringstream items(text);
  for (std::string item; std::getline(items, item, ',');) {
    const std::size_t colon = item.rfind(':');
    const auto shape = colon == std::string::npos ? std::nullopt : apps::parse_shape(item.substr(colon + 1));
    if (!shape) throw Error(fmt::format("'{}' is not like NAME:1x3x8", item));
    shapes[item.substr(0, colon)] = *shape;
  }
  return shapes;
}

void apply(ProviderOptions& options, const std::string& name, const std::string& value, DeviceId device) {
  CompileOptions& compile = options.compile;
  if (name == "precision") {
    compile.precision = value;
  } else if (name == "trt_fp16_enable" || name == "trt_bf16_enable") {
    if (parse_flag(value)) compile.precision = name.substr(4, 4);
  } else if (name == "shapes" || name == "trt_profile_opt_shapes") {
    compile.shapes = parse_shapes(value);
  } else if (name == "cache" || name == "trt_engine_cache_enable") {
    compile.cache = parse_flag(value);
  } else if (name == "cache_dir" || name == "trt_engine_cache_path") {
    compile.cache_dir = value;
  } else if (name == "cuda_graphs" || name == "trt_cuda_graph_enable") {
    compile.cuda_graphs = parse_flag(value);
  } else if (name == "tuning_seconds") {
    compile.tuning_seconds = parse_number<double>(value);
  } else if (name == "trt_builder_optimization_level") {
    compile.tuning_seconds = std::max(compile.tuning_seconds, apps::tuning_seconds_at(parse_number<int>(value)));
  } else if (name == "budget") {
    options.budget = parse_bytes(value);
  } else if (name == "user_compute_stream") {
    options.stream = reinterpret_cast<void*>(parse_number<std::uintptr_t>(value));
  } else if (name == "device_id") {
    if (parse_number<int>(value) != device.ordinal) throw Error("the device that was chosen is " + device.name());
  } else if (kNeedless.contains(name)) {
    options.needless[name] = kNeedless.at(name);
  } else if (kRefused.contains(name)) {
    if (parse_flag(value)) throw Error(std::string(kRefused.at(name)));
  } else {
    throw Error(
        "there is no such option; SnugRT's own are precision, shapes, budget, cache, cache_dir, cuda_graphs, "
        "tuning_seconds and user_compute_stream");
  }
}

}  // namespace

ProviderOptions parse_options(const std::map<std::string, std::string>& given, DeviceId device) {
  ProviderOptions options;
  options.compile.device = device.name();
  for (const auto& [name, value] : given) {
    try {
      apply(options, name, value, device);
    } catch (const Error& error) {
      throw Error(fmt::format("provider option '{}': {}", name, error.what()));
    }
  }
  return options;
}

}  // namespace snugrt::ort
