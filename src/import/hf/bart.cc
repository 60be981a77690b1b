#include <cmath>

#include "base/error.h"
#include "import/hf/architecture.h"
#include "ops/rearrange.h"
#include "ops/reduce.h"

namespace snugrt::hf {
namespace {

/// The table of positions starts with this many unused rows.
constexpr std::int64_t kPositionOffset = 2;
constexpr double kEpsilon = 1e-5;

/// The encoder or the decoder.
struct Stack {
  Stack(const Config& config, const std::string& side)
      : name("model." + side),
        layers(config.size(side + "_layers")),
        heads{config.size(side + "_attention_heads")},
        hidden{config.size(side + "_ffn_dim")} {
    heads.size = config.size("d_model") / heads.count;
    check(heads.size * heads.count == config.size("d_model"), "the {}'s heads do not divide d_model", side);
  }

  std::string layer(int number) const { return fmt::format("{}.layers.{}.", name, number); }
  ops::ScoreFunction score() const {
    return [scale = 1 / std::sqrt(heads.size)](Point& /*point*/, const Scalar& product) { return product * scale; };
  }
  Value project(Network& network, Value x, const std::string& attention, std::string_view letters) const {
    std::vector<std::string> names;
    for (const char letter : letters) names.push_back(fmt::format("{}.{}_proj", attention, letter));
    return network.expand(x, names, heads, network.dtype());
  }

  std::string name;
  std::int64_t layers;
  Units heads;
  Units hidden;
};

class Bart final : public Architecture {
 public:
  explicit Bart(const Config& config)
      : encoder_(config, "encoder"),
        decoder_(config, "decoder"),
        positions_(config.size("max_position_embeddings", 1024)),
        activation_(activation_named(config.text("activation_function", "gelu"))),
        embedding_scale_(config.flag("scale_embedding", false) ? std::sqrt(config.size("d_model")) : 1) {
    sizes = {.width = config.size("d_model"),
             .vocabulary = config.size("vocab_size"),
             .decoder_layers = decoder_.layers,
             .decoder_heads = decoder_.heads.count,
             .decoder_head_size = decoder_.heads.size,
             .positions = positions_};
  }

  void encode(Network& network, const PackedTokens& input, std::vector<Value>& cache) const override {
    const Value positions = ops::map(input.spans.graph(), DType::I32, input.tokens.shape(), [&](Point& point) {
      return convert(point.index(point.at()[0]), DType::I32) - point.load(input.spans, {point.at()[0], 0});
    });
    Value x = embed(network, encoder_, input.tokens, positions);
    for (int layer = 0; layer < encoder_.layers; ++layer) {
      const std::string self = encoder_.layer(layer) + "self_attn";
      const Value qkv = encoder_.project(network, x, self, "qkv");
      x = add_attention(network, encoder_, x, attend_packed(qkv, input.spans, encoder_.score()), self);
      x = add_feed_forward(network, encoder_, x, layer);
    }
    for (int layer = 0; layer < decoder_.layers; ++layer) {
      const Value kv = decoder_.project(network, x, decoder_.layer(layer) + "encoder_attn", "kv");
      cache[layer] = remember(cache[layer], kv, input.rows);
    }
  }

  Value decode(Network& network, const DecodingStep& step, std::vector<Value>& cache) const override {
    Value x = embed(network, decoder_, step.tokens, step.positions);
    for (int layer = 0; layer < decoder_.layers; ++layer) {
      const std::string self = decoder_.layer(layer) + "self_attn";
      const Value qkv = decoder_.project(network, x, self, "qkv");
      cache[layer] = remember(cache[layer], qkv, ops::pick(step.past, 1, 0));
      x = add_attention(network, decoder_, x, attend_cached(qkv, cache[layer], step.past, decoder_.score()), self);

      const std::string cross = decoder_.layer(layer) + "encoder_attn";
      const Value q = decoder_.project(network, x, cross, "q");
      x = add_attention(network, decoder_, x, attend_cached(q, cache[layer], step.source, decoder_.score()), cross);
      x = add_feed_forward(network, decoder_, x, layer);
    }
    const Value logits = network.logits(x, network.any_of({"lm_head.weight", embedding(network, decoder_)}), sizes);
    return network.has("final_logits_bias") ? logits + network.weight("final_logits_bias", {1, sizes.vocabulary})
                                            : logits;
  }

 private:
  static std::string embedding(const Network& network, const Stack& stack) {
    return network.any_of({stack.name + ".embed_tokens.weight", "model.shared.weight",
                           "model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight"});
  }

  Value embed(Network& network, const Stack& stack, Value tokens, Value positions) const {
    const Value words = network.embed(tokens, embedding(network, stack), sizes);
    const Value table =
        network.weight(stack.name + ".embed_positions.weight", {positions_ + kPositionOffset, sizes.width});
    const Value sum = ops::map(words.graph(), DType::F32, words.shape(), [&](Point& point) {
      const ops::Expr position = point.clamped_index(point.load(positions, {point.at()[0]}), positions_);
      return point.load(words, point.at()) * embedding_scale_ +
             point.load(table, {position + kPositionOffset, point.at()[1]});
    });
    return norm(network, sum, stack.name + ".layernorm_embedding");
  }

  Value norm(Network& network, Value x, const std::string& name) const {
    const Value bias = network.weight(name + ".bias", {sizes.width});
    return ops::layer_norm(x, {1}, kEpsilon, network.weight(name + ".weight", {sizes.width}), bias).value;
  }

  Value add_attention(Network& network, const Stack& stack, Value x, Value heads, const std::string& name) const {
    return norm(network, x + network.contract(heads, name + ".out_proj", stack.heads, sizes.width),
                name + "_layer_norm");
  }

  Value add_feed_forward(Network& network, const Stack& stack, Value x, int number) const {
    const std::string layer = stack.layer(number);
    const Value hidden = ops::unary(network.expand(x, {layer + "fc1"}, stack.hidden, network.dtype()), activation_);
    return norm(network, x + network.contract(hidden, layer + "fc2", stack.hidden, sizes.width),
                layer + "final_layer_norm");
  }

  Stack encoder_;
  Stack decoder_;
  std::int64_t positions_;
  Activation activation_;
  double embedding_scale_;
};

}  // namespace

std::unique_ptr<Architecture> make_bart(const Config& config) { return std::make_unique<Bart>(config); }

}  // namespace snugrt::hf
