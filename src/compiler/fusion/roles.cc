#include "compiler/fusion/roles.h"

#include <algorithm>
#include <unordered_map>

#include "compiler/folding_allowance.h"
#include "ir/views.h"
#include "sym/shape.h"

namespace snugrt::compiler {
namespace {

constexpr int kMaxInlinedInstructions = 256;
constexpr int kMaxIndexOnlyInstructions = 48;
constexpr int kMaxLookupInstructions = 10;
constexpr std::size_t kMaxInlinedParts = 4;
// Inlining recurses through views of views, which are left only where their indices were too long to compose.
constexpr int kMaxInlinedViews = 64;
// Inlining may compute an element this many times on average; padding and overlapping slices stay below it.
constexpr double kMaxRecomputation = 1.5;
// A folded constant may outgrow its sources only up to these sizes, so quantised weights stay quantised.
constexpr double kMaxDequantisedBytes = 64 << 10;
constexpr double kMaxExpandedBytes = 16 << 20;

// What the users of a value ask of it.
struct Demand {
  bool used = false;
  bool in_memory = false;
  const void* kernel = nullptr;  // The one kernel that would compute it.
  bool shared = false;
  double evaluations = 0;
  bool in_inner_loop = false;  // Of a reduction or of attention.
  int views = 0;               // Between the value and its kernel.

  void add(const Demand& other) {
    shared = shared || other.shared || (used && kernel != other.kernel);
    in_memory = in_memory || other.in_memory;
    in_inner_loop = in_inner_loop || other.in_inner_loop;
    evaluations = std::max(evaluations, other.evaluations);
    views = std::max(views, other.views);
    kernel = other.kernel;
    used = true;
  }
};

// What a value is made from, if that is only constants and indices.
struct Origin {
  double bytes = 0;
  bool quantised = false;
  int index_only_instructions = -1;  // -1 if it loads anything.
};

// Such as an embedding of positions: repeating it costs little more than loading its stored result.
bool is_lookup(const ir::Body& body) {
  return body[body.result].code == ir::Code::Load && body.size() <= kMaxLookupInstructions;
}

class RoleAssigner {
 public:
  RoleAssigner(const GraphIndex& index, const Hints& hints, const FusionOptions& options)
      : index_(index),
        hints_(hints),
        options_(options),
        roles_(index.graph().types.size()),
        demands_(roles_.size()),
        origins_(roles_.size()),
        allowance_(index) {}

  std::vector<Role> run() && {
    for_each_node(index_.graph().main, [&](const ir::Node& node, const ir::Block&) { trace_origin(node); });
    assign(index_.graph().main);
    return std::move(roles_);
  }

 private:
  double size(ValueId value) const { return count(index_.type(value).shape); }
  double bytes(ValueId value) const { return size(value) * static_cast<double>(size_of(index_.type(value).dtype)); }
  double count(const sym::Shape& shape) const {
    double total = 1;
    for (const sym::Expr& extent : shape) total *= static_cast<double>(hints_.generic(extent));
    return total;
  }

  void trace_origin(const ir::Node& node) {
    if (node.outputs.size() != 1) return;
    const ValueId value = node.outputs[0];
    Origin& origin = origins_[value];
    if (const auto* map = node.as<ir::Map>()) origin.index_only_instructions = map->body.size();
    for (const ValueId input : node.inputs) {
      const Origin& from = origins_[input];
      origin.bytes += from.bytes;
      origin.quantised = origin.quantised || from.quantised;
      const bool index_only = origin.index_only_instructions >= 0 && from.index_only_instructions >= 0;
      origin.index_only_instructions = index_only ? origin.index_only_instructions + from.index_only_instructions : -1;
    }
    if (origin.index_only_instructions > kMaxIndexOnlyInstructions) origin.index_only_instructions = -1;
    if (node.as<ir::Weight>() != nullptr || node.as<ir::Literal>() != nullptr) {
      origin = {bytes(value), size_of(index_.type(value).dtype) == 1};
    }
    origin.bytes = std::min(origin.bytes, bytes(value));
  }

  // A target made it for its own kernels, which count on repacking it.
  bool is_quantised_operand(ValueId value) const {
    return is_integer(index_.type(value).dtype) && std::ranges::any_of(index_.users(value), [&](const ir::Node* user) {
             return user != nullptr && (user->as<ir::MatMul>() != nullptr || user->as<ir::Conv>() != nullptr);
           });
  }

  bool may_fold(ValueId value) {
    if (!options_.fold_constants || !index_.is_constant(value)) return false;
    if (is_quantised_operand(value)) return true;
    const Origin& origin = origins_[value];
    const bool is_small = bytes(value) <= 2 * origin.bytes * (origin.quantised ? 0.75 : 1) ||
                          bytes(value) <= (origin.quantised ? kMaxDequantisedBytes : kMaxExpandedBytes);
    return is_small && allowance_.admit(value);
  }

  // Loading a narrower type is cheaper than loading its wide copy.
  bool only_widens(const ir::Node& node) const {
    const ir::Instruction* load = ir::view_load(node.primitive);
    return load != nullptr && size_of(load->stored) < size_of(index_.type(node.outputs[0]).dtype);
  }

