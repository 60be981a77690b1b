// The proof compares two runs: one on a whole batch, and one on a single row of it. It finds a Layout for each value,
// which says where the batch's run holds the elements of the row's run. Whatever is not understood ends the proof.
#include "compiler/row_independence.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/error.h"
#include "base/overloaded.h"
#include "compiler/passes/access.h"
#include "ir/body_builder.h"
#include "ir/views.h"
#include "sym/transform.h"

namespace snugrt::compiler {
namespace {

/// What lies at o * inner + j along `axis` in the run on row r lies at (o * batch + r) * inner + j in the batch's.
/// With no axis, the value is the same in both runs.
struct Layout {
  int axis = -1;
  Expr inner = 1;

  bool is_shared() const { return axis < 0; }
  friend bool operator==(const Layout&, const Layout&) = default;
};

/// The first extents of the inputs, taken as one size of at least 1.
class Batch {
 public:
  explicit Batch(const std::vector<int>& symbols)
      : symbols_(symbols.begin(), symbols.end()), size_(sym::size_symbol(symbols[0])) {}

  const Expr& size() const { return size_; }

  Expr in_batch(const Expr& e) const {
    if (!sym::has_kind(e, sym::AtomKind::Min) && !sym::has_kind(e, sym::AtomKind::Max)) return with_size(e, size_);
    // On the way there and back, the simplifier drops the clamps that only an empty batch needs.
    return with_size(with_size(e, size_ + 1), size_ - 1);
  }
  Expr in_row(const Expr& e) const { return with_size(e, 1); }
  bool leaves_alone(const Expr& e) const { return in_batch(e) == in_row(e); }

  /// Comparisons are spelled clamp(difference, 0, 1), where the batch as a factor changes nothing.
  Expr cancelled_in(const Expr& condition) const {
    Expr sum = condition.offset();
    for (const sym::Term& term : condition.terms()) {
      Expr product = term.coefficient;
      for (const sym::AtomRef& atom : term.factors) {
        const sym::Atom* inner = atom->kind == sym::AtomKind::Min && atom->b == 1 ? atom->a.as_atom() : nullptr;
        const bool compares = inner != nullptr && inner->kind == sym::AtomKind::Max && inner->b == 0;
        if (const auto rest = compares ? sym::exact_quotient(inner->a, size_) : std::nullopt) {
          product *= sym::clamp(*rest, 0, 1);
        } else {
          product *=
              atom->is_leaf() ? Expr(atom) : sym::apply(atom->kind, cancelled_in(atom->a), cancelled_in(atom->b));
        }
      }
      sum += product;
    }
    return sum;
  }

  bool fits(const Layout& layout, const Shape& shape) const {
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (in_batch(shape[axis]) != in_row(shape[axis]) * (axis == layout.axis ? size_ : 1)) return false;
    }
    return layout.is_shared() || sym::exact_quotient(in_row(shape[layout.axis]), layout.inner).has_value();
  }

 private:
  Expr with_size(const Expr& e, const Expr& size) const {
    return sym::substitute(e, [&](const sym::Atom& atom) {
      return atom.is_symbol() && symbols_.contains(atom.id) ? std::optional(size) : std::nullopt;
    });
  }

  std::set<int> symbols_;
  Expr size_;
};

/// A point of an iteration space in the row's run, and the point that stands for it in the batch's.
class Twins {
 public:
  /// `layout` fits `space`.
  Twins(const Batch& batch, const Layout& layout, const Shape& space) : batch_(batch), axis_(layout.axis) {
    if (layout.is_shared()) return;
    const int unused = static_cast<int>(space.size());
    const Expr outer = sym::loop_variable(unused, batch.in_row(space[axis_]) / layout.inner);
    const Expr within = sym::loop_variable(unused + 1, layout.inner);
    row_ = sym::loop_variable(unused + 2, batch.size());
    along_in_row_ = outer * layout.inner + within;
    along_in_batch_ = (outer * batch.size() + row_) * layout.inner + within;
  }

  bool agree(const Expr& e) const { return in_batch(e) == in_row(e); }

  bool agree_on_guard(const Expr& e) const {
    return agree(e) || (sym::proves_non_negative(in_row(e)) && batch_.in_batch(sym::min(in_batch(e), 0)) == 0);
  }

