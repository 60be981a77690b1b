#include <mutex>

#include "base/error.h"
#include "base/overloaded.h"
#include "import/onnx/limits.h"
#include "import/onnx/operators.h"
#include "ops/values.h"
#include "snugrt/custom_op.h"
#include "sym/shape.h"

namespace snugrt::onnx {
namespace {

class Registry {
 public:
  void add(const std::string& domain, const std::string& name, OpDefinition definition) {
    const std::scoped_lock lock(mutex_);
    definitions_[{domain, name}] = std::move(definition);
  }
  /// Empty if there is none.
  OpDefinition find(const Node& node) {
    const std::scoped_lock lock(mutex_);
    const auto entry = definitions_.find({node.domain, node.op});
    return entry == definitions_.end() ? nullptr : entry->second;
  }

 private:
  std::mutex mutex_;
  std::map<std::pair<std::string, std::string>, OpDefinition> definitions_;
};

Registry& registry() {
  static Registry instance;
  return instance;
}

Attribute to_attribute(const OpBuilder::Attribute& given) {
  return std::visit(Overloaded{
                        [](std::int64_t value) { return Attribute{.integers = {value}}; },
                        [](double value) { return Attribute{.reals = {value}}; },
                        [](const std::string& value) { return Attribute{.strings = {value}}; },
                        [](const Call::Integers& values) { return Attribute{.integers = values}; },
                    },
                    given);
}

class CustomCall final : public OpBuilder {
 public:
  explicit CustomCall(Call& call) : call_(call), inputs_(handles(call.items())) {}

  const Values& inputs() const override { return inputs_; }
  DType dtype(Value value) const override { return tensor(value).dtype(); }
  int rank(Value value) const override { return tensor(value).rank(); }

  std::int64_t integer(std::string_view name, std::optional<std::int64_t> fallback) override {
    return call_.integer(name, fallback);
  }
  double real(std::string_view name, std::optional<double> fallback) override { return call_.real(name, fallback); }
  std::string string(std::string_view name, std::optional<std::string_view> fallback) override {
    return call_.string(name, fallback);
  }
  std::vector<std::int64_t> integers(std::string_view name) override { return call_.integers(name); }

  Value scalar(DType dtype, double value) override { return handle(ops::full(call_.graph(), dtype, {}, value)); }
  Value list(const std::vector<std::int64_t>& values) override {
    return handle(ops::from_exprs(call_.graph(), sym::to_shape(values)));
  }

  Values call(std::string_view op, const Values& operands, const Attributes& attributes, int outputs) override {
    const Builder builder = find_operator("", op);
    check(builder != nullptr && outputs > 0, "its definition calls '{}', which is not a built-in operator", op);
    std::map<std::string_view, onnx::Attribute> converted;
    std::vector<Call::Named> named;
    for (const auto& [name, value] : attributes) named.push_back({name, &(converted[name] = to_attribute(value))});
    const Node node{.outputs = std::vector<std::string>(outputs, "output")};
    Call inner(call_.context(), node, kNewestOpset, items(operands), std::move(named));
    Items results = builder(inner).items;
    inner.refuse_unread_attributes();
    results.resize(outputs);
    return handles(results);
  }

  Values call_host(const std::string& function, const Values& operands, const std::vector<Result>& results,
                   const std::string& attributes) override {
    ops::Values tensors;
    for (const Value operand : operands) tensors.push_back(tensor(operand));
    std::vector<ir::TensorType> types;
    for (const Result& result : results) types.push_back({result.dtype, ops::to_sizes(tensor(result.shape))});
    const ops::Values outputs = call_.graph().add(ir::HostCall{function, attributes}, tensors, types, {});
    return handles({outputs.begin(), outputs.end()});
  }

  Items items(const Values& values) const {
    Items all(values.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      check(values[i].id < std::ssize(items_), "its definition uses a value from another node");
      if (values[i].id >= 0) all[i] = items_[values[i].id];
    }
    return all;
  }

 private:
  ir::Value tensor(Value value) const { return as_tensor(items({value}).front()); }

  Value handle(const Item& item) {
    if (std::holds_alternative<std::monostate>(item)) return {};
    items_.push_back(item);
    return {static_cast<int>(items_.size()) - 1};
  }
  Values handles(const Items& all) {
    Values values;
    for (const Item& item : all) values.push_back(handle(item));
    return values;
  }

  Call& call_;
  Items items_;
  Values inputs_;
};

Results build_custom(Call& c) {
  CustomCall builder(c);
  return builder.items(registry().find(c.node())(builder));
}

}  // namespace

Builder find_operator(const Node& node) {
  return registry().find(node) ? build_custom : find_operator(node.domain, node.op);
}

}  // namespace snugrt::onnx

void snugrt::register_op(const std::string& domain, const std::string& name, OpDefinition definition) {
  onnx::registry().add(domain, name, std::move(definition));
}
