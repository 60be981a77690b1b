#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "snugrt/dtype.h"

namespace snugrt {

/// Describes what one node of a custom operator computes, while its model is being compiled. Whatever is missing or
/// invalid throws Error.
class OpBuilder {
 public:
  /// A tensor of the graph, valid until the definition returns. A default one is an absent operand.
  struct Value {
    int id = -1;
  };
  using Values = std::vector<Value>;
  using Attribute = std::variant<std::int64_t, double, std::string, std::vector<std::int64_t>>;
  using Attributes = std::map<std::string, Attribute>;

  virtual const Values& inputs() const = 0;
  virtual DType dtype(Value value) const = 0;
  virtual int rank(Value value) const = 0;

  /// The node's attributes. A node with one that the definition does not read is refused.
  virtual std::int64_t integer(std::string_view name, std::optional<std::int64_t> fallback) = 0;
  virtual double real(std::string_view name, std::optional<double> fallback) = 0;
  virtual std::string string(std::string_view name, std::optional<std::string_view> fallback) = 0;
  virtual std::vector<std::int64_t> integers(std::string_view name) = 0;

  virtual Value scalar(DType dtype, double value) = 0;
  /// An int64 vector.
  virtual Value list(const std::vector<std::int64_t>& values) = 0;

  /// Applies a built-in operator, as the newest opset defines it. It is fused and runs on any device.
  virtual Values call(std::string_view op, const Values& operands, const Attributes& attributes, int outputs) = 0;
  Value call(std::string_view op, const Values& operands, const Attributes& attributes = {}) {
    return call(op, operands, attributes, 1).front();
  }

  struct Result {
    DType dtype;
    Value shape;  ///< An int64 vector, such as Shape gives.
  };
  /// Runs what register_host_function registered under `function`, and passes it `attributes`.
  virtual Values call_host(const std::string& function, const Values& operands, const std::vector<Result>& results,
                           const std::string& attributes) = 0;

 protected:
  ~OpBuilder() = default;
};

/// Returns the node's outputs.
using OpDefinition = std::function<OpBuilder::Values(OpBuilder&)>;

/// Defines an ONNX operator for the models compiled from now on. It takes the place of any other of that name.
SNUGRT_API void register_op(const std::string& domain, const std::string& name, OpDefinition definition);

}  // namespace snugrt
