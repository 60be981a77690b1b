#include "compiler/hints.h"

#include <algorithm>

#include "sym/transform.h"

namespace snugrt::compiler {
namespace {

constexpr std::int64_t kGuessFromData = 16;

// A first axis is a batch, and the last two of an image's four are its sides; the rest are taken for lengths.
std::int64_t guess(int axis, int rank) { return axis == 0 && rank > 1 ? 1 : rank == 4 && axis >= 2 ? 224 : 128; }

}  // namespace

Hints::Hints(const ir::Graph& graph, const std::map<int, std::int64_t>& given)
    : values_(graph.symbols.size(), kGuessFromData), bound_by_input_(graph.symbols.size()) {
  for (const ir::ValueId input : graph.main.parameters) {
    const ir::TensorType& type = graph.types[input];
    for (int axis = 0; axis < type.rank(); ++axis) {
      const sym::Atom* symbol = type.shape[axis].as_atom();
      if (symbol == nullptr || bound_by_input_[symbol->id]) continue;
      bound_by_input_[symbol->id] = true;
      values_[symbol->id] = given.contains(symbol->id) ? given.at(symbol->id) : guess(axis, type.rank());
    }
  }
  for (const std::int64_t value : values_) generic_values_.push_back(std::max<std::int64_t>(value, 2));
}

std::int64_t Hints::operator()(const sym::Expr& e) const { return sym::evaluate(e, values_); }
std::int64_t Hints::generic(const sym::Expr& e) const { return sym::evaluate(e, generic_values_); }

bool Hints::follows_from_inputs(const sym::Expr& e) const {
  bool follows = true;
  sym::for_each_leaf(e, [&](const sym::Atom& atom) {
    follows = follows && static_cast<std::size_t>(atom.id) < bound_by_input_.size() && bound_by_input_[atom.id];
  });
  return follows;
}

}  // namespace snugrt::compiler