  Role choose(const ir::Node& node) {
    const ValueId value = node.outputs[0];
    const Demand& demand = demands_[value];
    if (node.as<ir::Weight>() != nullptr || node.as<ir::Literal>() != nullptr) return Role::Folded;
    if (index_.view(value) != nullptr) return demand.views < kMaxInlinedViews ? Role::Inline : Role::Stored;
    if (origins_[value].index_only_instructions >= 0 && !demand.in_memory) return Role::Inline;
    if (only_widens(node) && !demand.in_memory) return Role::Inline;
    if (may_fold(value)) return Role::Folded;
    const auto* map = node.as<ir::Map>();
    const bool inlinable =
        map != nullptr || (node.as<ir::Concat>() != nullptr && node.inputs.size() <= kMaxInlinedParts);
    const bool repeats = demand.evaluations > kMaxRecomputation * size(value);
    const bool repeats_freely = map != nullptr && is_lookup(map->body) && !demand.in_inner_loop;
    if (!options_.fuse || !inlinable || demand.in_memory || demand.shared || (repeats && !repeats_freely))
      return Role::Stored;
    int& instructions = kernel_sizes_[demand.kernel];
    instructions += map != nullptr ? map->body.size() : 4 * static_cast<int>(node.inputs.size());
    return instructions <= kMaxInlinedInstructions ? Role::Inline : Role::Stored;
  }

  // A kernel in a branch or a loop takes what was computed outside from memory.
  void ask(ValueId value, Demand demand, const ir::Block& block) {
    demand.shared = demand.shared || index_.block(value) != &block;
    demands_[value].add(demand);
  }

  void pass_on(const ir::Node& node, Role role, const ir::Block& block) {
    const ValueId value = node.outputs.empty() ? -1 : node.outputs[0];
    const Demand in_memory{.in_memory = true};
    if (role == Role::Inline && index_.view(value) != nullptr) {
      Demand demand = demands_[value];
      ++demand.views;
      return ask(node.inputs[0], demand, block);
    }
    const ir::Body* body = body_of(node);
    const auto* attention = node.as<ir::Attention>();
    const bool loads = body != nullptr || node.as<ir::Concat>() != nullptr || node.as<ir::Scatter>() != nullptr ||
                       node.as<ir::While>() != nullptr;
    for (std::size_t slot = 0; slot < node.inputs.size(); ++slot) {
      const ValueId input = node.inputs[slot];
      if (!loads || (attention != nullptr && slot < (attention->table == ir::KeyTable::None ? 3 : 4))) {
        ask(input, in_memory, block);
        continue;
      }
      Demand demand = role == Role::Inline ? demands_[value] : Demand{.kernel = &node, .evaluations = size(value)};
      if (body == nullptr) {
        // Each input is read once; a stored node gives each a kernel of its own.
        demand.evaluations = size(input) * (role == Role::Inline ? demand.evaluations / std::max(size(value), 1.0) : 1);
        // An inlined Concat computes every part at every point, which is too much for a small part.
        if (role == Role::Inline)
          demand.evaluations = std::max(demand.evaluations, demands_[value].evaluations / kMaxInlinedParts);
        if (role != Role::Inline) demand.kernel = &node.inputs[slot];
      } else {
        if (const auto* reduce = node.as<ir::Reduce>()) demand.evaluations *= count(reduce->extents);
        if (attention != nullptr) demand.evaluations = scores(node);
        demand.in_inner_loop = demand.in_inner_loop || node.as<ir::Map>() == nullptr;
        demand.evaluations *= static_cast<double>(std::count_if(
            body->instructions.begin(), body->instructions.end(),
            [&](const ir::Instruction& step) { return step.code == ir::Code::Load && step.slot == slot; }));
      }
      ask(input, demand, block);
    }
  }

  double scores(const ir::Node& attention) const {
    sym::Shape shape = index_.type(attention.inputs[0]).shape;
    const bool paged = attention.as<ir::Attention>()->table == ir::KeyTable::Rows;
    shape[3] = paged ? index_.type(attention.inputs[3]).shape[1] : index_.type(attention.inputs[1]).shape[2];
    return count(shape);
  }

  void assign(const ir::Block& block) {
    for (const ValueId& result : block.results) ask(result, {.kernel = &result, .evaluations = size(result)}, block);
    for (auto node = block.nodes.rbegin(); node != block.nodes.rend(); ++node) {
      const bool computes_one = node->outputs.size() == 1 && node->blocks.empty();
      const Role role = !computes_one ? Role::Stored : demands_[node->outputs[0]].used ? choose(*node) : Role::Unused;
      for (const ValueId output : node->outputs) roles_[output] = role;
      for (const ir::Block& inner : node->blocks) assign(inner);
      if (role == Role::Inline || role == Role::Stored) pass_on(*node, role, block);
    }
    for (const ValueId parameter : block.parameters) roles_[parameter] = Role::Stored;
  }

  const GraphIndex& index_;
  const Hints& hints_;
  const FusionOptions& options_;
  std::vector<Role> roles_;
  std::vector<Demand> demands_;
  std::vector<Origin> origins_;
  FoldingAllowance allowance_;
  std::unordered_map<const void*, int> kernel_sizes_;
};

}  // namespace

std::vector<Role> assign_roles(const GraphIndex& index, const Hints& hints, const FusionOptions& options) {
  return RoleAssigner(index, hints, options).run();
}

}  // namespace snugrt::compiler
