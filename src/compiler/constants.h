#pragma once

#include <functional>
#include <map>
#include <unordered_map>
#include <vector>

#include "base/hash.h"
#include "compiler/fusion/schedule.h"
#include "compiler/graph_index.h"
#include "ir/graph_builder.h"

namespace snugrt::compiler {

/// The constant buffers of a schedule, each with the small graph that makes it from source weights.
class Constants {
 public:
  Constants(const GraphIndex& index, Schedule& schedule) : index_(index), schedule_(schedule) {}

  /// The buffer that holds a constant value, dense and row-major.
  BufferId buffer_of(ValueId value);
  /// See Emission::derive_constant.
  BufferId derive(BufferId source, const View& view, const std::function<ir::Value(ir::Value)>& pack);

  /// Writes the recipes of the constants that the program's steps use.
  void write_recipes(const std::vector<bool>& used, const std::function<engine::Program(const ir::Graph&)>& compile);

 private:
  struct Derivation {
    ir::Graph graph;  ///< Its inputs are `weights`.
    std::vector<int> weights;
    Digest structure;  ///< Equal for graphs that can share a program.
    ValueId origin = -1;
  };

  BufferId add(ValueId value, const std::function<ir::Value(ir::Value)>& finish);

  const GraphIndex& index_;
  Schedule& schedule_;
  std::unordered_map<ValueId, BufferId> by_value_;
  std::map<Digest, BufferId> by_recipe_;
  std::map<BufferId, Derivation> derivations_;
};

}  // namespace snugrt::compiler
