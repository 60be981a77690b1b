// T5, T5 v1.1, Flan-T5 and mT5.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "import/hf/architecture.h"
#include "ops/indexing.h"
#include "ops/rearrange.h"
#include "ops/reduce.h"
#include "ops/views.h"

namespace snugrt::hf {
namespace {

/// Half the buckets hold one distance each, and the others grow geometrically. It rounds as transformers does.
std::int64_t bucket_of(std::int64_t distance, std::int64_t buckets, std::int64_t max_distance) {
  const std::int64_t exact = buckets / 2;
  if (distance < exact) return distance;
  const float position = std::log(static_cast<float>(distance) / static_cast<float>(exact)) /
                         static_cast<float>(std::log(static_cast<double>(max_distance) / static_cast<double>(exact)));
  return std::min(exact + static_cast<std::int64_t>(position * static_cast<float>(buckets - exact)), buckets - 1);
}

class T5 final : public Architecture {
 public:
  explicit T5(const Config& config)
      : heads_{config.size("num_heads"), config.size("d_kv")},
        hidden_{config.size("d_ff")},
        encoder_layers_(config.size("num_layers")),
        buckets_(config.size("relative_attention_num_buckets", 32)),
        max_distance_(config.size("relative_attention_max_distance", 128)),
        epsilon_(config.real("layer_norm_epsilon", 1e-6)),
        tied_(config.flag("tie_word_embeddings", true)) {
    check(buckets_ >= 4 && max_distance_ > buckets_ / 2, "'{}' has too few position buckets or too short a distance",
          config.path());
    const bool multilingual = config.text("model_type", "") == "mt5";
    const std::string kind = config.text("feed_forward_proj", multilingual ? "gated-gelu" : "relu");
    gated_ = kind.starts_with("gated-");
    activation_ = activation_named(kind == "gated-gelu" ? "gelu_new" : kind.substr(gated_ ? kind.find('-') + 1 : 0));
    scales_output_ = !multilingual && config.flag("scale_decoder_outputs", tied_);
    sizes = {.width = config.size("d_model"),
             .vocabulary = config.size("vocab_size"),
             .decoder_layers = config.size("num_decoder_layers", encoder_layers_),
             .decoder_heads = heads_.count,
             .decoder_head_size = heads_.size};
  }

  void encode(Network& network, const PackedTokens& input, std::vector<Value>& cache) const override {
    std::vector<std::int64_t> buckets;
    for (std::int64_t ahead = -max_distance_; ahead <= max_distance_; ++ahead) {
      buckets.push_back(bucket_of(std::abs(ahead), buckets_ / 2, max_distance_) + (ahead > 0 ? buckets_ / 2 : 0));
    }
    // An entry for every distance among these tokens spares attention a clamp for each score.
    const Value near = bias_table(network, "encoder", buckets);
    const ops::Expr& count = input.tokens.dim(0);
    const Value biases = ops::map(near.graph(), DType::F32, {near.dim(0), 2 * count}, [&](Point& point) {
      const ops::Expr position = point.at()[1] - count + max_distance_;
      const auto edge = [&](std::int64_t place) { return point.load(near, {point.at()[0], place}); };
      return point.load_or(near, {point.at()[0], position},
                           select(point.index(position) < 0, edge(0), edge(2 * max_distance_)));
    });
    const auto score = [&](Point& point, const Scalar& product) {
      const ops::Index& at = point.at();
      return product + point.load(biases, {at[1], at[3] - at[2] + count});
    };

    Value x = network.embed(input.tokens, embedding(network), sizes);
    for (int layer = 0; layer < encoder_layers_; ++layer) {
      const std::string block = fmt::format("encoder.block.{}.layer.", layer);
      const Value qkv = project(network, norm(network, x, block + "0.layer_norm"), block + "0.SelfAttention.", "qkv");
      x = x +
          network.contract(attend_packed(qkv, input.spans, score), block + "0.SelfAttention.o", heads_, sizes.width);
      x = x + feed_forward(network, x, block + "1.");
    }
    x = norm(network, x, "encoder.final_layer_norm");
    for (int layer = 0; layer < sizes.decoder_layers; ++layer) {
      const Value kv = project(network, x, fmt::format("decoder.block.{}.layer.1.EncDecAttention.", layer), "kv");
      cache[layer] = remember(cache[layer], kv, input.rows);
    }
  }

