// Recognises attention that an exporter spelled out.
#include <algorithm>
#include <set>

#include "compiler/passes/access.h"
#include "compiler/passes/passes.h"
#include "ops/products.h"
#include "ops/reduce.h"
#include "ops/views.h"
#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::compiler {
namespace {

using ir::Code;
using ir::Scalar;
using ops::Index;

// How many Maps may lie between a product and the softmax.
constexpr int kMaxDepth = 12;
constexpr int kMaxSplices = 64;
constexpr std::int64_t kMaxHeads = 256;
enum Axis : std::uint8_t { kBatch, kHead, kQuery, kKey };

// Compares with what ops::softmax builds, so that the definition stays in one place.
bool is_softmax_of_rows(const GraphIndex& index, ValueId value) {
  const ir::Node* node = index.producer(value);
  if (node == nullptr || node->as<ir::Map>() == nullptr || node->inputs.size() != 3) return false;
  const ValueId scores = node->inputs[0];
  if (index.made_by<ir::Reduce>(node->inputs[1]) == nullptr || index.made_by<ir::Reduce>(node->inputs[2]) == nullptr ||
      index.type(scores) != index.type(value) || index.type(value).rank() == 0 || !is_float(index.type(value).dtype))
    return false;
  ir::GraphBuilder model;
  const ir::Node& expected = *model.producer(ops::softmax(model.input("", index.type(scores)), -1));
  if (expected.inputs.size() != 3 || *body_of(expected) != *body_of(*node)) return false;
  const auto same_operand = [&](ValueId actual, ValueId wanted) {
    return actual == node->inputs[std::ranges::find(expected.inputs, wanted) - expected.inputs.begin()];
  };
  const auto same_reduction = [&](int slot) {
    const ir::Node& actual = *index.producer(node->inputs[slot]);
    const ir::Node& wanted = *model.producer({model, expected.inputs[slot]});
    const ir::Reduce& found = *actual.as<ir::Reduce>();
    const auto* reduce = wanted.as<ir::Reduce>();
    return reduce != nullptr && found.op == reduce->op && found.extents == reduce->extents &&
           found.body == reduce->body && std::ranges::equal(actual.inputs, wanted.inputs, same_operand);
  };
  return same_reduction(1) && same_reduction(2);
}

// The Maps through which a value follows from one source.
class Path {
 public:
  Path(const GraphIndex& index, ValueId end, const std::function<bool(ValueId)>& is_source) : index_(index) {
    std::set<ValueId> near{end};
    for (int depth = 0; depth < kMaxDepth; ++depth) {
      for (const ValueId value : std::set(near)) {
        if (index.made_by<ir::Map>(value) == nullptr || is_source(value)) continue;
        near.insert(index.producer(value)->inputs.begin(), index.producer(value)->inputs.end());
      }
      if (const auto found = std::find_if(near.begin(), near.end(), is_source); found != near.end()) {
        source_ = *found;
        break;
      }
    }
    values_.insert(source_);
    for (const ValueId value : near) {
      if (index.made_by<ir::Map>(value) == nullptr) continue;
      const std::vector<ValueId>& inputs = index.producer(value)->inputs;
      if (std::any_of(inputs.begin(), inputs.end(), [&](ValueId id) { return has(id); })) values_.insert(value);
    }
  }

  ValueId source() const { return source_; }
  bool has(ValueId value) const { return values_.contains(value); }

  /// Whether nothing needs a value of the path but the path itself and `readers`.
  bool is_private(const std::vector<const ir::Node*>& readers) const {
    return std::all_of(values_.begin(), values_.end(), [&](ValueId value) {
      const std::vector<const ir::Node*>& users = index_.users(value);
      return std::all_of(users.begin(), users.end(), [&](const ir::Node* user) {
        return user != nullptr && (std::find(readers.begin(), readers.end(), user) != readers.end() ||
                                   (user->outputs.size() == 1 && has(user->outputs[0])));
      });
    });
  }

  /// The element, with the Accumulator for the source's, and the one index at which the source was read.
  std::optional<std::pair<Scalar, Index>> expand(ops::Point& point, Rewriter& rewriter, const Access& end) const {
    std::vector<Index> reads;
    int splices = 0;
    bool guarded = false;
    const Loader element = [&](const Access& at, const Shape& guards) {
      if (at.value == source_) {
        guarded = guarded || !guards.empty();
        if (reads.empty() || reads[0] != at.index) reads.push_back(at.index);
        return point.accumulator();
      }
      const bool is_number = uniform_real(index_, through_views(index_, at).value).has_value();
      if ((!has(at.value) && !is_number) || ++splices > kMaxSplices)
        return point.load(rewriter[at.value], at.index, guards);
      return expand_map(index_, point, at, guards, element);
    };
    const Scalar result = element(end, {});
    if (reads.size() != 1 || guarded || splices > kMaxSplices) return std::nullopt;
    return std::pair(result, reads[0]);
  }

