// One product for queries, keys and values fills the device better than three.
#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "compiler/bytes_of.h"
#include "compiler/passes/access.h"
#include "compiler/passes/passes.h"
#include "ops/elementwise.h"
#include "ops/values.h"
#include "ops/views.h"
#include "sym/shape.h"

namespace snugrt::compiler {
namespace {

// Enough Maps for a bias, a norm and a rotary embedding on each operand.
constexpr std::size_t kMaxSearched = 48;
// So large a product fills the device alone, and with a result of its own it can be normed or rotated in place.
constexpr double kAmpleMultiplications = 3e10;

// A product with constant weights, and the bias that follows it.
struct Projection {
  const ir::Node* product = nullptr;
  ValueId result = -1;  // With the bias, if there is one.
  ops::Index element;   // The row and column of the product that the result's element comes from.
  ValueId bias = -1;
};

struct Group {
  std::vector<Projection> members;
  ir::Value joined;
};

const ir::Node* only_user(const GraphIndex& index, ValueId value) {
  return index.users(value).size() == 1 ? index.users(value)[0] : nullptr;
}

Projection with_bias(const GraphIndex& index, const ir::Node& product) {
  const ValueId output = product.outputs[0];
  const Shape& shape = index.type(output).shape;
  Projection bare{&product, output, sym::loop_variables(shape)};
  const ir::Node* user = only_user(index, output);
  if (user != nullptr && user->as<ir::Map>() != nullptr && index.view(user->outputs[0]) != nullptr)
    user = only_user(index, user->outputs[0]);
  if (user == nullptr || user->as<ir::Map>() == nullptr || index.block(user->outputs[0]) != index.block(output))
    return bare;

  const ValueId result = user->outputs[0];
  std::optional<BinaryAccess> sum = as_binary(index, {result, sym::loop_variables(index.type(result).shape)});
  if (!sum || sum->op != ir::Op::Add) return bare;
  if (sum->left.value != output) std::swap(sum->left, sum->right);
  const Shape& bias_shape = index.type(sum->right.value).shape;
  const bool by_column = sum->left.value == output && index.is_constant(sum->right.value) &&
                         sym::product(bias_shape) == shape[1] &&
                         sym::flatten(sum->right.index, bias_shape) == sum->left.index[1];
  return by_column ? Projection{&product, result, sum->left.index, sum->right.value} : bare;
}

// The products that feed an Attention through elementwise work, by their left operand.
std::map<ValueId, std::set<ValueId>> find_products(const GraphIndex& index, const ir::Node& attention) {
  std::map<ValueId, std::set<ValueId>> products;
  std::vector<ValueId> found(attention.inputs.begin(), attention.inputs.begin() + 3);
  for (std::size_t next = 0; next < std::min(found.size(), kMaxSearched); ++next) {
    const ValueId value = found[next];
    const ir::Node* node = index.producer(value);
    if (node == nullptr || index.is_constant(value) || index.block(value) != index.block(attention.outputs[0]))
      continue;
    if (node->as<ir::Map>() != nullptr) found.insert(found.end(), node->inputs.begin(), node->inputs.end());
    if (node->as<ir::MatMul>() != nullptr && index.type(value).rank() == 2 && index.is_constant(node->inputs[1]) &&
        !index.is_quantised(node->inputs[1]))
      products[node->inputs[0]].insert(value);
  }
  return products;
}

ir::Value join(const Group& group, Rewriter& rewriter) {
  std::vector<ir::Value> weights;
  std::vector<ir::Value> biases;
  bool biased = false;
  for (const Projection& member : group.members) {
    // Rows of weights, as models store them, so that joining only appends.
    const ir::Value rows = weights.emplace_back(ops::transpose(rewriter[member.product->inputs[1]], {1, 0}));
    biases.push_back(member.bias >= 0 ? ops::reshape(rewriter[member.bias], {rows.dim(0)})
                                      : ops::full(rewriter.builder(), rows.dtype(), {rows.dim(0)}, 0));
    biased = biased || member.bias >= 0;
  }
  const ir::Node& first = *group.members[0].product;
  const std::vector<ir::Value> operands{rewriter[first.inputs[0]], ops::transpose(ops::concat(weights, 0), {1, 0})};
  rewriter.builder().set_source(first.source);
  const ir::Value product =
      rewriter.builder().add(ir::MatMul{}, operands, {operands[0].dtype(), {operands[0].dim(0), operands[1].dim(1)}});
  return biased ? ops::apply(ir::Op::Add, product, ops::concat(biases, 0)) : product;
}

}  // namespace

ir::Graph join_projections(const ir::Graph& graph, const Hints& hints, std::int64_t max_bytes) {
  const GraphIndex index(graph);
  std::vector<Group> groups;
  std::unordered_map<ValueId, std::size_t> group_of;
  std::set<ValueId> taken;
  for_each_node(graph.main, [&](const ir::Node& node, const ir::Block&) {
    if (node.as<ir::Attention>() == nullptr) return;
    for (auto& [input, products] : find_products(index, node)) {
      const auto elements = static_cast<double>(hints(sym::product(index.type(input).shape)));
      std::erase_if(products, [&](ValueId product) {
        const auto columns = static_cast<double>(hints(index.type(product).shape[1]));
        return taken.contains(product) || elements * columns > kAmpleMultiplications;
      });
      Group group;
      std::int64_t bytes = 0;
      for (const ValueId product : products) {
        group.members.push_back(with_bias(index, *index.producer(product)));
        bytes += bytes_of(index.type(index.producer(product)->inputs[1])).offset();
      }
      if (products.size() < 2 || bytes > max_bytes) continue;
      max_bytes -= bytes;
      taken.insert(products.begin(), products.end());
      for (const Projection& member : group.members) group_of[member.result] = groups.size();
      groups.push_back(std::move(group));
    }
  });
  if (groups.empty()) return graph;

  return Rewriter::run(graph, [&](const ir::Node& node, Rewriter& rewriter) -> std::optional<ir::Value> {
    const ValueId value = node.outputs[0];
    if (!group_of.contains(value)) return std::nullopt;
    Group& group = groups[group_of[value]];
    if (!group.joined) group.joined = join(group, rewriter);
    Expr first_column;
    auto member = group.members.begin();
    for (; member->result != value; ++member) first_column += index.type(member->product->outputs[0]).shape[1];
    return ops::reindex(group.joined, index.type(value).shape, [&](const ops::Index&) {
      return ops::Index{member->element[0], first_column + member->element[1]};
    });
  });
}

}  // namespace snugrt::compiler
