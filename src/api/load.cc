#include "api/load.h"

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "api/engine_state.h"
#include "base/error.h"
#include "base/mapped_file.h"
#include "base/process.h"
#include "base/safetensors.h"
#include "snugrt/files.h"
#include "snugrt/safetensors.h"

namespace snugrt {

CompileOptions api::named(CompileOptions options, const std::string& path) {
  if (options.name.empty()) options.name = std::filesystem::path(path).filename();
  return options;
}

Engine api::open_image(const std::string& path, CompileOptions options) {
  engine::Image image = engine::read_image(path);
  const engine::Settings& settings = image.settings;
  check(options.precision.empty() || options.precision == settings.precision,
        "'{}' was built with {} precision; build it again from its model for {}", path,
        settings.precision.empty() ? "the model's own" : settings.precision, options.precision);
  check(options.fusion || !settings.fusion, "'{}' was built with fusion; build it again from its model to do without",
        path);
  options.precision = settings.precision;
  options.shapes = settings.shapes;
  options.fusion = settings.fusion;
  options = named(std::move(options), path);
  return Engine::State::create(rebuild_if_stale(std::move(image), options), options, nullptr);
}

std::string api::why_stale(const engine::Image& image, const std::string& target) {
  if (image.target != target) return fmt::format("it was built for {}, and this device is {}", image.target, target);
  return image.build == build_identity() ? "" : "it was built by another build of SnugRT";
}

Engine load(const std::string& path, const LoadOptions& options) { return api::open_image(path, {options}); }

NamedTensors read_safetensors(const std::string& path) {
  NamedTensors tensors;
  for (const auto& [name, dtype, shape, bytes] : read_checkpoint(path)) {
    tensors.emplace_back(
        name, Tensor(const_cast<std::byte*>(bytes.data()), dtype, shape, {}, std::make_shared<Bytes>(bytes)));
  }
  return tensors;
}

Tensor read_file(const std::string& path) {
  const auto view = [](const auto& held) {
    return Tensor(const_cast<void*>(static_cast<const void*>(held->data())), DType::U8, {std::ssize(*held)}, {}, held);
  };
  if (std::error_code missing; !std::filesystem::is_other(path, missing)) {
    return view(std::make_shared<Bytes>(map_file(path)));
  }
  const std::ifstream pipe(path, std::ios::binary);
  if (!pipe) fail("cannot open '{}': {}", path, std::strerror(errno));
  return view(std::make_shared<std::string>((std::ostringstream() << pipe.rdbuf()).str()));
}

std::string version() { return SNUGRT_VERSION; }

}  // namespace snugrt
