#pragma once

#include <map>
#include <optional>
#include <string>

#include "snugrt/options.h"

namespace snugrt::ort {

struct ProviderOptions {
  CompileOptions compile;
  std::optional<void*> stream;
  std::optional<std::int64_t> budget;
  std::map<std::string, std::string> needless;  ///< Options that were given and have no effect here, with the reason.
};

/// Takes SnugRT's own options and those of the TensorRT provider. Throws Error for any other, or a bad value.
ProviderOptions parse_options(const std::map<std::string, std::string>& given, DeviceId device);

}  // namespace snugrt::ort
