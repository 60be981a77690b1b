#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "host.h"
#include "open_file.h"

namespace snugrt::ort {

/// Some of a graph's nodes, in order, and the values that cross their border. Constant initializers are not inputs.
struct Part {
  Nodes nodes;
  Values inputs;
  Values outputs;
};

/// What a node reads, also from within its subgraphs. Absent operands are left out.
Values operands_of(Ort::ConstNode node);

/// Null if the value is not known to be a tensor.
Ort::ConstTensorTypeAndShapeInfo tensor_type_of(Ort::ConstValueInfo value);

/// A part as an ONNX model in temporary files. An engine maps its model, so unlike bytes in memory, the files cost
/// no resident memory, and they may be closed as soon as it is compiled.
class ModelFile {
 public:
  enum class Weights { Real, Zero };  ///< Zero costs no writing. It spares the small tensors, which may hold shapes.

  ModelFile(Ort::ConstGraph graph, const Part& part, Weights weights);

  std::string path() const { return model_.path(); }
  /// The part's node that is, or whose subgraph holds, the file's node of this name.
  std::optional<Ort::ConstNode> node_named(const std::string& name) const;

 private:
  struct Place {
    const OpenFile* file;
    std::size_t offset;
  };

  // Each returns a protobuf message. `outermost` is null for the part itself.
  std::string graph_message(const Part& part, const Values& initializers, Ort::ConstNode outermost);
  std::string node_message(Ort::ConstNode node, Ort::ConstNode outermost);
  std::string attribute_message(Ort::ConstOpAttr attribute);
  std::string tensor_message(const std::string& name, Ort::ConstValue tensor, const std::optional<Place>& stored = {});

  /// Where an initializer lies among the model's own external data, if it is to be read there.
  std::optional<Place> stored_place(Ort::ConstValueInfo initializer);
  Place append(std::string_view bytes);

  std::filesystem::path model_folder_;
  Weights weights_;
  OpenFile model_;
  OpenFile data_;
  std::map<std::string, OpenFile> external_data_;  ///< By their locations in the original model.
  std::size_t data_bytes_ = 0;
  std::map<std::string, Ort::ConstNode> nodes_;
};

}  // namespace snugrt::ort
