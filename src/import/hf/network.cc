#include "import/hf/network.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "ops/activations.h"
#include "ops/rearrange.h"
#include "ops/views.h"

namespace snugrt::hf {
namespace {

Value times_transposed(Value x, Value weight, DType result) {
  const std::vector operands{ops::convert(x, weight.dtype()), ops::transpose(weight, {1, 0})};
  return x.graph().add(ir::MatMul{}, operands, {result, {x.dim(0), weight.dim(0)}});
}

Value end_to_end(const std::vector<Value>& parts) { return parts.size() == 1 ? parts[0] : ops::concat(parts, 0); }

}  // namespace

Activation activation_named(const std::string& name) {
  if (name == "relu") return ops::relu;
  if (name == "gelu") return ops::gelu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return ops::gelu_tanh;
  if (name == "silu" || name == "swish") return [](const Scalar& x) { return ops::swish(x); };
  fail("the activation '{}' is not supported; relu, gelu, gelu_new and silu are", name);
}

Network::Network(ir::GraphBuilder& graph, const std::map<std::string, StoredTensor>& tensors, DType dtype, Shard shard)
    : graph_(graph), tensors_(tensors), dtype_(dtype), shard_(std::move(shard)) {}

std::int64_t Network::share_of(Units units) const {
  check(units.count >= shard_.ranks, "{} ranks cannot share a layer of {} heads", shard_.ranks, units.count);
  return shard_.share_of(units.count);
}

std::string Network::any_of(const std::vector<std::string>& names) const {
  const auto found = std::ranges::find_if(names, [&](const std::string& name) { return has(name); });
  return found == names.end() ? names[0] : *found;
}

Value Network::own_rows(const std::string& name, std::vector<std::int64_t> shape, std::optional<Units> units,
                        DType dtype) {
  check(has(name), "the checkpoint lacks the tensor '{}'", name);
  const StoredTensor& tensor = tensors_.at(name);
  check(tensor.shape == shape, "the tensor '{}' has shape {}, but the configuration calls for {}", name, tensor.shape,
        shape);
  check(tensor.dtype == DType::F32 || is_half(tensor.dtype),
        "the tensor '{}' is {}; quantised models are not supported", name, name_of(tensor.dtype));
  Bytes bytes = tensor.bytes;
  if (units) {
    const std::size_t unit_bytes = bytes.size() / units->count;
    bytes = bytes.slice(first_of(*units) * unit_bytes, share_of(*units) * unit_bytes);
    shape[0] = share_of(*units) * units->size;
  }
  graph_.set_source(name.substr(0, name.rfind(".weight")));
  Value& value = loaded_[name];
  if (!value) value = graph_.weight({name, tensor.dtype, std::move(shape), std::move(bytes)});
  return ops::convert(value, dtype);
}

Value Network::own_columns(const std::string& name, std::int64_t rows, Units units, DType dtype) {
  const Value whole = weight(name, {rows, units.count * units.size}, dtype);
  if (shard_.ranks == 1) return whole;
  // A Concat is made by a recipe. A kernel would read a mere view in place, with the whole tensor on the device.
  const Value part = ops::narrow(whole, 1, first_of(units) * units.size, share_of(units) * units.size);
  return graph_.add(ir::Concat{0}, {&part, 1}, part.type());
}

Value Network::sum_over_ranks(Value x) {
  return shard_.ranks == 1 ? x : graph_.add(ir::HostCall{shard_.sum_function, ""}, {&x, 1}, x.type());
}

Value Network::expand(Value x, const std::vector<std::string>& layers, Units units, DType dtype) {
  const std::int64_t features = units.count * units.size;
  const bool biased = has(layers[0] + ".bias");
  std::vector<Value> weights;
  std::vector<Value> biases;
  for (const std::string& layer : layers) {
    if (biased) biases.push_back(own_rows(layer + ".bias", {features}, units, dtype));
    weights.push_back(own_rows(layer + ".weight", {features, x.dim(1).offset()}, units, dtype));
  }
  const Value product = times_transposed(x, end_to_end(weights), dtype);
  return ops::reshape(biased ? product + end_to_end(biases) : product,
                      {x.dim(0), std::ssize(layers), share_of(units), units.size});
}

Value Network::contract(Value x, const std::string& layer, Units units, std::int64_t width) {
  const Value own = own_columns(layer + ".weight", width, units, x.dtype());
  const Value sum = sum_over_ranks(times_transposed(ops::reshape(x, {x.dim(0), own.dim(1)}), own, DType::F32));
  return has(layer + ".bias") ? sum + weight(layer + ".bias", {width}) : sum;
}

Value Network::embed(Value tokens, const std::string& table, const Sizes& sizes) {
  const Units words{sizes.vocabulary};
  const Value own = own_rows(table, {sizes.vocabulary, sizes.width}, words, dtype_);
  return sum_over_ranks(ops::map(graph_, DType::F32, {tokens.dim(0), sizes.width}, [&](Point& point) {
    const Scalar word = point.load(tokens, {point.at()[0]}) - first_of(words);
    const Scalar element = point.load(own, {point.clamped_index(word, own.dim(0)), point.at()[1]});
    return select((word >= 0) & (word < share_of(words)), element, 0);
  }));
}

Value Network::logits(Value x, const std::string& table, const Sizes& sizes) {
  const Units words{sizes.vocabulary};
  const Value own = own_rows(table, {sizes.vocabulary, sizes.width}, words, dtype_);
  const Value part = times_transposed(x, own, DType::F32);
  if (shard_.ranks == 1) return part;
  return sum_over_ranks(ops::pad(part, {0, first_of(words)}, {0, words.count - first_of(words) - share_of(words)}));
}

Value attend_packed(Value qkv, Value spans, const ops::ScoreFunction& score) {
  return ops::packed_attention(ops::pick(qkv, 1, 0), ops::pick(qkv, 1, 1), ops::pick(qkv, 1, 2), spans, score);
}

Value attend_cached(Value q, Value cache, Value rows, const ops::ScoreFunction& score) {
  return ops::paged_attention(ops::pick(q, 1, 0), ops::pick(cache, 1, 0), ops::pick(cache, 1, 1), rows, score);
}

Value remember(Value cache, Value parts, Value rows) {
  // Queries are skipped, not sliced off: the scatter then covers the whole product, and becomes its epilogue.
  const ops::Expr queries = parts.dim(1) - 2;
  const Value positions =
      queries == 0 ? ops::convert(rows, DType::I64)
                   : ops::map(cache.graph(), DType::I64, {parts.dim(0), parts.dim(1)}, [&](Point& point) {
                       const Scalar part = point.index(point.at()[1] - queries);
                       return select(part < 0, -1, convert(point.load(rows, {point.at()[0]}), DType::I64) * 2 + part);
                     });
  return cache.graph().add(ir::Scatter{}, std::vector{cache, positions, parts}, cache.type());
}

}  // namespace snugrt::hf
