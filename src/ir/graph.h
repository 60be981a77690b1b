#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "ir/primitives.h"

namespace snugrt::ir {

inline constexpr int kMaxRank = 16;

struct TensorType {
  DType dtype = DType::F32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  friend bool operator==(const TensorType&, const TensorType&) = default;
};

/// A named tensor of the source model: dense, row-major, little-endian.
struct SourceWeight {
  std::string name;
  DType dtype = DType::F32;
  std::vector<std::int64_t> shape;
  Bytes bytes;
  /// Its contents shaped the graph, so they are part of the cache key and a refit cannot just swap them.
  bool baked = false;
};

struct Output {
  std::string name;
  /// The input whose buffer this output overwrites (a KV cache, a mutated buffer), or -1.
  int updates_input = -1;
  /// This many leading axes, each of extent 1, are dropped from the caller's tensor: so its rank can vary.
  Expr padding_axes;
};

/// A whole model, as plain data. GraphBuilder makes one.
struct Graph {
  /// The parameters are the model's inputs, each extent a constant or a lone Size symbol; the results its outputs.
  Block main;
  std::vector<std::string> input_names;
  std::vector<Output> outputs;

  std::deque<TensorType> types;      ///< By ValueId. A deque, so that references outlive later additions.
  std::vector<std::string> symbols;  ///< Names by symbol id.
  std::vector<std::string> sources;  ///< Names of the source model's nodes, for errors and profiles.
  std::vector<SourceWeight> weights;
};

/// Throws Error, naming the node, unless `graph` keeps every contract of primitives.h.
void verify(const Graph& graph);

std::string to_string(const Body& body);
std::string to_string(const Graph& graph);

}  // namespace snugrt::ir