  Value decode(Network& network, const DecodingStep& step, std::vector<Value>& cache) const override {
    std::vector<std::int64_t> buckets;
    for (std::int64_t age = 0; age <= max_distance_; ++age) buckets.push_back(bucket_of(age, buckets_, max_distance_));
    const Value biases = bias_table(network, "decoder", buckets);
    const auto by_age = [&](Point& point, const Scalar& product) {
      return product + point.load(biases, {point.at()[1], sym::min(point.at()[3], max_distance_)});
    };
    const auto plain = [](Point& /*point*/, const Scalar& product) { return product; };

    Value x = network.embed(step.tokens, embedding(network), sizes);
    for (int layer = 0; layer < sizes.decoder_layers; ++layer) {
      const std::string block = fmt::format("decoder.block.{}.layer.", layer);
      const Value qkv = project(network, norm(network, x, block + "0.layer_norm"), block + "0.SelfAttention.", "qkv");
      cache[layer] = remember(cache[layer], qkv, ops::pick(step.past, 1, 0));
      const Value own = attend_cached(qkv, cache[layer], step.past, by_age);
      x = x + network.contract(own, block + "0.SelfAttention.o", heads_, sizes.width);

      const Value q = project(network, norm(network, x, block + "1.layer_norm"), block + "1.EncDecAttention.", "q");
      const Value source = attend_cached(q, cache[layer], step.source, plain);
      x = x + network.contract(source, block + "1.EncDecAttention.o", heads_, sizes.width);
      x = x + feed_forward(network, x, block + "2.");
    }
    x = norm(network, x, "decoder.final_layer_norm");
    if (scales_output_) x = ops::unary(x, [&](const Scalar& a) { return a * (1 / std::sqrt(sizes.width)); });
    return network.logits(x, tied_ && !network.has("lm_head.weight") ? embedding(network) : "lm_head.weight", sizes);
  }

 private:
  static std::string embedding(const Network& network) {
    return network.any_of({"shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"});
  }

  /// [own heads, distances], so that attention looks its bias up with one load.
  Value bias_table(Network& network, const std::string& stack, std::vector<std::int64_t> buckets) const {
    const Value by_bucket = network.own_columns(stack + ".block.0.layer.0.SelfAttention.relative_attention_bias.weight",
                                                buckets_, {heads_.count}, DType::F32);
    const std::vector<std::int64_t> shape{std::ssize(buckets)};
    const Value list = by_bucket.graph().literal(DType::I64, shape, Bytes::own(std::move(buckets)));
    return ops::gather(ops::transpose(by_bucket, {1, 0}), list, 1);
  }

  Value norm(Network& network, Value x, const std::string& name) const {
    return ops::rms_norm(x, {1}, epsilon_, network.weight(name + ".weight", {sizes.width})).value;
  }

  Value project(Network& network, Value x, const std::string& attention, std::string_view letters) const {
    std::vector<std::string> layers;
    for (const char letter : letters) layers.push_back(attention + letter);
    return network.expand(x, layers, heads_, network.dtype());
  }

  Value feed_forward(Network& network, Value x, const std::string& layer) const {
    // These activations pass float16's 65,504 in most checkpoints.
    const DType dtype = network.dtype() == DType::F16 ? DType::BF16 : network.dtype();
    const std::string dense = layer + "DenseReluDense.";
    x = norm(network, x, layer + "layer_norm");
    Value hidden = ops::unary(network.expand(x, {dense + (gated_ ? "wi_0" : "wi")}, hidden_, dtype), activation_);
    if (gated_) hidden = hidden * network.expand(x, {dense + "wi_1"}, hidden_, dtype);
    return network.contract(hidden, dense + "wo", hidden_, sizes.width);
  }

  Units heads_;
  Units hidden_;
  std::int64_t encoder_layers_;
  std::int64_t buckets_;
  std::int64_t max_distance_;
  double epsilon_;
  bool tied_;
  bool gated_;
  Activation activation_;
  bool scales_output_;
};

}  // namespace

std::unique_ptr<Architecture> make_t5(const Config& config) { return std::make_unique<T5>(config); }

}  // namespace snugrt::hf
