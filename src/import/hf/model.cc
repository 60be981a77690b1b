#include "import/hf/model.h"

#include <filesystem>

#include "base/error.h"
#include "import/hf/architecture.h"
#include "import/hf/choice.h"

namespace snugrt::hf {
namespace {

std::unique_ptr<Architecture> architecture_in(const std::string& folder) {
  std::error_code ignored;
  check(std::filesystem::is_directory(folder, ignored), "'{}' is not a folder with a model", folder);
  const Config config(folder + "/config.json");
  const std::string type = config.text("model_type", "");
  if (type == "t5" || type == "mt5") return make_t5(config);
  if (type == "bart") return make_bart(config);
  fail("the architecture '{}' of '{}' is not supported; t5, mt5 and bart are", type, folder);
}

/// Declares the cache, lets `update` work on it, and finishes the graph.
ir::Graph around_cache(ir::GraphBuilder& graph, const Network& network, const Sizes& sizes,
                       const std::function<void(std::vector<Value>&)>& update) {
  const auto first_input = static_cast<int>(graph.graph().input_names.size());
  const ir::TensorType type{
      network.dtype(),
      {graph.new_size("cache rows"), 2, network.share_of({sizes.decoder_heads}), sizes.decoder_head_size}};
  std::vector<Value> cache;
  cache.reserve(sizes.decoder_layers);
  for (int layer = 0; layer < sizes.decoder_layers; ++layer) {
    cache.push_back(graph.input(fmt::format("cache{}", layer), type));
  }
  update(cache);
  for (int layer = 0; layer < sizes.decoder_layers; ++layer) {
    graph.output(fmt::format("cache{}", layer), cache[layer], first_input + layer);
  }
  return std::move(graph).finish();
}

}  // namespace

Model::Model(const std::string& folder) : folder_(folder), architecture_(architecture_in(folder)) {
  for (const StoredTensor& tensor : read_checkpoint(folder)) {
    tensors_[tensor.name] = tensor;
    // A checkpoint of the model without its head, such as bart-base, lacks the prefix.
    tensors_.emplace("model." + tensor.name, tensor);
  }
}

Model::~Model() = default;

const Sizes& Model::sizes() const { return architecture_->sizes; }

Config Model::generation_config() const {
  const std::string path = folder_ + "/generation_config.json";
  std::error_code ignored;
  return Config(std::filesystem::exists(path, ignored) ? path : folder_ + "/config.json");
}

std::vector<std::int64_t> Model::cache_shape(std::int64_t rows, const Shard& shard) const {
  return {rows, 2, shard.share_of(sizes().decoder_heads), sizes().decoder_head_size};
}

ir::Graph Model::encoder(DType dtype, const Shard& shard) const {
  ir::GraphBuilder graph;
  Network network(graph, tensors_, dtype, shard);
  const ops::Expr count = graph.new_size("tokens");
  const PackedTokens input{graph.input("tokens", {DType::I32, {count}}), graph.input("spans", {DType::I32, {count, 2}}),
                           graph.input("rows", {DType::I32, {count}})};
  return around_cache(graph, network, sizes(), [&](auto& cache) { architecture_->encode(network, input, cache); });
}

ir::Graph Model::decoder(DType dtype, const Shard& shard) const {
  ir::GraphBuilder graph;
  Network network(graph, tensors_, dtype, shard);
  const ops::Expr count = graph.new_size("sequences");
  const DecodingStep step{graph.input("tokens", {DType::I32, {count}}), graph.input("positions", {DType::I32, {count}}),
                          graph.input("past", {DType::I32, {count, graph.new_size("past")}}),
                          graph.input("source", {DType::I32, {count, graph.new_size("source")}})};
  return around_cache(graph, network, sizes(),
                      [&](auto& cache) { choose_tokens(architecture_->decode(network, step, cache)); });
}

}  // namespace snugrt::hf
