#include "ops/recurrent.h"

#include <algorithm>

#include "base/error.h"
#include "import/onnx/operators.h"
#include "import/onnx/operators/named_activation.h"
#include "ops/rearrange.h"
#include "ops/values.h"
#include "ops/views.h"

namespace snugrt::onnx {
namespace {

enum class Direction : std::uint8_t { Forward, Reverse, Both };
enum Input : std::uint8_t { kX, kInputWeight, kStateWeight, kBiases, kLengths, kFirstHidden, kFirstCell, kPeepholes };
enum QuantizedInput : std::uint8_t { kInputScale = kPeepholes + 1, kInputZero, kStateScale, kStateZero };

Results recurrent(Call& c, ops::Cell cell, const std::vector<std::string>& default_activations,
                  bool quantized = false) {
  // Quantised weights are stored transposed.
  const auto weight = [&](Input input) { return quantized ? ops::move_axis(c[input], -1, -2) : c[input]; };
  const auto direction = c.choice<Direction>("direction", {"forward", "reverse", "bidirectional"});
  const int directions = direction == Direction::Both ? 2 : 1;
  const bool batch_first = c.flag("layout");
  const auto swap_layout = [&](Value x) { return x && batch_first ? ops::move_axis(x, 0, 1) : x; };
  if (c.has("hidden_size")) {
    ops::require_equal(c.graph(), c.integer("hidden_size"), weight(kStateWeight).dim(-1),
                       "hidden_size and the weights");
  }

  const std::vector<std::string> names = c.has("activations") ? c.strings("activations") : default_activations;
  check(!names.empty() && names.size() % default_activations.size() == 0, "{} activations do not fit", names.size());
  const std::vector<double> all_alphas = c.reals("activation_alpha");
  const std::vector<double> all_betas = c.reals("activation_beta");
  std::span<const double> alphas = all_alphas;
  std::span<const double> betas = all_betas;
  std::size_t next_name = 0;

  std::vector<ops::RecurrentLayer> layers;
  for (int side = 0; side < directions; ++side) {
    const auto own = [&](Value both) {
      if (!both) return both;
      ops::require_equal(c.graph(), both.dim(0), directions, "an operand's first extent and the number of directions");
      return ops::pick(both, 0, side);
    };
    ops::RecurrentLayer layer{cell, own(weight(kInputWeight)), own(weight(kStateWeight))};
    if (quantized) {
      layer.of_input_weight = {own(c[kInputScale]), own(c[kInputZero])};
      layer.of_state_weight = {own(c[kStateScale]), own(c[kStateZero])};
    }
    if (c.optional(kBiases)) {
      const Values halves = ops::split(own(c[kBiases]), 0, Shape(2, layer.state_weight.dim(0)));
      layer.input_bias = halves[0];
      layer.state_bias = halves[1];
    }
    if (c.optional(kPeepholes)) layer.peepholes = ops::reshape(own(c[kPeepholes]), {3 * layer.state_weight.dim(-1)});
    layer.first_hidden = own(swap_layout(c.optional(kFirstHidden)));
    layer.first_cell = own(swap_layout(c.optional(kFirstCell)));
    while (layer.activations.size() < default_activations.size()) {
      layer.activations.push_back(named_activation(names[next_name++ % names.size()], alphas, betas));
    }
    if (c.has("clip")) layer.clip = c.real("clip");
    layer.reverse = direction == Direction::Reverse || side == 1;
    layer.reset_after_product = cell == ops::Cell::Gru && c.flag("linear_before_reset");
    layer.coupled_forget = cell == ops::Cell::Lstm && c.flag("input_forget");
    layers.push_back(std::move(layer));
  }

  const auto second_side = names.begin() + std::ssize(default_activations);
  const bool alike = all_alphas.empty() && all_betas.empty() && std::equal(second_side, names.end(), names.begin());
  const std::size_t in_one_loop = alike && !quantized ? layers.size() : 1;
  Values outputs;
  Values hidden;
  Values cells;
  for (std::size_t side = 0; side < layers.size(); side += in_one_loop) {
    for (const ops::RecurrentResult& result :
         ops::recurrent(swap_layout(c[kX]), c.optional(kLengths), std::span(layers).subspan(side, in_one_loop))) {
      outputs.push_back(result.outputs);
      hidden.push_back(result.last_hidden);
      cells.push_back(result.last_cell);
    }
  }
  const Value all = ops::stack(outputs, 1);
  return {batch_first ? ops::move_axis(all, 2, 0) : all, swap_layout(ops::stack(hidden, 0)),
          cell == ops::Cell::Lstm ? swap_layout(ops::stack(cells, 0)) : Value()};
}

}  // namespace

Operators recurrent_operators() {
  return {
      {"GRU", SNUGRT_BUILD(recurrent(c, ops::Cell::Gru, {"Sigmoid", "Tanh"}))},
      {"LSTM", SNUGRT_BUILD(recurrent(c, ops::Cell::Lstm, {"Sigmoid", "Tanh", "Tanh"}))},
      {"DynamicQuantizeLSTM", SNUGRT_BUILD(recurrent(c, ops::Cell::Lstm, {"Sigmoid", "Tanh", "Tanh"}, true)),
       kMicrosoft},
      {"RNN", SNUGRT_BUILD(recurrent(c, ops::Cell::Plain, {"Tanh"}))},
  };
}

}  // namespace snugrt::onnx
