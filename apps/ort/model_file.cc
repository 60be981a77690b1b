#include "model_file.h"

#include <fmt/core.h>

#include <set>

#include "../common/onnx_message.h"

namespace snugrt::ort {
namespace {

using namespace apps;  // NOLINT(google-build-using-namespace): the names of onnx.proto's fields.

constexpr std::size_t kLargestInlineBytes = std::size_t{16} << 10;
constexpr std::size_t kDataAlignment = 256;
constexpr std::size_t kMostOpenFiles = 32;  // Some exporters write a file for each tensor, and descriptors are few.

template <typename T>
void add_one(Message& message, AttributeField field, Ort::ConstOpAttr attribute) {
  T value{};
  Ort::ThrowOnError(attribute.GetValue(value));
  message.add(field, value);
}

template <typename T>
void add_each(Message& message, AttributeField field, Ort::ConstOpAttr attribute) {
  std::vector<T> values;
  Ort::ThrowOnError(attribute.GetValueArray(values));
  for (const T& value : values) message.add(field, value);
}

/// The messages of a value and its type have two fields each, numbered 1 and 2.
std::string value_message(Ort::ConstValueInfo value) {
  Message message;
  message.add(1, value.GetName());
  const Ort::ConstTensorTypeAndShapeInfo type = tensor_type_of(value);
  if (!type) return message.text();
  Message tensor;
  tensor.add(1, std::int64_t{type.GetElementType()});
  if (type.HasShape()) {
    const Extents extents = type.GetShape();
    const std::vector<const char*> labels = type.GetSymbolicDimensions();
    Message shape;
    for (std::size_t axis = 0; axis < extents.size(); ++axis) {
      shape.add(1, extents[axis] >= 0 ? Message().add(1, extents[axis]).text() : Message().add(2, labels[axis]).text());
    }
    tensor.add(2, shape.text());
  }
  return message.add(2, Message().add(1, tensor.text()).text()).text();
}

Values constants_read_by(const Nodes& nodes) {
  Values constants;
  std::set<std::string> seen;
  for (const Ort::ConstNode& node : nodes) {
    for (const Ort::ConstValueInfo& operand : operands_of(node)) {
      if (operand.IsConstantInitializer() && seen.insert(operand.GetName()).second) constants.push_back(operand);
    }
  }
  return constants;
}

}  // namespace

Values operands_of(Ort::ConstNode node) {
  Values operands = node.GetImplicitInputs();
  for (const Ort::ConstValueInfo& input : node.GetInputs()) {
    if (input) operands.push_back(input);
  }
  return operands;
}

Ort::ConstTensorTypeAndShapeInfo tensor_type_of(Ort::ConstValueInfo value) {
  const OrtTypeInfo* found = nullptr;
  if (!Ort::Status(Ort::GetApi().GetValueInfoTypeInfo(value, &found)).IsOK() || found == nullptr) return {};
  const Ort::ConstTypeInfo type(found);
  return type.GetONNXType() == ONNX_TYPE_TENSOR ? type.GetTensorTypeAndShapeInfo() : Ort::ConstTensorTypeAndShapeInfo();
}

ModelFile::ModelFile(Ort::ConstGraph graph, const Part& part, Weights weights)
    : model_folder_(std::filesystem::path(graph.GetModelPath()).parent_path()), weights_(weights) {
  Message model;
  model.add(kIrVersion, graph.GetOnnxIRVersion()).add(kGraph, graph_message(part, constants_read_by(part.nodes), {}));
  for (const auto& [domain, version] : graph.GetOperatorSets()) {
    model.add(kOpsetImport, Message().add(1, domain).add(2, version).text());
  }
  model_.write(0, model.text());
  data_.resize(data_bytes_);
}

std::optional<Ort::ConstNode> ModelFile::node_named(const std::string& name) const {
  const auto found = nodes_.find(name);
  return found == nodes_.end() ? std::nullopt : std::optional(found->second);
}

std::string ModelFile::graph_message(const Part& part, const Values& initializers, Ort::ConstNode outermost) {
  Message graph;
  for (const Ort::ConstNode& node : part.nodes) graph.add(kNode, node_message(node, outermost ? outermost : node));
  for (const Ort::ConstValueInfo& initializer : initializers) {
    Ort::ConstValue tensor;
    Ort::ThrowOnError(initializer.GetInitializer(tensor));
    graph.add(kInitializer, tensor_message(initializer.GetName(), tensor, stored_place(initializer)));
  }
  for (const Ort::ConstValueInfo& input : part.inputs) graph.add(kGraphInput, value_message(input));
  for (const Ort::ConstValueInfo& output : part.outputs) graph.add(kGraphOutput, value_message(output));
  return graph.text();
}

std::string ModelFile::node_message(Ort::ConstNode node, Ort::ConstNode outermost) {
  std::string name = node.GetName();
  while (name.empty() || !nodes_.emplace(name, outermost).second) name += fmt::format("#{}", nodes_.size());

  Message message;
  message.add(kNodeName, name).add(kOpType, node.GetOperatorType()).add(kDomain, node.GetDomain());
  for (const Ort::ConstValueInfo& input : node.GetInputs()) message.add(kInput, input ? input.GetName() : "");
  for (const Ort::ConstValueInfo& output : node.GetOutputs()) message.add(kOutput, output ? output.GetName() : "");
  // Sorted, so that the engine cache sees the same model in every process.
  std::map<std::string, std::string> attributes;
  for (const Ort::ConstOpAttr& attribute : node.GetAttributes()) {
    attributes[attribute.GetName()] = attribute_message(attribute);
  }
  for (const auto& [attribute, graph] : node.GetSubgraphs()) {
    Values initializers = graph.GetInitializers();
    std::erase_if(initializers, [](Ort::ConstValueInfo value) { return value.IsFromOuterScope(); });
    const Part body{graph.GetNodes(), graph.GetInputs(), graph.GetOutputs()};
    attributes[attribute] =
        Message().add(kName, attribute).add(kSubgraph, graph_message(body, initializers, outermost)).text();
  }
  for (const auto& entry : attributes) message.add(kAttribute, entry.second);
  return message.text();
}

std::string ModelFile::attribute_message(Ort::ConstOpAttr attribute) {
  Message message;
  message.add(kName, attribute.GetName());
  OrtOpAttrType type = ORT_OP_ATTR_UNDEFINED;
  // An attribute of a type that ONNX Runtime cannot show is left without a value, for the importer to refuse.
  if (!Ort::Status(Ort::GetApi().OpAttr_GetType(attribute, &type)).IsOK()) return message.text();
  switch (type) {
    case ORT_OP_ATTR_INT: add_one<std::int64_t>(message, kInt, attribute); break;
    case ORT_OP_ATTR_FLOAT: add_one<float>(message, kFloat, attribute); break;
    case ORT_OP_ATTR_STRING: add_one<std::string>(message, kString, attribute); break;
    case ORT_OP_ATTR_INTS: add_each<std::int64_t>(message, kInts, attribute); break;
    case ORT_OP_ATTR_FLOATS: add_each<float>(message, kFloats, attribute); break;
    case ORT_OP_ATTR_STRINGS: add_each<std::string>(message, kStrings, attribute); break;
    case ORT_OP_ATTR_TENSOR: {
      Ort::Value tensor;
      Ort::ThrowOnError(attribute.GetTensorAttributeAsOrtValue(tensor));
      message.add(kTensor, tensor_message("", tensor.GetConst()));
      break;
    }
    default: break;
  }
  return message.text();
}

std::string ModelFile::tensor_message(const std::string& name, Ort::ConstValue tensor,
                                      const std::optional<Place>& stored) {
  const Ort::TensorTypeAndShapeInfo type = tensor.GetTensorTypeAndShapeInfo();
  Message message;
  message.add(kTensorName, name).add(kDataType, std::int64_t{type.GetElementType()});
  for (const std::int64_t extent : type.GetShape()) message.add(kDims, extent);
  if (type.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) return message.text();  // The importer refuses it.

  const std::string_view bytes(static_cast<const char*>(tensor.GetTensorRawData()), tensor.GetTensorSizeInBytes());
  if (bytes.empty()) return message.text();
  if (bytes.size() <= kLargestInlineBytes) return message.add(kRawData, bytes).text();
  const Place place = stored ? *stored : append(bytes);
  message.add(kDataLocation, std::int64_t{1});
  message.add(kExternalData, Message().add(1, "location").add(2, place.file->name()).text());
  message.add(kExternalData, Message().add(1, "offset").add(2, std::to_string(place.offset)).text());
  return message.text();
}

std::optional<ModelFile::Place> ModelFile::stored_place(Ort::ConstValueInfo initializer) {
  Ort::ExternalInitializerInfo stored(nullptr);
  Ort::ThrowOnError(initializer.GetExternalInitializerInfo(stored));
  if (!stored) return std::nullopt;
  const std::string location = stored.GetFilePath();
  if (external_data_.size() >= kMostOpenFiles && !external_data_.contains(location)) return std::nullopt;
  const OpenFile& file = external_data_.try_emplace(location, model_folder_ / location).first->second;
  return Place{&file, static_cast<std::size_t>(stored.GetFileOffset())};
}

ModelFile::Place ModelFile::append(std::string_view bytes) {
  const std::size_t offset = data_bytes_;
  if (weights_ == Weights::Real) data_.write(offset, bytes);
  data_bytes_ += (bytes.size() + kDataAlignment - 1) / kDataAlignment * kDataAlignment;
  return {&data_, offset};
}

}  // namespace snugrt::ort