  /// Whether both read the same element of a value.
  bool agree_on_load(const std::vector<Expr>& index, const Layout& layout, const Shape& shape) const {
    for (int axis = 0; axis < std::ssize(index); ++axis) {
      if (axis != layout.axis && !agree(index[axis])) return false;
    }
    if (layout.is_shared()) return true;
    if (axis_ < 0) return false;
    const Expr own = in_row(index[layout.axis]);
    const Expr outer = batch_.in_row(shape[layout.axis]) == layout.inner ? 0 : own / layout.inner;
    return in_batch(index[layout.axis]) == own + (outer * (batch_.size() - 1) + row_) * layout.inner;
  }

 private:
  Expr in_batch(const Expr& e) const { return at(batch_.in_batch(e), along_in_batch_); }
  // The variable goes first, as it would vanish with its extent.
  Expr in_row(const Expr& e) const { return batch_.in_row(at(e, along_in_row_)); }

  Expr at(const Expr& e, const Expr& position) const {
    return sym::substitute(e, [&](const sym::Atom& atom) {
      return atom.kind == sym::AtomKind::Loop && atom.id == axis_ ? std::optional(position) : std::nullopt;
    });
  }

  const Batch& batch_;
  int axis_;
  Expr row_;
  Expr along_in_row_;
  Expr along_in_batch_;
};

class Proof {
 public:
  Proof(const ir::Graph& graph, Batch batch) : graph_(graph), batch_(std::move(batch)), layouts_(graph.types.size()) {}

  /// Throws Error at the first obstacle.
  void run() {
    const Layout rows{0};
    for (std::size_t i = 0; i < graph_.input_names.size(); ++i) {
      check(assign(graph_.main.parameters[i], rows), "input '{}' has its first extent twice", graph_.input_names[i]);
    }
    follow(graph_.main);
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i) {
      const ir::Output& output = graph_.outputs[i];
      const ValueId value = graph_.main.results[i];
      check(output.updates_input < 0, "output '{}' overwrites an input", output.name);
      check(!shape(value).empty() && batch_.in_batch(shape(value)[0]) == batch_.size() && output.padding_axes == 0 &&
                layout_of(value) == rows,
            "output '{}' does not have a row for each row of the inputs", output.name);
    }
  }

 private:
  const Shape& shape(ValueId value) const { return graph_.types[value].shape; }

  [[noreturn]] void give_up(const ir::Node& node) const {
    const ir::Node* first = &node;
    const auto is_deferred = [&](ValueId value) { return deferred_.contains(value); };
    for (auto input = std::ranges::find_if(first->inputs, is_deferred); input != first->inputs.end();
         input = std::ranges::find_if(first->inputs, is_deferred)) {
      first = deferred_.at(*input);
    }
    const std::string& name = graph_.sources[first->source];
    fail("{} may mix rows or depend on their number", name.empty() ? "a node" : "node '" + name + "'");
  }

  const Layout& layout_of(ValueId value) const {
    if (!layouts_[value]) give_up(*deferred_.at(value));
    return *layouts_[value];
  }

  bool assign(ValueId value, const Layout& layout) {
    if (!batch_.fits(layout, shape(value))) return false;
    layouts_[value] = layout;
    return true;
  }

  void follow(const ir::Block& block) {
    for (const ir::Node& node : block.nodes) {
      if (!prove(node)) give_up(node);
    }
  }

