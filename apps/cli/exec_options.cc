#include "exec_options.h"

#include <fmt/core.h>

#include <cctype>
#include <charconv>

#include "../common/tuning_level.h"
#include "inputs.h"
#include "snugrt/memory.h"
#include "trtexec_flags.h"

namespace snugrt::cli {
namespace {

std::vector<std::string> split_list(const std::string& text) {
  std::vector<std::string> items(1);
  bool quoted = false;
  for (const char character : text) {
    if (character == '\'') {
      quoted = !quoted;
    } else if (character == ',' && !quoted) {
      items.emplace_back();
    } else {
      items.back() += character;
    }
  }
  return items;
}

double parse_number(const std::string& flag, std::string_view text, double least, double most) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || !(value >= least && value <= most)) {
    throw UsageError(fmt::format("--{} takes a number from {} to {}, not '{}'", flag, least, most, text));
  }
  return value;
}

/// trtexec's K, M and G are powers of two.
std::int64_t parse_size(const std::string& text) {
  return parse_bytes(text.ends_with('K') || text.ends_with('M') || text.ends_with('G') ? text + "iB" : text);
}

std::string trtexec_name(DType dtype) {
  switch (dtype) {
    case DType::F32: return "fp32";
    case DType::F16: return "fp16";
    case DType::BF16: return "bf16";
    case DType::F8E4M3FN: return "fp8";
    default: return std::string(name_of(dtype));
  }
}

}  // namespace

ExecOptions::ExecOptions(std::map<std::string, std::string> flags) : flags_(std::move(flags)) {
  for (const TrtexecFlag& flag : trtexec_flags()) {
    if (!has(flag.name)) continue;
    if (flag.effect == Effect::Refused) throw UsageError(fmt::format("--{} is refused: {}", flag.name, flag.help));
    if (flag.effect == Effect::Needless) fmt::print("[I] --{} is not needed: {}\n", flag.name, flag.help);
  }
  if (has("sparsity") && text("sparsity") != "disable") throw UsageError("sparse tensor cores are not used");
  if (has("weightStreamingBudget") && text("weightStreamingBudget").ends_with('%')) {
    throw UsageError("--weightStreamingBudget takes a size; `snugrt plan` shows that of all the weights");
  }
  if (has("onnx") == has("loadEngine")) throw UsageError("give either --onnx or --loadEngine");
}

Arguments ExecOptions::arguments() const {
  Arguments arguments;
  arguments.model = text(has("onnx") ? "onnx" : "loadEngine");
  if (has("budget")) arguments.budget = std::to_string(parse_size(text("budget")));

  CompileOptions& options = arguments.options;
  options.device = device();
  options.cache = !has("noBuilderCache");
  if (has("onnx")) {
    options.precision = precision();
    options.shapes = shapes(has("optShapes") ? "optShapes" : "shapes");
  }
  options.tuning_seconds = apps::tuning_seconds_at(number("builderOptimizationLevel", 3, 0, 5));
  if (has("weightStreamingBudget") && text("weightStreamingBudget") != "-1" && text("weightStreamingBudget") != "-2") {
    options.resident_weight_bytes = parse_size(text("weightStreamingBudget"));
  }

  arguments.timing = {.warm_up_seconds = number("warmUp", 200, 0, 1e9) / 1e3,
                      .seconds = number("duration", 3, 0, 1e6),
                      .iterations = static_cast<int>(number("iterations", 10, 0, 1e9)),
                      .threads = static_cast<int>(number("infStreams", number("streams", 1, 1, 1024), 1, 1024))};
  return arguments;
}

std::vector<double> ExecOptions::percentiles() const {
  std::vector<double> percents;
  for (const std::string& item : split_list(has("percentile") ? text("percentile") : "90,95,99")) {
    percents.push_back(parse_number("percentile", item, 0, 100));
  }
  return percents;
}

std::map<std::string, std::string> ExecOptions::pairs(const std::string& flag) const {
  std::map<std::string, std::string> pairs;
  if (!has(flag)) return pairs;
  for (const std::string& item : split_list(text(flag))) {
    const std::size_t colon = item.rfind(':');
    if (colon == std::string::npos) throw UsageError(fmt::format("--{} takes NAME:VALUE, not '{}'", flag, item));
    pairs[item.substr(0, colon)] = item.substr(colon + 1);
  }
  return pairs;
}

void ExecOptions::check_formats(const std::string& flag, const std::vector<PortInfo>& ports) const {
  if (!has(flag)) return;
  std::vector<std::string> formats = split_list(text(flag));
  if (formats.size() == 1) formats.resize(ports.size(), std::string(formats[0]));
  if (formats.size() != ports.size()) throw UsageError(fmt::format("--{} takes 1 or {} formats", flag, ports.size()));
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const std::string actual = trtexec_name(ports[i].dtype) + ":chw";
    if (formats[i] == actual) continue;
    throw UsageError(fmt::format("--{}: '{}' is {}, as in the model, and cannot be {}; change the model's type", flag,
                                 ports[i].name, actual, formats[i]));
  }
}

double ExecOptions::number(const std::string& flag, double fallback, double least, double most) const {
  return has(flag) ? parse_number(flag, text(flag), least, most) : fallback;
}

Shapes ExecOptions::shapes(const std::string& flag) const {
  Shapes shapes;
  for (const auto& [name, shape] : pairs(flag)) shapes[name] = parse_shape(shape);
  return shapes;
}

std::string ExecOptions::device() const {
  if (!has("device")) return "auto";
  return std::isdigit(static_cast<unsigned char>(text("device")[0])) ? "cuda:" + text("device") : text("device");
}

std::string ExecOptions::precision() const {
  // In trtexec each flag permits a precision, so of several the fastest is taken.
  for (const char* name : {"fp8", "fp16", "bf16"}) {
    if (has(name)) return name;
  }
  if (has("best") && !DeviceId::parse(device()).is_cpu()) return "fp16";
  return has("noTF32") ? "fp32" : "";
}

}  // namespace snugrt::cli
