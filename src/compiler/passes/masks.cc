// Computes causal and padding masks where they are used, since a stored one grows with the square of the length.
#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "compiler/passes/access.h"
#include "compiler/passes/passes.h"
#include "ir/dependence.h"
#include "sym/transform.h"

namespace snugrt::compiler {
namespace {

using ir::Code;
using ir::Scalar;

constexpr int kQuery = 2;
constexpr int kKey = 3;
// Each of these runs for every score, so a longer rule is cheaper to load.
constexpr int kMaxInstructions = 12;
constexpr int kMaxSplices = 24;

bool is_square(const ops::Index& index) { return ir::mentions_loop(index, kQuery) && ir::mentions_loop(index, kKey); }

// Evaluates an element down to values that follow the query alone or the key alone.
class Expansion {
 public:
  Expansion(Rewriter& rewriter, ops::Point& point) : rewriter_(rewriter), point_(point) {}

  Scalar element(const Access& at, const Shape& guards) {
    const GraphIndex& index = rewriter_.index();
    const ir::Node* node = index.producer(at.value);
    const bool expands = node != nullptr && (is_square(at.index) || is_cheap(at.value));
    if (!expands || ++splices_ > kMaxSplices) return point_.load(rewriter_[at.value], at.index, guards);
    if (node->as<ir::Concat>() != nullptr) {
      if (const auto part = through_concat(index.graph(), *node, at.index)) return element(*part, guards);
    }
    if (node->as<ir::Map>() == nullptr) return point_.load(rewriter_[at.value], at.index, guards);
    return expand_map(index, point_, at, guards, std::bind_front(&Expansion::element, this));
  }

 private:
  // Positions, and what is made from no tensor at all, are cheaper to compute than to load.
  bool is_cheap(ValueId value, int depth = 4) const {
    const GraphIndex& index = rewriter_.index();
    if (index.type(value).dtype == DType::I64) return true;
    return depth > 0 && index.made_by<ir::Map>(value) != nullptr &&
           std::ranges::all_of(index.producer(value)->inputs, [&](ValueId input) {
             return index.type(input).dtype != DType::I64 && is_cheap(input, depth - 1);
           });
  }

