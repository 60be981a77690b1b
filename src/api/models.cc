#include <filesystem>
#include <map>

#include "api/build.h"
#include "api/engine_state.h"
#include "api/load.h"
#include "base/error.h"
#include "base/mapped_file.h"
#include "import/onnx/import.h"
#include "snugrt/engine.h"

namespace snugrt {
namespace {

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

}  // namespace

Engine api::compile_graph(ir::Graph graph, const CompileOptions& options, Reimport reimport) {
  const CompileOptions with_name = named(options, "model");
  return Engine::State::create(build(std::move(graph), with_name), with_name, std::move(reimport));
}

Engine compile(const std::string& path, const CompileOptions& options) {
  ir::Graph graph = onnx::import_model(onnx::read_file(path));
  return api::compile_graph(std::move(graph), api::named(options, path),
                            reimporter(map_file(path), std::filesystem::absolute(path).parent_path()));
}

Engine compile(std::span<const std::byte> onnx, const CompileOptions& options, std::shared_ptr<const void> owner) {
  const Bytes bytes = owner ? Bytes(onnx, std::move(owner)) : Bytes::own(std::vector(onnx.begin(), onnx.end()));
  ir::Graph graph = onnx::import_model(onnx::read_bytes(bytes));
  return api::compile_graph(std::move(graph), options, reimporter(bytes, ""));
}

Engine open(const std::string& path, const CompileOptions& options) {
  const bool is_engine = path.ends_with(".snug") || engine::is_engine_file(map_file(path));
  return is_engine ? api::open_image(path, options) : compile(path, options);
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

}  // namespace snugrt
