#include <filesystem>
#include <map>
#include <mutex>

#include "api/build.h"
#include "api/engine_state.h"
#include "base/error.h"
#include "base/mapped_file.h"
#include "base/safetensors.h"
#include "import/onnx/import.h"
#include "ops/host_functions.h"
#include "snugrt/engine.h"
#include "snugrt/safetensors.h"

namespace snugrt {
namespace {

CompileOptions named(CompileOptions options, const std::string& path) {
  if (options.name.empty()) options.name = std::filesystem::path(path).filename();
  return options;
}

Engine create(api::Built built, const CompileOptions& options, api::Reimport reimport) {
  static std::once_flag once;
  std::call_once(once, ops::register_host_functions);
  return Engine::State::create(std::move(built), options, std::move(reimport));
}

api::Reimport reimporter(Bytes file, std::string data_directory) {
  return [file = std::move(file), folder = std::move(data_directory)](std::span<const engine::Weight> weights) {
    check_unchanged(file.span());
    onnx::Model model = onnx::read_bytes(file, folder);
    std::multimap<std::string_view, const engine::Weight*> by_name;
    for (const engine::Weight& weight : weights) by_name.emplace(weight.name, &weight);
    const auto find = [&](const std::string& name) {
      return by_name.count(name) == 1 ? by_name.find(name)->second : nullptr;
    };
    for (onnx::Tensor& tensor : model.graph.initializers) {
      // ONNX packs types narrower than a byte, so those are replaced after the import.
      const engine::Weight* current = find(tensor.name);
      if (current != nullptr && current->bytes->size() == tensor.bytes.size()) tensor.bytes = *current->bytes;
    }
    ir::Graph graph = onnx::import_model(model);
    for (ir::SourceWeight& weight : graph.weights) {
      const engine::Weight* current = find(weight.name);
      if (current == nullptr || current->shape != weight.shape || current->dtype != weight.dtype) continue;
      check(!weight.baked || engine::digest_of_contents(weight.bytes) == current->digest,
            "cannot refit '{}': its value is part of the program; compile the model with the new value", weight.name);
      weight.bytes = *current->bytes;
    }
    release_pages(file.span());
    return graph;
  };
}

Engine open_image(const std::string& path, CompileOptions options) {
  engine::Image image = engine::read_image(path);
  const engine::Settings& settings = image.settings;
  check(options.precision.empty() || options.precision == settings.precision,
        "'{}' was built with {} precision; build it again from its model for {}", path,
        settings.precision.empty() ? "the model's own" : settings.precision, options.precision);
  options.precision = settings.precision;
  options.shapes = settings.shapes;
  options.fusion = settings.fusion;
  options = named(std::move(options), path);
  return create(api::rebuild_if_stale(std::move(image), options), options, nullptr);
}

}  // namespace

Engine api::compile_graph(ir::Graph graph, const CompileOptions& options, Reimport reimport) {
  const CompileOptions with_name = named(options, "model");
  return create(build(std::move(graph), with_name), with_name, std::move(reimport));
}

Engine compile(const std::string& path, const CompileOptions& options) {
  ir::Graph graph = onnx::import_model(onnx::read_file(path));
  return api::compile_graph(std::move(graph), named(options, path),
                            reimporter(map_file(path), std::filesystem::absolute(path).parent_path()));
}

Engine compile(std::span<const std::byte> onnx, const CompileOptions& options, std::shared_ptr<const void> owner) {
  const Bytes bytes = owner ? Bytes(onnx, std::move(owner)) : Bytes::own(std::vector(onnx.begin(), onnx.end()));
  ir::Graph graph = onnx::import_model(onnx::read_bytes(bytes));
  return api::compile_graph(std::move(graph), options, reimporter(bytes, ""));
}

Engine load(const std::string& path, const LoadOptions& options) { return open_image(path, {options}); }

Engine open(const std::string& path, const CompileOptions& options) {
  const bool is_engine = path.ends_with(".snug") || engine::is_engine_file(map_file(path));
  return is_engine ? open_image(path, options) : compile(path, options);
}

NamedTensors read_safetensors(const std::string& path) {
  NamedTensors tensors;
  for (const auto& [name, dtype, shape, bytes] : read_checkpoint(path)) {
    tensors.emplace_back(
        name, Tensor(const_cast<std::byte*>(bytes.data()), dtype, shape, {}, std::make_shared<Bytes>(bytes)));
  }
  return tensors;
}

std::vector<Unsupported> check_model(const std::string& path) {
  std::vector<Unsupported> found;
  for (const auto& [node, op, message] : onnx::find_problems(onnx::read_file(path))) {
    found.push_back({node, op, message});
  }
  return found;
}

std::vector<std::string> supported_ops() {
  std::vector<std::string> names;
  for (const auto& [domain, name] : onnx::supported_ops()) names.push_back(domain.empty() ? name : domain + "." + name);
  return names;
}

std::string version() { return SNUGRT_VERSION; }

}  // namespace snugrt
