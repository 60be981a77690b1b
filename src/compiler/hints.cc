#include "compiler/hints.h"

#include <algorithm>

#include "sym/transform.h"

namespace snugrt::compiler {
namespace {

constexpr std::int64_t kGuessFromData = 16;

// A first axis is a batch, and the last two of an image's four are its sides; the rest are taken for lengths.
std::int64_t guess(int axis, int rank) { return axis == 0 && rank > 1 ? 1 : rank == 4 && axis >= 2 ? 224 : 128; }

// Strides and pooling can shrink a guess to nothing, as 128 samples of audio do. Then every guess grows.
void grow_guesses(const ir::Graph& graph, const std::vector<bool>& guessed, std::vector<std::int64_t>& values) {
  constexpr std::int64_t kGrowth = 16;
  const auto count_empty = [&](const std::vector<std::int64_t>& sizes) {
    return std::count_if(graph.types.begin(), graph.types.end(), [&](const ir::TensorType& type) {
      return std::any_of(type.shape.begin(), type.shape.end(), [&](const sym::Expr& extent) {
        return sym::has_kind(extent, sym::AtomKind::FloorDiv) && sym::evaluate(extent, sizes) < 2;
      });
    });
  };
  for (auto empty = count_empty(values); empty > 0;) {
    std::vector<std::int64_t> larger = values;
    for (std::size_t id = 0; id < values.size(); ++id) larger[id] *= guessed[id] && values[id] > 1 ? kGrowth : 1;
    const auto still_empty = count_empty(larger);
    if (still_empty * 2 > empty) return;
    std::tie(values, empty) = std::tie(larger, still_empty);
  }
}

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
  std::vector<bool> guessed(values_.size(), true);
  for (const auto& [symbol, size] : given) guessed[symbol] = false;
  grow_guesses(graph, guessed, values_);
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