  Rewriter& rewriter_;
  ops::Point& point_;
  int splices_ = 0;
};

// Whether the element is a constant, or varies with both the query and the key by a short rule that loads nothing
// that does.
bool follows_a_rule(Rewriter& rewriter, const Shape& space, const Access& at) {
  if (!is_square(at.index)) return false;
  ops::Point probe(space);
  const ir::Body body = probe.finish(Expansion(rewriter, probe).element(at, {}));
  ops::Index all;
  int instructions = 0;
  for (const ir::Instruction& step : body.instructions) {
    if (step.code == Code::Bound || (step.code == Code::Load && is_square(step.index))) return false;
    all.insert(all.end(), step.index.begin(), step.index.end());
    instructions += step.code == Code::Constant ? 0 : 1;
  }
  return (all.empty() || is_square(all)) && instructions <= kMaxInstructions;
}

// The score for the keys that `key` ranges over, without the comparisons of positions which that settles.
ir::Body score_at(ir::Body score, const Shape& space, const Expr& key) {
  const ops::Index at = sym::loop_variables(space);
  const auto position = [&](ir::Reg reg) -> std::optional<Expr> {
    if (score[reg].code == Code::Constant && score[reg].type == DType::I64) return score[reg].number.integer();
    if (score[reg].code != Code::Index) return std::nullopt;
    return sym::substitute_loops(score[reg].index[0], std::array{at[0], at[1], at[kQuery], key});
  };
  for (ir::Instruction& step : score.instructions) {
    if (step.code != Code::Apply || (step.op != ir::Op::Less && step.op != ir::Op::LessEqual)) continue;
    const std::optional<Expr> low = position(step.args[0]);
    const std::optional<Expr> high = position(step.args[1]);
    if (!low || !high) continue;
    const Expr margin = *high - *low - (step.op == ir::Op::Less ? 1 : 0);
    const bool holds = sym::proves_non_negative(margin);
    if (holds || sym::proves_less(margin, 0)) step = {.type = DType::Bool, .number = {holds ? 1 : 0}};
  }
  ir::BodyBuilder builder;
  return builder.finish(builder.splice(score, at));
}

// The constant that `reg` is, or adds to other terms.
double constant_term(const ir::Body& body, ir::Reg reg) {
  const ir::Instruction& step = body[reg];
  if (step.code == Code::Constant) return step.number.real();
  if (step.code == Code::Narrow) return constant_term(body, step.args[0]);
  const bool adds = step.code == Code::Apply && step.op == ir::Op::Add;
  return adds ? constant_term(body, step.args[0]) + constant_term(body, step.args[1]) : 0;
}

// Moves a causal mask from the score to key_end, so that kernels skip the keys that it hides.
void end_keys_at_diagonal(ir::Attention& attention, const Shape& space) {
  constexpr double kHiding = -65504;  // The lowest float16.
  const Expr query = sym::loop_variable(kQuery, space[kQuery]);
  const Expr distance = sym::loop_variable(kKey + 1, sym::kMaxSize);
  for (const Expr& past : {Expr(0), space[kKey] - space[kQuery]}) {
    const ir::Body hidden = score_at(attention.score, space, query + past + 1 + distance);
    ir::Body visible = score_at(attention.score, space, query + past - distance);
    const double mask = constant_term(hidden, hidden.result);
    // A finite mask hides a key only from a row in which some other is sure to stand out.
    const bool has_other_mask = std::ranges::any_of(visible.instructions, [](const ir::Instruction& step) {
      return step.code == Code::Load || step.code == Code::Index;
    });
    const bool stands_out =
        !has_other_mask && sym::proves_non_negative(past) && constant_term(visible, visible.result) == 0;
    if (!(mask <= kHiding) || !(std::isinf(mask) || stands_out)) continue;
    attention.score = std::move(visible);
    attention.key_end = sym::min(attention.key_end, sym::max(query + past + 1, 0));
    return;
  }
}

std::optional<ir::Value> with_masks_inline(const ir::Node& node, Rewriter& rewriter) {
  const GraphIndex& index = rewriter.index();
  ir::Attention attention = *node.as<ir::Attention>();
  Shape space = index.type(node.inputs[0]).shape;
  space[kKey] = index.type(node.inputs[1]).shape[2];

  // The empty values hold the slots of q, k and v.
  ops::Point point(space, {}, std::vector<ir::Value>(3));
  const auto resolve = [&](ir::Instruction& step) -> std::optional<Scalar> {
    if (step.code != Code::Load) return std::nullopt;
    const Access at{node.inputs[step.slot], step.index};
    if (follows_a_rule(rewriter, space, at)) return Expansion(rewriter, point).element(at, step.guards);
    return point.load(rewriter[at.value], at.index, step.guards);
  };
  attention.score = point.finish(point.splice(attention.score, point.at(), {}, resolve));
  if (ir::mentions_loop(attention.score, kQuery)) end_keys_at_diagonal(attention, space);
  std::vector<ir::Value> inputs = point.inputs();
  for (int slot = 0; slot < 3; ++slot) inputs[slot] = rewriter[node.inputs[slot]];
  return rewriter.builder().add(std::move(attention), inputs, index.type(node.outputs[0]));
}

}  // namespace

ir::Graph inline_masks(const ir::Graph& graph) {
  return Rewriter::run(graph, [](const ir::Node& node, Rewriter& rewriter) {
    const auto* attention = node.as<ir::Attention>();
    return attention != nullptr && attention->table == ir::KeyTable::None ? with_masks_inline(node, rewriter)
                                                                          : std::nullopt;
  });
}

}  // namespace snugrt::compiler
