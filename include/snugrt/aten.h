#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "snugrt/engine.h"

/// PyTorch programs as plain data, so that compiling one needs nothing of PyTorch. The Python package fills these in
/// from an FX graph.
namespace snugrt::aten {

/// Stands for the input, weight or result of this name.
struct Reference {
  std::string name;
};

/// Types, devices and layouts are strings, such as "float32".
struct Argument {
  std::variant<std::monostate, bool, std::int64_t, double, std::string, Reference, std::vector<Argument>> value;
};

/// A size that varies. Those with one name are equal.
struct Symbol {
  std::string name;
  std::int64_t min = 0;
  std::int64_t max = std::numeric_limits<std::int64_t>::max();
};

/// A value, with the type that PyTorch gave it.
struct Variable {
  std::string name;  ///< Empty for a result that nothing uses.
  DType dtype = DType::F32;
  std::vector<std::variant<std::int64_t, Symbol>> shape;
  /// A Python int, bool or float. An engine takes and gives it as a tensor of rank 0, except that an input with the
  /// shape [n, 0] stands for the size n, which is then known without reading from the device.
  bool is_number = false;
};

/// One call. It writes to none of its arguments.
struct Node {
  std::string op;  ///< With no overload: "add" for aten.add.Tensor. Python's own are "operator.add" and so on.
  std::vector<std::pair<std::string, Argument>> arguments;  ///< All of the schema's, in its order.
  std::vector<Variable> results;
  std::string source;  ///< What errors and profiles call it.
};

struct Output {
  std::string name;
  Reference value;
  std::optional<Reference> overwrites;  ///< An input, for a mutated buffer.
};

struct Program {
  std::vector<Variable> inputs;
  /// On the CPU. Their owners are held, since wake, refit and save read them again, and fail if they have changed.
  NamedTensors weights;
  std::vector<Node> nodes;
  std::vector<Output> outputs;
};

SNUGRT_API Engine compile(Program program, const CompileOptions& options = {});

/// The position of each node that SnugRT cannot run, with the reason.
SNUGRT_API std::vector<std::pair<int, std::string>> find_unsupported(const Program& program);

/// The values of Node::op that SnugRT knows, sorted.
SNUGRT_API std::vector<std::string> supported_ops();

}  // namespace snugrt::aten