  bool prove(const ir::Node& node) {
    const auto in = [&](int at) -> const Layout& { return layout_of(node.inputs[at]); };
    const auto gives = [&](const Layout& layout) { return assign(node.outputs[0], layout); };
    const auto works_on_last_axis = [&] { return in(0).axis + 1 < std::ssize(shape(node.inputs[0])) && gives(in(0)); };
    const auto same = [&](const Expr& e) { return batch_.leaves_alone(e); };
    return std::visit(
        Overloaded{
            [&](const ir::Weight&) { return gives({}); }, [&](const ir::Literal&) { return gives({}); },
            [&](const ir::Map& map) { return prove_map(node, expanded(node, map.body, shape(node.outputs[0]))); },
            [&](const ir::Reduce& reduce) {
              Shape space = shape(node.outputs[0]);
              space.insert(space.end(), reduce.extents.begin(), reduce.extents.end());
              return std::ranges::all_of(reduce.extents, same) &&
                     find_layout(node.outputs[0], expanded(node, reduce.body, space), space);
            },
            [&](const ir::Concat& concat) {
              const std::optional<Layout>& first = layouts_[node.inputs[0]];
              const bool alike = std::ranges::all_of(node.inputs, [&](ValueId id) { return layouts_[id] == first; });
              if (!first || !alike || first->axis == concat.axis || !gives(*first)) deferred_[node.outputs[0]] = &node;
              return true;
            },
            [&](const ir::Scatter&) {
              return in(0).is_shared() && in(1).is_shared() && in(2).is_shared() && gives({});
            },
            [&](const ir::Scan&) { return works_on_last_axis(); },
            [&](const ir::Sort&) { return works_on_last_axis(); },
            [&](const ir::MatMul&) {
              const int m = static_cast<int>(shape(node.outputs[0]).size()) - 2;
              if (in(0).axis == m && in(1).is_shared()) return gives(in(0));
              if (in(0).is_shared() && in(1).axis == m + 1) return gives(in(1));
              return in(0) == in(1) && in(0).axis < m && gives(in(0));
            },
            [&](const ir::Conv& conv) {
              return in(0).axis <= 0 && in(1).is_shared() && std::ranges::all_of(conv.window.pads_before, same) &&
                     gives(in(0));
            },
            [&](const ir::Attention& attention) {
              if (attention.table != ir::KeyTable::None || in(0).axis > 0 || in(1) != in(0) || in(2) != in(0))
                return false;
              Shape space = shape(node.inputs[0]);
              space[3] = shape(node.inputs[1])[2];
              const Twins twins(batch_, in(0), space);
              return twins.agree(attention.key_end) && agree(twins, expanded(node, attention.score, space)) &&
                     gives(in(0));
            },
            [&](const ir::BindDim&) { return in(0).is_shared(); },
            [&](const ir::Require& require) { return same(batch_.cancelled_in(batch_.in_batch(require.condition))); },
            [&](const ir::If& branch) { return same(branch.condition) && prove_branches(node); },
            [&](const ir::While& loop) { return same(loop.limit) && prove_loop(node); },
            [&](const ir::HostCall&) { return false; }},
        node.primitive);
  }

  bool prove_branches(const ir::Node& node) {
    for (const ir::Block& block : node.blocks) follow(block);
    for (std::size_t at = 0; at < node.outputs.size(); ++at) {
      const Layout& layout = layout_of(node.blocks[0].results[at]);
      if (layout != layout_of(node.blocks[1].results[at]) || !assign(node.outputs[at], layout)) return false;
    }
    return true;
  }

  // The condition is a scalar, so if it has a layout both runs make as many turns.
  bool prove_loop(const ir::Node& node) {
    const ir::Block& block = node.blocks[0];
    for (std::size_t at = 0; at < node.inputs.size(); ++at) {
      if (!assign(block.parameters[at], layout_of(node.inputs[at]))) return false;
    }
    follow(block);
    for (std::size_t at = 0; at < node.outputs.size(); ++at) {
      Layout layout = layout_of(block.results[at]);
      const bool is_carried = at < node.inputs.size();
      if (is_carried && layout != layout_of(node.inputs[at])) return false;
      if (!is_carried && !layout.is_shared()) ++layout.axis;
      if (!assign(node.outputs[at], layout)) return false;
    }
    return true;
  }

  // A Map with no layout is no obstacle yet. Exporters index masks with arange(batch), which differs between the runs,
  // while what is loaded through it does not.
  bool prove_map(const ir::Node& node, ir::Body body) {
    constexpr int kLongestFormula = 64;
    const auto has = [&](ir::Code code) {
      return std::ranges::count(body.instructions, code, &ir::Instruction::code) > 0;
    };
    const bool is_tangled = std::ranges::any_of(body.instructions, [](const ir::Instruction& step) {
      return ir::complexity(step.index) > ir::kMaxIndexComplexity;
    });
    const bool can_inline = body.size() <= kLongestFormula && !has(ir::Code::Bound) && !is_tangled;
    const ValueId value = node.outputs[0];
    const bool is_proved = find_layout(value, body, shape(value));
    if (!is_proved && !can_inline) return false;
    if (!is_proved) deferred_[value] = &node;
    if (!is_proved || (can_inline && !has(ir::Code::Load))) formulas_[value] = std::move(body);
    return true;
  }

