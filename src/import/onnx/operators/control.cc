#include <algorithm>

#include "base/error.h"
#include "import/onnx/control_flow.h"
#include "import/onnx/operators.h"
#include "ops/rearrange.h"
#include "ops/recurrent.h"
#include "ops/values.h"
#include "ops/views.h"

namespace snugrt::onnx {
namespace {

/// A loop over sequences with at most this many iterations is unrolled, so that its sequences need not exist.
constexpr std::int64_t kMaxUnrolled = 128;

Results if_node(Call& c) {
  const Graph& if_true = c.subgraph("then_branch");
  const Graph& if_false = c.subgraph("else_branch");
  return branch(c[0], c.context().condition(c[0]),
                [&](bool taken) { return c.context().run(taken ? if_true : if_false, {}); });
}

using Step = std::function<Items(const Expr&, const Items&)>;

bool is_known_true(const Item& condition) {
  return ops::constant_integers(as_tensor(condition)) == std::vector<std::int64_t>{1};
}

/// Null unless the loop is known to run `count` times.
std::optional<Items> unrolled(std::int64_t count, Items carried, const Step& step) {
  std::vector<Values> stacks;
  for (std::int64_t iteration = 0; iteration < count; ++iteration) {
    if (!is_known_true(carried.front())) return std::nullopt;
    const Items results = step(iteration, carried);
    std::copy_n(results.begin(), carried.size(), carried.begin());
    stacks.resize(results.size() - carried.size());
    for (std::size_t i = 0; i < stacks.size(); ++i) stacks[i].push_back(as_tensor(results[carried.size() + i]));
  }
  for (const Values& parts : stacks) carried.emplace_back(ops::stack(parts, 0));
  return carried;
}

Results loop(Call& c) {
  const Graph& body = c.subgraph("body");
  const Expr limit = c.optional(0) ? sym::clamp(ops::to_expr(c[0]), 0, sym::kMaxSize) : sym::kMaxSize;
  check(c.optional(0) || c.optional(1), "the loop has neither a trip count nor a condition, so it would never end");
  const Value always = ops::full(c.graph(), DType::Bool, {}, 1);
  Items carried = c.items(2);
  carried.emplace(carried.begin(), c.optional(1) ? ops::reshape(c[1], {}) : always);
  check(body.outputs.size() >= carried.size(), "the body has fewer outputs than the loop carries");

  const Step step = [&](const Expr& iteration, Items arguments) {
    arguments.emplace(arguments.begin(), ops::from_expr(c.graph(), iteration));
    Items results = c.context().run_turn(body, arguments, iteration);
    results.front() = c.optional(1) ? ops::reshape(as_tensor(results.front()), {}) : always;
    return results;
  };
  const auto is_tensor = [](const Item& item) { return std::holds_alternative<Value>(item); };
  const std::int64_t count = limit.constant().value_or(0);
  std::optional<Items> results;
  if (count > 0 && count <= kMaxUnrolled && !std::all_of(carried.begin(), carried.end(), is_tensor)) {
    results = unrolled(count, carried, step);
  }
  if (!results) results = iterate(limit, carried, step);
  return Items(results->begin() + 1, results->end());
}

/// Which axis each scanned tensor runs along, and whether backwards.
struct Scanned {
  Call::Integers axes;
  Call::Integers backwards;
};

Scanned read_scanned(Call& c, std::string_view axes, std::string_view directions, std::size_t count) {
  Scanned scanned{c.integers(axes, Call::Integers(count, 0)), c.integers(directions, Call::Integers(count, 0))};
  check(scanned.axes.size() == count && scanned.backwards.size() == count, "'{}' and '{}' must have {} values", axes,
        directions, count);
  return scanned;
}

/// The operands are the states, then the scanned inputs; the results likewise.
Values scan_once(Call& c, const Values& operands) {
  const Graph& body = c.subgraph("body");
  const std::int64_t states = std::ssize(operands) - c.positive("num_scan_inputs");
  check(states >= 0 && states <= std::ssize(body.outputs), "num_scan_inputs does not fit the inputs and the body");
  const Scanned in = read_scanned(c, "scan_input_axes", c.opset() < 9 ? "directions" : "scan_input_directions",
                                  operands.size() - states);
  const Scanned out = read_scanned(c, "scan_output_axes", "scan_output_directions", body.outputs.size() - states);

  Values inputs;
  Expr length = operands[states].dim(in.axes[0]);
  for (std::size_t i = 0; i < in.axes.size(); ++i) {
    const Value steps = ops::move_axis(operands[states + i], in.axes[i], 0);
    length = ops::require_equal(c.graph(), length, steps.dim(0), "the lengths of the scanned inputs");
    inputs.push_back(in.backwards[i] != 0 ? ops::flip(steps, 0) : steps);
  }
  const auto step = [&](const Expr& position, const Values& state) {
    Items arguments(state.begin(), state.end());
    for (const Value& input : inputs) arguments.emplace_back(ops::pick(input, 0, position));
    Values results;
    for (const Item& item : c.context().run_turn(body, arguments, position)) results.push_back(as_tensor(item));
    return results;
  };
  Values results = ops::repeat(c.graph(), length, {operands.begin(), operands.begin() + states}, step);
  for (std::size_t i = 0; i < out.axes.size(); ++i) {
    Value& stacked = results[states + i];
    stacked = ops::move_axis(out.backwards[i] != 0 ? ops::flip(stacked, 0) : stacked, 0, out.axes[i]);
  }
  return results;
}

Results scan(Call& c) {
  if (c.opset() >= 9) return scan_once(c, c.tensors());
  // In opset 8 every operand has a batch axis.
  c.refuse_input(0, "sequence_lens");
  return ops::repeat(c.graph(), c[1].dim(0), {}, [&](const Expr& entry, const Values&) {
    Values operands = c.tensors(1);
    for (Value& operand : operands) {
      ops::require_equal(c.graph(), operand.dim(0), c[1].dim(0), "the batch extents");
      operand = ops::pick(operand, 0, entry);
    }
    return scan_once(c, operands);
  });
}

const Sequence& sequence(Call& c) { return as_sequence(c.item(0)); }

Results sequence_insert(Call& c) {
  return sequence(c).inserted(c.optional(2) ? ops::to_expr(c[2]) : sequence(c).length(), c[1]);
}

Results split_to_sequence(Call& c) {
  const std::int64_t axis = c.integer("axis", 0);
  const bool keep_axis = c.flag("keepdims", true);
  if (!c.optional(1)) return ops::split_to_sequence(c[0], axis, 1, keep_axis);
  if (c[1].rank() == 0) return ops::split_to_sequence(c[0], axis, ops::to_size(c[1]), true);
  return Sequence(c.graph(), c[0].dtype(), ops::split(c[0], axis, ops::to_sizes(c[1])));
}

Results sequence_map(Call& c) {
  const Graph& body = c.subgraph("body");
  const Expr length = sequence(c).length();
  Items carried{ops::full(c.graph(), DType::Bool, {}, 1)};
  for (const ValueInfo& output : body.outputs) carried.emplace_back(Sequence(c.graph(), dtype_of(output.data_type)));

  const Step step = [&](const Expr& position, Items outputs) {
    Items arguments = c.items();
    for (Item& argument : arguments) {
      if (const auto* list = std::get_if<Sequence>(&argument)) argument = list->at(position);
    }
    const Items results = c.context().run_turn(body, arguments, position);
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Sequence& output = as_sequence(outputs[i + 1]);
      outputs[i + 1] = output.inserted(output.length(), as_tensor(results[i]));
    }
    return outputs;
  };
  const Items results =
      length.is_constant() ? unrolled(length.offset(), carried, step).value() : iterate(length, carried, step);
  return Items(results.begin() + 1, results.end());
}

bool has_element(Call& c) { return !std::holds_alternative<std::monostate>(c.item(0)); }

Results optional(Call& c) {
  c.ignore("type");
  return Items{c.item(0)};
}

Results optional_get_element(Call& c) {
  check(has_element(c), "the optional is empty");
  return c.items();
}

}  // namespace

