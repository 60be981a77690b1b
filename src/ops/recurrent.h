#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "ops/control.h"
#include "ops/quantize.h"

namespace snugrt::ops {

/// ops::loop with no condition: `count` times over.
Values repeat(GraphBuilder& graph, const Expr& count, const Values& carried,
              const std::function<Values(const Expr& iteration, const Values& carried)>& body);

enum class Cell : std::uint8_t { Plain, Gru, Lstm };
using Activation = std::function<Scalar(const Scalar&)>;

/// One direction of one layer. Gates lie along the rows of the weights in ONNX's order: update, reset, hidden for a
/// GRU; input, output, forget, cell for an LSTM.
struct RecurrentLayer {
  Cell cell = Cell::Plain;
  Value input_weight;  ///< [gates * hidden, input]
  Value state_weight;  ///< [gates * hidden, hidden]
  /// The rest of the tensors may be absent.
  Value input_bias;
  Value state_bias;
  Value peepholes;  ///< LSTM only: [3 * hidden], for the input, output and forget gates.
  Value first_hidden;
  Value first_cell;
  /// LSTM only. If present, the weights are 8-bit integers, and what they multiply is quantised to fit its own range. A
  /// vector of parameters runs along the rows.
  Quantization of_input_weight;
  Quantization of_state_weight;
  /// One for a plain cell; for the gates, then the candidate; and for an LSTM, its output.
  std::vector<Activation> activations;
  std::optional<double> clip;
  bool reverse = false;
  bool reset_after_product = false;  ///< GRU only.
  bool coupled_forget = false;       ///< LSTM only: the forget gate is 1 less the input gate.
};

struct RecurrentResult {
  Value outputs;  ///< [steps, batch, hidden]; zeros past each sequence's length.
  Value last_hidden;
  Value last_cell;  ///< LSTM only.
};

/// x is [steps, batch, input]. `lengths`, over the batch, may be absent. Several directions share one loop, and so its
/// kernels: they must not be quantised, and may differ only in the values of their tensors and in `reverse`.
std::vector<RecurrentResult> recurrent(Value x, Value lengths, std::span<const RecurrentLayer> directions);

}  // namespace snugrt::ops
