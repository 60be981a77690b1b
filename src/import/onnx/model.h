#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "snugrt/dtype.h"

// An ONNX model as plain data: all that the importer sees. The file reader fills it from protobuf; a host that offers
// only accessors, such as ONNX Runtime, fills it from those.
namespace snugrt::onnx {

/// Throws Error, naming the type, for a TensorProto.DataType that SnugRT does not have.
DType dtype_of(std::int64_t data_type);
std::optional<DType> find_dtype(std::int64_t data_type);

struct Tensor {
  std::string name;
  int data_type = 0;  ///< A TensorProto.DataType.
  std::vector<std::int64_t> shape;
  /// Laid out as TensorProto.raw_data: little-endian, with types narrower than a byte packed from the low bits up.
  Bytes bytes;

  /// Both throw Error if the shape is negative or too large, or the type unsupported.
  std::int64_t element_count() const;
  std::size_t expected_bytes() const;
};

struct Dimension {
  std::optional<std::int64_t> value;
  std::string name;
};

struct ValueInfo {
  enum class Kind : std::uint8_t { Unknown, Tensor, Sequence, Other };

  std::string name;
  Kind kind = Kind::Unknown;
  bool optional = false;
  int data_type = 0;                            ///< Of the tensor, or of each tensor in the sequence.
  std::optional<std::vector<Dimension>> shape;  ///< Likewise. Absent if even the rank is unknown.
};

struct Graph;

struct Attribute {
  std::string name;
  /// In a function's body: the attribute of the call that supplies the value.
  std::string reference;
  /// A single value is a list of one.
  std::vector<std::int64_t> integers;
  std::vector<double> reals;
  std::vector<std::string> strings;
  std::optional<Tensor> tensor;
  std::optional<ValueInfo> type;
  std::shared_ptr<const Graph> graph;
};

struct Node {
  std::string name;
  std::string domain;  ///< Empty for the standard one.
  std::string op;
  std::string overload;
  std::vector<std::string> inputs;  ///< An empty name is an absent operand.
  std::vector<std::string> outputs;
  std::vector<Attribute> attributes;
};

struct Graph {
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::vector<Tensor> initializers;
  std::vector<Node> nodes;
};

/// The version of each domain.
using Opsets = std::map<std::string, std::int64_t>;

struct Function {
  std::string domain;
  std::string name;
  std::string overload;
  Graph body;  ///< Its inputs and outputs have only names.
  std::vector<Attribute> defaults;
  Opsets opsets;
};

struct Model {
  std::string producer;
  Graph graph;
  Opsets opsets;
  std::vector<Function> functions;
};

}  // namespace snugrt::onnx
