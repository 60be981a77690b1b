#include "ops/recurrent.h"

#include "ops/arithmetic.h"
#include "ops/elementwise.h"
#include "ops/products.h"
#include "ops/rearrange.h"
#include "ops/values.h"
#include "ops/views.h"

namespace snugrt::ops {
namespace {

int gate_count(Cell cell) { return cell == Cell::Lstm ? 4 : cell == Cell::Gru ? 3 : 1; }

Value project(Value x, Value weight, const Quantization& quantization, Value bias) {
  const Value columns = move_axis(weight, -1, -2);
  return plus_optional(quantization.scale ? dynamically_quantized_matmul(x, columns, quantization) : matmul(x, columns),
                       bias);
}

/// One time step. It takes the input's share of the gates, and the state: hidden, then an LSTM's cell.
class Stepper {
 public:
  explicit Stepper(const RecurrentLayer& layer) : layer_(layer), hidden_(layer.state_weight.dim(-1)) {}

  Values operator()(Value from_input, const Values& state) const {
    if (layer_.cell == Cell::Gru) return {gru(from_input, state[0])};
    const Value gates = from_input + from_state(state[0], 0, gate_count(layer_.cell));
    return layer_.cell == Cell::Lstm ? lstm(gates, state[1]) : Values{activate(0, gates)};
  }

 private:
  Value gate(Value gates, int position) const { return narrow(gates, -1, position * hidden_, hidden_); }

  Value from_state(Value hidden, int first_gate, int gates) const {
    const auto rows = [&](Value x, int axis) {
      return x ? narrow(x, axis, first_gate * hidden_, gates * hidden_) : Value();
    };
    return project(hidden, rows(layer_.state_weight, -2), layer_.of_state_weight, rows(layer_.state_bias, -1));
  }

  Value activate(int which, Value x) const {
    return unary(x, [&](const Scalar& element) {
      return layer_.activations[which](layer_.clip ? clamp(element, -*layer_.clip, *layer_.clip) : element);
    });
  }

  Value gru(Value from_input, Value hidden) const {
    const Value recurrence = from_state(hidden, 0, layer_.reset_after_product ? 3 : 2);
    const Value update = activate(0, gate(from_input, 0) + gate(recurrence, 0));
    const Value reset = activate(0, gate(from_input, 1) + gate(recurrence, 1));
    const Value recalled = layer_.reset_after_product ? reset * gate(recurrence, 2) : from_state(reset * hidden, 2, 1);
    const Value candidate = activate(1, gate(from_input, 2) + recalled);
    return (scalar_like(update, 1) - update) * candidate + update * hidden;
  }

  Values lstm(Value gates, Value cell) const {
    const auto opened = [&](int position, Value seen) {
      const Value peep = layer_.peepholes ? gate(layer_.peepholes, position) * seen : Value();
      return activate(0, plus_optional(gate(gates, position), peep));
    };
    const Value input = opened(0, cell);
    const Value forget = layer_.coupled_forget ? scalar_like(input, 1) - input : opened(2, cell);
    const Value next = forget * cell + input * activate(1, gate(gates, 3));
    return {opened(1, next) * unary(next, layer_.activations[2]), next};
  }

  const RecurrentLayer& layer_;
  Expr hidden_;
};

}  // namespace

Values repeat(GraphBuilder& graph, const Expr& count, const Values& carried,
              const std::function<Values(const Expr&, const Values&)>& body) {
  const auto with_condition = [&](Values values) {
    values.insert(values.begin(), full(graph, DType::Bool, {}, 1));
    return values;
  };
  const Values results = loop(count, with_condition(carried), [&](const Expr& iteration, const Values& state) {
    return with_condition(body(iteration, {state.begin() + 1, state.end()}));
  });
  // The loop never stops early, so its stacks have a known length.
  Values outputs(results.begin() + 1, results.end());
  for (std::size_t i = carried.size(); i < outputs.size(); ++i) {
    outputs[i] = reshape(outputs[i], with(outputs[i].shape(), 0, count));
  }
  return outputs;
}

std::vector<RecurrentResult> recurrent(Value x, Value lengths, std::span<const RecurrentLayer> directions) {
  GraphBuilder& graph = x.graph();
  expect_rank(x, 3, "the input");
  const Cell cell = directions[0].cell;
  const Shape state_shape{x.dim(1), directions[0].state_weight.dim(-1)};
  const Expr rows = gate_count(cell) * state_shape[1];
  for (const RecurrentLayer& one : directions) {
    require_shape(one.input_weight, {rows, x.dim(2)}, "the input weight");
    require_shape(one.state_weight, {rows, state_shape[1]}, "the recurrence weight");
  }
  if (lengths) require_shape(lengths, {x.dim(1)}, "the sequence lengths");

  // Several directions lie along a new first axis.
  const bool several = directions.size() > 1;
  const auto together = [&](const std::function<Value(const RecurrentLayer&)>& matrices) {
    Values parts;
    for (const RecurrentLayer& one : directions) parts.push_back(matrices(one));
    return several && parts[0] ? stack(parts, 0) : parts[0];
  };
  const auto in_time_order = [&](const RecurrentLayer& one, Value steps) {
    return !one.reverse ? steps : lengths ? reverse_sequences(steps, lengths, 1, 0) : flip(steps, 0);
  };
  const auto first = [&](Value given) {
    return given ? reshape(given, state_shape) : full(graph, x.dtype(), state_shape, 0);
  };
  const auto as_row = [](Value vector) { return vector ? unsqueeze(vector, {0}) : vector; };

  RecurrentLayer layer = directions[0];
  layer.state_weight = together([](const RecurrentLayer& one) { return one.state_weight; });
  layer.state_bias = together([&](const RecurrentLayer& one) { return as_row(one.state_bias); });
  layer.peepholes = together([&](const RecurrentLayer& one) { return as_row(one.peepholes); });
  Values state{together([&](const RecurrentLayer& one) { return first(one.first_hidden); })};
  if (cell == Cell::Lstm) state.push_back(together([&](const RecurrentLayer& one) { return first(one.first_cell); }));
  const Value from_input = together([&](const RecurrentLayer& one) {
    return project(in_time_order(one, x), one.input_weight, one.of_input_weight, one.input_bias);
  });

  const Values results = repeat(graph, x.dim(0), state, [&](const Expr& step, const Values& before) {
    Values after = Stepper(layer)(pick(from_input, several ? 1 : 0, step), before);
    after.push_back(after.front());
    if (!lengths) return after;
    const Value active = apply(Op::Less, from_expr(graph, step), convert(unsqueeze(lengths, {1}), DType::I64));
    for (std::size_t i = 0; i < after.size(); ++i) {
      after[i] = where(active, after[i], i < before.size() ? before[i] : scalar_like(x, 0));
    }
    return after;
  });

  std::vector<RecurrentResult> apart;
  for (const RecurrentLayer& one : directions) {
    const auto own = [&](Value all) { return several ? pick(all, all.rank() - 3, std::ssize(apart)) : all; };
    apart.push_back(
        {in_time_order(one, own(results.back())), own(results[0]), cell == Cell::Lstm ? own(results[1]) : Value()});
  }
  return apart;
}

}  // namespace snugrt::ops
