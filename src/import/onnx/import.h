#pragma once

#include <string>
#include <vector>

#include "base/bytes.h"
#include "import/onnx/model.h"
#include "ir/graph.h"

namespace snugrt::onnx {

/// Maps the file and reads it in place: tensors are slices of the mapping, or of the files that hold external data.
/// Throws Error for a file that is cut, corrupted or not ONNX.
Model read_file(const std::string& path);
/// The same for a model in memory. External data is refused unless `data_directory` says where it lies.
Model read_bytes(const Bytes& bytes, const std::string& data_directory = {});

/// Throws Error, naming the node, at the first thing that is invalid or unsupported.
ir::Graph import_model(const Model& model);

struct Problem {
  std::string node;  ///< Empty if the problem is with an input, an output or the model as a whole.
  std::string op;
  std::string message;
};

/// Everything that keeps import_model from succeeding, as far as one pass can tell; empty if it would succeed.
std::vector<Problem> find_problems(const Model& model);

struct SupportedOp {
  std::string domain;  ///< Empty for the standard one.
  std::string name;
};

/// Sorted by domain, then name.
std::vector<SupportedOp> supported_ops();

}  // namespace snugrt::onnx
