#include "config.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <initializer_list>
#include <limits>

#include "failure.h"
#include "messages.h"
#include "pbtxt.h"

namespace snugrt::server {
namespace {

using std::chrono::microseconds;
using Names = std::initializer_list<std::string_view>;

constexpr std::int64_t kLargest = std::numeric_limits<std::int32_t>::max();

bool is_among(std::string_view name, Names names) { return std::find(names.begin(), names.end(), name) != names.end(); }

/// Triton spells out these defaults when it prints a configuration, and people save what it prints.
bool is_unset(const TextField& field) {
  return is_among(field.name, {"passive", "host_policy", "priority_levels", "default_priority_level"}) &&
         is_among(field.value, {"", "0", "false"});
}

/// For the fields that the caller does not read.
void accept_only(const TextField& field, Names needless) {
  if (!is_among(field.name, needless) && !is_unset(field)) field.reject("is unknown, or not supported");
}

const std::string& file_name(const TextField& field) {
  if (field.value.find('/') != std::string::npos || field.value == "..") field.reject("must be a plain file name");
  return field.value;
}

std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  return text.substr(text.starts_with(kMark) ? kMark.size() : 0);
}

std::vector<std::string> read_labels(const std::string& folder, const TextField& field) {
  std::ifstream file(folder + "/" + file_name(field));
  file.peek();  // A folder opens, and fails only here.
  if (!file) field.reject("names a file that cannot be read");
  const std::string text(std::istreambuf_iterator<char>{file}, {});
  std::vector<std::string> labels;
  for (std::string_view rest = without_byte_order_mark(text); !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    labels.emplace_back(line.substr(0, line.find_last_not_of(" \t") + 1));
    rest.remove_prefix(line.size());
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : rest.empty() ? 0 : 1);
  }
  return labels;
}

Port read_port(const TextField& port_field, const std::string& folder) {
  Port port;
  for (const TextField& field : port_field.fields) {
    if (field.name == "name") {
      port.name = field.value;
    } else if (field.name == "data_type") {
      if (field.value == "TYPE_STRING") continue;
      if (!field.value.starts_with("TYPE_")) field.reject("must be a type such as TYPE_FP32");
      port.dtype = datatype_named(field.value.substr(5)).dtype;
    } else if (field.name == "dims") {
      port.shape.push_back(field.integer(-1, kLargest));
    } else if (field.name == "reshape") {
      port.reshape.emplace();
      for (const TextField& extent : field.fields) port.reshape->push_back(extent.integer(-1, kLargest));
    } else if (field.name == "label_filename") {
      if (!field.value.empty()) port.labels = read_labels(folder, field);
    } else {
      accept_only(field, {"format", "is_shape_tensor", "is_non_linear_format_io", "allow_ragged_batch", "optional"});
    }
  }
  const auto open_extents = [](const Extents& shape) { return std::count(shape.begin(), shape.end(), -1); };
  if (port.reshape && open_extents(*port.reshape) != open_extents(port.shape)) {
    port_field.reject("needs as many -1 in 'reshape' as in 'dims'");
  }
  return port;
}

void read_queue_policy(const TextField& policy, ModelConfig& config) {
  for (const TextField& field : policy.fields) {
    if (field.name == "max_queue_size") {
      config.max_queue_size = field.integer(0, kLargest);
    } else if (field.name == "default_timeout_microseconds") {
      config.queue_timeout = microseconds(field.integer(0, kLargest));
    } else if (field.name != "timeout_action" || field.value != "REJECT") {
      accept_only(field, {"allow_timeout_override"});
    }
  }
}

void read_batching(const TextField& batching, ModelConfig& config) {
  for (const TextField& field : batching.fields) {
    if (field.name == "max_queue_delay_microseconds") {
      config.max_queue_delay = microseconds(field.integer(0, kLargest));
    } else if (field.name == "preferred_batch_size") {
      const std::int64_t size = field.integer(1, kLargest);
      if (config.preferred_batch_size == 0 || size < config.preferred_batch_size) config.preferred_batch_size = size;
    } else if (field.name == "default_queue_policy") {
      read_queue_policy(field, config);
    } else {
      accept_only(field, {"preserve_ordering"});
    }
  }
}