  bool find_layout(ValueId value, const ir::Body& body, const Shape& space) {
    const auto holds = [&](const Layout& layout) {
      if (!batch_.fits(layout, space) || !agree(Twins(batch_, layout, space), body)) return false;
      layouts_[value] = layout;
      return true;
    };
    const auto varying = std::ranges::find_if(space, [&](const Expr& e) { return !batch_.leaves_alone(e); });
    if (varying == space.end()) return holds({});
    const int axis = static_cast<int>(varying - space.begin());
    if (holds({axis, batch_.in_row(*varying)}) || holds({axis})) return true;
    return std::ranges::any_of(body.instructions, [&](const ir::Instruction& step) {
      return step.code == ir::Code::Load && layouts_[step.slot] && holds({axis, layouts_[step.slot]->inner});
    });
  }

  /// `body` is expanded.
  bool agree(const Twins& twins, const ir::Body& body) const {
    return std::ranges::all_of(body.instructions, [&](const ir::Instruction& step) {
      if (!std::ranges::all_of(step.guards, [&](const Expr& e) { return twins.agree_on_guard(e); })) return false;
      if (step.code != ir::Code::Load)
        return std::ranges::all_of(step.index, [&](const Expr& e) { return twins.agree(e); });
      return layouts_[step.slot] && twins.agree_on_load(step.index, *layouts_[step.slot], shape(step.slot));
    });
  }

  /// The body with ValueIds for slots, and formulas in place of the loads that have one.
  ir::Body expanded(const ir::Node& node, ir::Body body, const Shape& space) const {
    for (ir::Instruction& step : body.instructions) {
      if (step.code == ir::Code::Load) step.slot = node.inputs[step.slot];
    }
    if (std::ranges::none_of(node.inputs, [&](ValueId id) { return formulas_.contains(id) || deferred_.contains(id); }))
      return body;
    ir::BodyBuilder builder;
    const auto inline_formula = [&](ir::Instruction& step) -> std::optional<ir::Scalar> {
      if (step.code != ir::Code::Load) return std::nullopt;
      look_into_concat(step);
      const auto formula = formulas_.find(step.slot);
      if (formula == formulas_.end()) return std::nullopt;
      return builder.narrow(builder.splice(formula->second, step.index, step.guards).value(), step.stored);
    };
    return builder.finish(builder.splice(body, sym::loop_variables(space), {}, inline_formula));
  }

  /// Turns a load from a Concat that has no layout into one from its part, if that is always the same.
  void look_into_concat(ir::Instruction& load) const {
    const auto found = deferred_.find(load.slot);
    if (found == deferred_.end() || found->second->as<ir::Concat>() == nullptr) return;
    if (const std::optional<Access> part = through_concat(graph_, *found->second, load.index)) {
      load.slot = part->value;
      load.index = part->index;
    }
  }

  const ir::Graph& graph_;
  Batch batch_;
  std::vector<std::optional<Layout>> layouts_;             ///< By ValueId.
  std::unordered_map<ValueId, const ir::Node*> deferred_;  ///< The values that have none.
  std::unordered_map<ValueId, ir::Body> formulas_;
};

}  // namespace

std::optional<std::string> find_row_obstacle(const ir::Graph& graph) {
  std::vector<int> symbols;
  for (std::size_t i = 0; i < graph.input_names.size(); ++i) {
    const Shape& shape = graph.types[graph.main.parameters[i]].shape;
    if (shape.empty() || shape[0].as_atom() == nullptr)
      return fmt::format("input '{}' does not start with a variable extent", graph.input_names[i]);
    symbols.push_back(shape[0].as_atom()->id);
  }
  if (symbols.empty()) return "the model has no inputs";
  try {
    Proof(graph, Batch(symbols)).run();
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace snugrt::compiler
