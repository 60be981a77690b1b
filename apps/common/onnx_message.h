#pragma once

// For the fronts that hand SnugRT a model of their own making.

#include <cstdint>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <string_view>

namespace snugrt::apps {

// The numbers of onnx.proto.
enum ModelField { kIrVersion = 1, kGraph = 7, kOpsetImport = 8 };
enum GraphField { kNode = 1, kInitializer = 5, kGraphInput = 11, kGraphOutput = 12 };
enum NodeField { kInput = 1, kOutput = 2, kNodeName = 3, kOpType = 4, kAttribute = 5, kDomain = 7 };
enum AttributeField { kName = 1, kFloat, kInt, kString, kTensor, kSubgraph, kFloats, kInts, kStrings };
enum TensorField { kDims = 1, kDataType = 2, kTensorName = 8, kRawData = 9, kExternalData = 13, kDataLocation = 14 };

/// A protobuf message, written a field at a time.
class Message {
 public:
  Message& add(std::uint32_t field, std::string_view bytes) {
    protozero::pbf_writer(text_).add_bytes(field, bytes.data(), bytes.size());
    return *this;
  }
  Message& add(std::uint32_t field, std::int64_t value) {
    protozero::pbf_writer(text_).add_int64(field, value);
    return *this;
  }
  Message& add(std::uint32_t field, float value) {
    protozero::pbf_writer(text_).add_float(field, value);
    return *this;
  }
  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

}  // namespace snugrt::apps
