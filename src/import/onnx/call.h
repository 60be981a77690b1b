#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "import/onnx/item.h"
#include "import/onnx/model.h"

namespace snugrt::onnx {

/// What an operator needs from the importer around it.
class Context {
 public:
  virtual ~Context() = default;
  virtual GraphBuilder& graph() = 0;
  virtual const Model& model() const = 0;
  virtual Value constant(const Tensor& tensor) = 0;
  /// A Bool of one element as an expression; a constant where the graph is being built for only one of its values.
  virtual Expr condition(Value flag) = 0;
  /// Builds a subgraph, which sees the names around it.
  virtual Items run(const Graph& subgraph, const Items& arguments) = 0;
  /// The same for the body of a loop.
  Items run_turn(const Graph& body, const Items& arguments, const Expr& iteration);
  /// Differs between the turns of the loops around the node being built, so that seeded draws do.
  Expr seed_for_turn(std::int32_t seed) const { return turn_ * (std::int64_t{1} << 32) + seed; }

 private:
  Expr turn_;
};

/// One use of an operator: its operands and attributes. It notes which attributes are read, so that one that the
/// operator does not implement is refused, never ignored. Whatever is missing or malformed throws Error.
class Call {
 public:
  using Integers = std::vector<std::int64_t>;
  struct Named {
    std::string_view name;
    const Attribute* value;
    bool read = false;
  };

  Call(Context& context, const Node& node, std::int64_t opset, Items inputs, std::vector<Named> attributes)
      : context_(context), node_(node), opset_(opset), inputs_(std::move(inputs)), attributes_(std::move(attributes)) {}

  Context& context() const { return context_; }
  GraphBuilder& graph() const { return context_.graph(); }
  const Node& node() const { return node_; }
  /// The version of the standard domain.
  std::int64_t opset() const { return opset_; }

  int input_count() const { return static_cast<int>(inputs_.size()); }
  int output_count() const { return static_cast<int>(node_.outputs.size()); }
  bool wants(int output) const { return output < output_count() && !node_.outputs[output].empty(); }

  const Item& item(int input) const;
  Items items(int first = 0) const;
  Value operator[](int input) const;
  /// An absent Value if the operand is left out.
  Value optional(int input) const;
  Values tensors(int first = 0) const;
  /// For an operand whose meaning is not implemented.
  void refuse_input(int input, std::string_view name) const;

  bool has(std::string_view name) const;
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> fallback = {});
  /// An integer that must be at least 1.
  std::int64_t positive(std::string_view name, std::optional<std::int64_t> fallback = {});
  bool flag(std::string_view name, bool fallback = false) { return integer(name, fallback) != 0; }
  double real(std::string_view name, std::optional<double> fallback = {});
  std::string string(std::string_view name, std::optional<std::string_view> fallback = {});
  DType dtype(std::string_view name, std::optional<DType> fallback = {});
  Integers integers(std::string_view name, Integers fallback = {});
  std::vector<double> reals(std::string_view name);
  std::vector<std::string> strings(std::string_view name);
  const Tensor& tensor(std::string_view name);
  const Graph& subgraph(std::string_view name);

  /// The enumerator at the position of the attribute's value among `spellings`. The first is the default, unless
  /// `fallback` names another.
  template <typename Enum>
  Enum choice(std::string_view name, std::initializer_list<std::string_view> spellings,
              std::optional<std::string_view> fallback = {}) {
    return static_cast<Enum>(position_among(name, spellings, fallback));
  }

  /// A list that older opsets give as an attribute and newer ones as an operand.
  std::optional<std::vector<Expr>> list(std::string_view name, int input);

  /// For an attribute that cannot change the result.
  void ignore(std::string_view name) { find(name); }
  /// For an attribute of which only the default is implemented.
  void only(std::string_view name, std::int64_t value);
  void refuse_unread_attributes() const;

 private:
  const Attribute* find(std::string_view name);
  const Attribute& required(std::string_view name);
  int position_among(std::string_view name, std::initializer_list<std::string_view> spellings,
                     std::optional<std::string_view> fallback);

  Context& context_;
  const Node& node_;
  std::int64_t opset_;
  Items inputs_;
  std::vector<Named> attributes_;
};

/// A node's outputs. Those that the node does not name may be absent.
struct Results {
  // NOLINTBEGIN(google-explicit-constructor)
  Results(Value value);
  Results(Sequence sequence);
  Results(std::initializer_list<Value> values);
  Results(const Values& values);
  Results(Items items);
  // NOLINTEND(google-explicit-constructor)

  Items items;
};

}  // namespace snugrt::onnx