Operators control_operators() {
  return {
      {"ConcatFromSequence", SNUGRT_BUILD(sequence(c).concatenated(c.integer("axis"), c.flag("new_axis")))},
      {"If", if_node},
      {"Loop", loop},
      {"Optional", optional},
      {"OptionalGetElement", optional_get_element},
      {"OptionalHasElement", SNUGRT_BUILD(ops::full(c.graph(), DType::Bool, {}, has_element(c)))},
      {"Scan", scan},
      {"SequenceAt", SNUGRT_BUILD(sequence(c).at(ops::to_expr(c[1])))},
      {"SequenceConstruct", SNUGRT_BUILD(Sequence(c.graph(), c[0].dtype(), c.tensors()))},
      {"SequenceEmpty", SNUGRT_BUILD(Sequence(c.graph(), c.dtype("dtype", DType::F32)))},
      {"SequenceErase", SNUGRT_BUILD(sequence(c).erased(c.optional(1) ? ops::to_expr(c[1]) : -1))},
      {"SequenceInsert", sequence_insert},
      {"SequenceLength", SNUGRT_BUILD(ops::from_expr(c.graph(), sequence(c).length()))},
      {"SequenceMap", sequence_map},
      {"SplitToSequence", split_to_sequence},
  };
}

}  // namespace snugrt::onnx
