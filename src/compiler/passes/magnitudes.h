#pragma once

#include <vector>

#include "compiler/passes/rewrite.h"

namespace snugrt::compiler {

/// Upper bounds on |x| that a run can work out before it has computed x, from what limits the products behind x.
///
/// A bound is an F32 value of the new graph that broadcasts to x. It grows in proportion to x, so it is loose by about
/// the square root of one product's depth. Whatever could make it much looser, such as a gate, ends it.
class Magnitudes {
 public:
  explicit Magnitudes(const ir::Graph& graph) : bounds_(graph.types.size()) {}

  /// Absent if none is known.
  ir::Value operator[](ValueId old) const { return bounds_[old]; }
  void set(ValueId old, ir::Value bound) { bounds_[old] = bound; }

  /// Carries the bounds of a Map's, Concat's or Attention's inputs over to its output.
  void follow(const ir::Node& node, Rewriter& rewriter);

 private:
  ir::Value of_map(const ir::Node& node, Rewriter& rewriter) const;
  ir::Value of_concat(const ir::Node& node, const Rewriter& rewriter) const;

  std::vector<ir::Value> bounds_;
};

/// The part of a bound that the elements at `index` need, broadcast over `shape`, whose loop variables `index` uses.
ir::Value bound_at(ir::Value bound, const std::vector<sym::Expr>& index, const sym::Shape& shape);

}  // namespace snugrt::compiler
