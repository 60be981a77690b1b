#pragma once

// The messages of inference.GRPCInferenceService. Whatever is malformed throws Failure.

#include "messages.h"

namespace snugrt::server::protobuf {

/// Raw inputs are used in place, and hold `owner`.
InferRequest read_infer(std::string_view message, const std::shared_ptr<const void>& owner, std::string& id);
std::string write_infer(const InferResult& result, const std::string& id);
/// For ModelStreamInfer, where an error does not end the call.
std::string write_streamed(const std::string& answer, const std::string& error);

/// The request of ModelReady, ModelMetadata, ModelConfig or ModelStatistics.
ModelId read_model_id(std::string_view message);
/// Whether only the models that are ready are wanted.
bool read_index(std::string_view message);
/// The model that RepositoryModelLoad or RepositoryModelUnload names.
std::string read_control(std::string_view message, bool is_load);

}  // namespace snugrt::server::protobuf
