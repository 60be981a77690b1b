#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "snugrt/tensor.h"

namespace snugrt::server {

/// An input or an output, as clients see it. -1 stands for any extent.
struct Port {
  std::string name;
  std::optional<DType> dtype;  ///< None for text.
  Extents shape;
  std::optional<Extents> reshape;   ///< As the engine sees it, if that differs.
  std::vector<std::string> labels;  ///< The names of its classes.
};

/// What SnugRT uses of a model's config.pbtxt.
struct ModelConfig {
  std::string filename;
  std::string precision;
  std::size_t latest_versions = 1;
  std::vector<std::int64_t> specific_versions;  ///< If there are any, these in place of the latest.

  std::vector<Port> inputs;  ///< Their shapes start with the batch, if max_batch_size is above zero.
  std::vector<Port> outputs;

  std::optional<std::int64_t> max_batch_size;
  std::int64_t preferred_batch_size = 0;  ///< The least that ends the delay early.
  std::chrono::microseconds max_queue_delay{0};
  std::chrono::microseconds queue_timeout{0};
  std::int64_t max_queue_size = 0;
  std::int64_t instances = 0;
};

/// Throws Failure for a field that is unknown or cannot be honoured. Files of labels are looked for in `folder`.
ModelConfig parse_config(std::string_view text, const std::string& folder, const std::string& model_name);
/// From the folder's config.pbtxt, if it has one.
ModelConfig read_config(const std::string& folder, const std::string& model_name);

}  // namespace snugrt::server
