#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <variant>
#include <vector>

#include "ops/map.h"
#include "snugrt/aten.h"
#include "sym/shape.h"

namespace snugrt::aten {

using ops::Axes;
using ops::Expr;
using ops::GraphBuilder;
using ops::Index;
using ops::Op;
using ops::Point;
using ops::Scalar;
using ops::Shape;
using ops::Value;

/// What a name stands for. Python's ints and bools are expressions; its floats are F64 tensors of rank 0.
struct Item {
  std::variant<Value, Expr> value;
  bool is_number = false;
};
using Scope = std::unordered_map<std::string, Item>;

/// One argument of a call. Each accessor throws Error if it is of another kind.
class Operand {
 public:
  Operand(const Argument& argument, const Scope& scope, GraphBuilder& graph)
      : argument_(&argument), scope_(&scope), graph_(&graph) {}

  /// False for None.
  explicit operator bool() const { return !std::holds_alternative<std::monostate>(argument_->value); }
  bool is_list() const { return std::holds_alternative<std::vector<Argument>>(argument_->value); }
  bool is_text() const { return std::holds_alternative<std::string>(argument_->value); }
  bool is_tensor() const { return item() != nullptr && !item()->is_number; }

  /// Absent for None. A number is a tensor of rank 0, and of type Bool, I64 or F64.
  Value tensor() const;
  operator Value() const { return tensor(); }  // NOLINT(google-explicit-constructor)
  /// Converted, if it is not absent.
  Value as(DType dtype) const;
  Expr expr() const;
  std::int64_t integer() const;
  bool flag() const { return integer() != 0; }
  double real() const;
  const std::string& text() const;

  /// None is an empty list, and anything else that is no list a list of one.
  std::vector<Operand> list() const;
  std::vector<Value> tensors() const;
  /// With `count`, a list of one is repeated that often, as for the strides of a window.
  Shape exprs(int count = 1) const;
  std::vector<std::int64_t> integers(int count = 1) const;

 private:
  const Item* item() const;

  const Argument* argument_;
  const Scope* scope_;
  GraphBuilder* graph_;
};

/// A node being imported.
class Call {
 public:
  Call(const Node& node, const Scope& scope, GraphBuilder& graph)
      : node_(node), scope_(scope), graph_(graph), read_(node.arguments.size()) {}

  GraphBuilder& graph() const { return graph_; }
  Operand operator[](int position);
  /// None if this overload has no such argument.
  Operand named(std::string_view name);
  Value self() { return (*this)[0]; }

  /// The type of the first result, in which PyTorch has settled promotion and any `dtype` argument.
  DType dtype() const { return node_.results.at(0).dtype; }
  int result_count() const { return static_cast<int>(node_.results.size()); }
  bool uses_result(int position) const { return !node_.results.at(position).name.empty(); }

  /// Throws Error for an argument that could change the result, and was not looked at.
  void check_all_read() const;

 private:
  const Node& node_;
  const Scope& scope_;
  GraphBuilder& graph_;
  std::vector<bool> read_;
};

/// A node's results. Those that nothing uses may be absent or left off.
struct Results {
  Results() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  Results(Value tensor) { items.emplace_back(tensor); }
  Results(const Expr& number) { items.emplace_back(number); }
  Results(const std::vector<Value>& tensors) : items(tensors.begin(), tensors.end()) {}
  // NOLINTEND(google-explicit-constructor)

  std::vector<std::variant<Value, Expr>> items;
};

/// PyTorch's torch.result_type. Operands that are None are passed over.
DType promoted_type(const std::vector<Operand>& operands);

/// The axes that a `dim` argument names; all of them if it is None or empty. A tensor of rank 0 has none.
Axes axes_of(Value x, const Operand& dim);

}  // namespace snugrt::aten