void read_versions(const TextField& policy, ModelConfig& config) {
  for (const TextField& choice : policy.fields) {
    accept_only(choice, {"all", "latest", "specific"});
    if (choice.name == "all") config.latest_versions = kLargest;
    for (const TextField& field : choice.fields) {
      accept_only(field, {choice.name == "latest" ? "num_versions" : "versions"});
      if (choice.name == "latest") config.latest_versions = field.integer(1, kLargest);
      if (choice.name == "specific") config.specific_versions.push_back(field.integer(0, kLargest));
    }
  }
}

void read_instances(const TextField& group, ModelConfig& config) {
  constexpr int kMost = 64;
  std::int64_t count = 1;
  for (const TextField& field : group.fields) {
    accept_only(field, {"count", "name", "kind", "gpus", "profile"});
    if (field.name == "count") count = std::max<std::int64_t>(field.integer(0, kMost), 1);
  }
  config.instances += count;
}

/// Of all the settings for Triton's accelerators, only the precision changes a result.
void read_precision(const TextField& field, ModelConfig& config) {
  const auto says = [&](std::string_view value) {
    return std::any_of(field.fields.begin(), field.fields.end(), [&](const auto& f) { return f.value == value; });
  };
  if (says("precision_mode")) {
    if (!says("FP32") && !says("FP16")) field.reject("asks for a precision other than FP32 and FP16");
    if (says("FP16")) config.precision = "fp16";
  }
  for (const TextField& inner : field.fields) read_precision(inner, config);
}

void read_field(const TextField& field, const std::string& folder, const std::string& model_name, ModelConfig& config) {
  const std::string& name = field.name;
  if (name == "name") {
    if (!field.value.empty() && field.value != model_name) field.reject("differs from the folder's");
  } else if (name == "platform" || name == "backend") {
    if (!is_among(field.value, {"", "snugrt", "onnxruntime", "onnxruntime_onnx", "tensorrt", "tensorrt_plan"})) {
      field.reject(fmt::format("is '{}', but SnugRT serves ONNX models, engines and T5 folders", field.value));
    }
  } else if (name == "default_model_filename") {
    config.filename = file_name(field);
  } else if (name == "max_batch_size") {
    config.max_batch_size = field.integer(0, kLargest);
  } else if (name == "input" || name == "output") {
    (name == "input" ? config.inputs : config.outputs).push_back(read_port(field, folder));
  } else if (name == "dynamic_batching") {
    read_batching(field, config);
  } else if (name == "version_policy") {
    read_versions(field, config);
  } else if (name == "instance_group") {
    read_instances(field, config);
  } else if (name == "optimization") {
    read_precision(field, config);
  } else {
    accept_only(field, {"parameters", "model_warmup", "response_cache", "metric_tags", "model_metrics", "runtime",
                        "cc_model_filenames", "model_transaction_policy"});
  }
}

}  // namespace

ModelConfig parse_config(std::string_view text, const std::string& folder, const std::string& model_name) {
  ModelConfig config;
  try {
    for (const TextField& field : parse_pbtxt(without_byte_order_mark(text)))
      read_field(field, folder, model_name, config);
  } catch (const Failure& failure) {
    refuse(Status::Invalid, "config.pbtxt: {}", failure.what());
  }
  if (config.max_batch_size.value_or(0) == 0) return config;
  for (std::vector<Port>* ports : {&config.inputs, &config.outputs}) {
    for (Port& port : *ports) {
      port.shape.insert(port.shape.begin(), -1);
      if (port.reshape) port.reshape->insert(port.reshape->begin(), -1);
    }
  }
  return config;
}

ModelConfig read_config(const std::string& folder, const std::string& model_name) {
  std::ifstream file(folder + "/config.pbtxt");
  require(file || errno == ENOENT, "config.pbtxt cannot be read: {}", std::strerror(errno));
  return parse_config(std::string(std::istreambuf_iterator(file), {}), folder, model_name);
}

}  // namespace snugrt::server
