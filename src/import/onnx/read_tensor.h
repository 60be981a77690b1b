#pragma once

#include <map>
#include <string>

#include "import/onnx/model.h"
#include "import/onnx/wire.h"

namespace snugrt::onnx {

/// Reads TensorProto messages, mapping each file of external data once.
class TensorReader {
 public:
  /// With no directory, external data is refused.
  explicit TensorReader(std::string data_directory) : data_directory_(std::move(data_directory)) {}

  /// A tensor of an unsupported type gets no bytes: it is an error only if something uses it.
  Tensor read(Message message);

 private:
  Bytes external_bytes(const Tensor& tensor, const std::map<std::string, std::string>& entries);

  std::string data_directory_;
  std::map<std::string, Bytes> files_;
};

}  // namespace snugrt::onnx
