#pragma once

#include <functional>
#include <optional>

#include "compiler/passes/rewrite.h"
#include "ops/map.h"

// Following an element back through the nodes that made it, for passes that look for a pattern.
namespace snugrt::compiler {

using sym::Expr;
using sym::Shape;

/// An element of a value, in terms of some loop variables.
struct Access {
  ValueId value = -1;
  ops::Index index;

  friend bool operator==(const Access&, const Access&) = default;
};

/// `index` with loop variable i replaced by variables[i].
ops::Index substituted(const ops::Index& index, const ops::Index& variables);

/// Computes an element of a Map in `point`. `load` gives each element that the Map reads, under its guards.
using Loader = std::function<ir::Scalar(const Access&, const Shape& guards)>;
ir::Scalar expand_map(const GraphIndex& index, ops::Point& point, const Access& at, const Shape& guards,
                      const Loader& load);

/// The same element in the value that a chain of views starts from.
Access through_views(const GraphIndex& index, Access access);

/// The same element in a part of `concat`, if it provably always lies in that part.
std::optional<Access> through_concat(const ir::Graph& graph, const ir::Node& concat, ops::Index at);

/// The element as `op` of two others, if a Map defines it so.
struct BinaryAccess {
  ir::Op op = ir::Op::Add;
  Access left;
  Access right;
};
std::optional<BinaryAccess> as_binary(const GraphIndex& index, const Access& access);

/// The register that `reg` is, but for roundings to halves.
ir::Reg before_rounding(const ir::BodyBuilder& body, ir::Reg reg);

/// The number that every element of a float value holds, if there is one.
std::optional<double> uniform_real(const GraphIndex& index, ValueId value);

/// The view, in the new graph, whose element at the loop variables of `shape` is `access`.
ir::Value view_of(Rewriter& rewriter, const Access& access, const sym::Shape& shape);

}  // namespace snugrt::compiler