 private:
  const GraphIndex& index_;
  ValueId source_ = -1;
  std::set<ValueId> values_;
};

bool is_accumulator(const ir::BodyBuilder& body, ir::Reg reg) {
  return body[before_rounding(body, reg)].code == Code::Accumulator;
}

// Exporters write PyTorch's rule for fully masked rows as: where(isnan(p), 0, p).
bool is_nan_guard(const ir::BodyBuilder& body, ir::Reg reg) {
  reg = before_rounding(body, reg);
  if (body[reg].code != Code::Apply || body[reg].op != ir::Op::Select) return false;
  const auto& [zero, kept, condition] = body[reg].args;
  const ir::Instruction& test = body[condition];
  return body[zero].code == Code::Constant && body[zero].number.real() == 0 && is_accumulator(body, kept) &&
         test.code == Code::Apply && test.op == ir::Op::NotEqual && test.args[0] == test.args[1] &&
         is_accumulator(body, test.args[0]);
}

bool uses(std::span<const Expr> index, int variable) {
  return std::any_of(index.begin(), index.end(), [&](const Expr& e) {
    return sym::depends_on_loop(e, variable) || sym::has_kind(e, sym::AtomKind::Data);
  });
}

bool divides_variables(const Index& index) {
  return std::any_of(index.begin(), index.end(), [](const Expr& e) {
    return sym::has_kind(e, sym::AtomKind::FloorDiv) || sym::has_kind(e, sym::AtomKind::Mod);
  });
}

// Moves a constant factor on queries or keys into `scale`, so that their projection's result is read as it lies.
Access without_factors(const GraphIndex& index, Access access, double& scale) {
  access = through_views(index, std::move(access));
  while (const std::optional<BinaryAccess> binary = as_binary(index, access)) {
    const std::optional<double> left = uniform_real(index, binary->left.value);
    const std::optional<double> right = uniform_real(index, binary->right.value);
    if (right && (binary->op == ir::Op::Mul || binary->op == ir::Op::Div)) {
      scale *= binary->op == ir::Op::Mul ? *right : 1 / *right;
      access = binary->left;
    } else if (left && binary->op == ir::Op::Mul) {
      scale *= *left;
      access = binary->right;
    } else {
      break;
    }
  }
  return access;
}

Index matrix_element(const Shape& matrices, const Index& at, const Expr& heads) {
  Index index = sym::unflatten(at[kBatch] * heads + at[kHead], {matrices.begin(), matrices.end() - 2});
  index.insert(index.end(), {at[2], at[3]});
  return index;
}

// The batch and the heads. Where a model has joined them into one axis, the layout of the values shows the heads.
Shape batch_and_heads(const GraphIndex& index, ValueId values) {
  const Shape& shape = index.type(values).shape;
  const Expr matrices = sym::product(std::span(shape).first(shape.size() - 2));
  if (shape.size() > 3) return {sym::product(std::span(shape).first(shape.size() - 3)), shape[shape.size() - 3]};
  for (std::int64_t heads = 1; heads <= kMaxHeads; ++heads) {
    const std::optional<Expr> batch = sym::exact_quotient(matrices, heads);
    if (!batch) continue;
    const Index at = sym::loop_variables({*batch, heads, shape[shape.size() - 2], shape.back()});
    if (!divides_variables(through_views(index, {values, matrix_element(shape, at, heads)}).index))
      return {*batch, heads};
  }
  return {matrices, 1};
}

// Undoes the repetition of keys and values for groups of heads.
void share_heads(Access& keys, Shape& key_shape, Access& values, Shape& value_shape) {
  const std::int64_t heads = key_shape[kHead].constant().value_or(0);
  for (std::int64_t group = std::min(heads, kMaxHeads); group > 1; --group) {
    if (heads % group != 0) continue;
    const auto by_group = [&](const Access& access, Shape shape) {
      shape[kHead] = heads / group;
      Index at = sym::loop_variables(shape);
      at[kHead] = at[kHead] * group + sym::loop_variable(4, group);
      return substituted(access.index, at);
    };
    const Index key = by_group(keys, key_shape);
    const Index value = by_group(values, value_shape);
    if (uses(key, 4) || uses(value, 4)) continue;
    keys.index = key;
    values.index = value;
    key_shape[kHead] = value_shape[kHead] = heads / group;
    return;
  }
}

// A mask whose length has a name of its own leaves the rows with an extent that is only required to be the keys'.
bool are_equal(const ir::Block& block, const Expr& a, const Expr& b) {
  return a == b || std::ranges::any_of(block.nodes, [same = sym::equal(a, b)](const ir::Node& node) {
           return node.as<ir::Require>() != nullptr && node.as<ir::Require>()->condition == same;
         });
}

std::optional<ir::Value> as_attention(const ir::Node& mixing, Rewriter& rewriter) {
  const GraphIndex& index = rewriter.index();
  const ir::TensorType& type = index.type(mixing.outputs[0]);
  const Shape& weights_shape = index.type(mixing.inputs[0]).shape;
  if (index.is_constant(mixing.inputs[1])) return std::nullopt;

  const Path weights(index, mixing.inputs[0], [&](ValueId value) { return is_softmax_of_rows(index, value); });
  if (weights.source() < 0 || !weights.is_private({&mixing})) return std::nullopt;
  const ir::Node& softmax = *index.producer(weights.source());
  const Expr& keys = weights_shape.back();
  const Path scores(index, softmax.inputs[0], [&](ValueId value) {
    return index.made_by<ir::MatMul>(value) != nullptr && index.type(value).dtype == type.dtype;
  });
  if (scores.source() < 0 || index.block(scores.source()) != index.block(mixing.outputs[0]) ||
      !are_equal(*index.block(mixing.outputs[0]), index.type(weights.source()).shape.back(), keys) ||
      !scores.is_private({&softmax, index.producer(softmax.inputs[1]), index.producer(softmax.inputs[2])}))
    return std::nullopt;

  Shape space = batch_and_heads(index, mixing.inputs[1]);
  space.insert(space.end(), weights_shape.end() - 2, weights_shape.end());
  ops::Point probe(space);
  const auto weight =
      weights.expand(probe, rewriter, {mixing.inputs[0], matrix_element(weights_shape, probe.at(), space[kHead])});
  if (!weight) return std::nullopt;
  const Index& row = weight->second;
  const bool guarded = is_nan_guard(probe, weight->first.reg());
  if ((!guarded && !is_accumulator(probe, weight->first.reg())) || row.back() != probe.at()[kKey] ||
      uses(std::span(row).first(row.size() - 1), kKey))
    return std::nullopt;

  ops::Point point(space);
  const auto score = scores.expand(point, rewriter, {softmax.inputs[0], row});
  if (!score) return std::nullopt;
  Index query = score->second;
  Index key = score->second;
  query.pop_back();
  key.erase(key.end() - 2);
  if (uses(query, kKey) || uses(key, kQuery)) return std::nullopt;

  const ir::Node& product = *index.producer(scores.source());
  const Shape query_shape{space[kBatch], space[kHead], space[kQuery], index.type(product.inputs[0]).shape.back()};
  Shape key_shape{space[kBatch], space[kHead], keys, query_shape[3]};
  Shape value_shape{space[kBatch], space[kHead], keys, type.shape.back()};
  const Index key_at = sym::loop_variables(key_shape);
  query.push_back(key_at[3]);
  key = substituted(key, {key_at[kBatch], key_at[kHead], 0, key_at[2]});
  key.insert(key.end() - 1, key_at[3]);

  double scale = 1;
  const Access q = without_factors(index, {product.inputs[0], query}, scale);
  Access k = without_factors(index, {product.inputs[1], key}, scale);
  Access v = through_views(index, {mixing.inputs[1], matrix_element(index.type(mixing.inputs[1]).shape,
                                                                    sym::loop_variables(value_shape), space[kHead])});
  share_heads(k, key_shape, v, value_shape);

  const ir::Body body = point.finish(score->first);
  const auto score_of = [&](ops::Point& at, const Scalar& dot) {
    const auto resolve = [&](ir::Instruction& step) -> std::optional<Scalar> {
      if (step.code == Code::Accumulator) return dot * scale;
      if (step.code == Code::Load) return at.load(point.inputs()[step.slot], step.index, step.guards);
      return std::nullopt;
    };
    return at.splice(body, at.at(), {}, resolve).value();
  };
  const ir::Value result =
      ops::attention(view_of(rewriter, q, query_shape), view_of(rewriter, k, key_shape),
                     view_of(rewriter, v, value_shape), {.score = score_of, .zero_empty_rows = guarded});
  return ops::reshape(result, type.shape);
}

}  // namespace

ir::Graph recognize_attention(const ir::Graph& graph) {
  return Rewriter::run(graph, [](const ir::Node& node, Rewriter& rewriter) {
    return node.as<ir::MatMul>() != nullptr ? as_attention(node, rewriter) : std::nullopt;
  });
}

}  // namespace snugrt::compiler
