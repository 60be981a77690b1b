#include "messages.h"

namespace snugrt::server {

std::size_t Output::bytes() const {
  std::size_t total = tensor ? tensor.bytes() : 0;
  for (const std::string& text : texts) total += sizeof(std::uint32_t) + text.size();
  return total;
}

void Output::append_bytes(std::string& to) const {
  if (tensor) to.append(tensor.as<const char>(), tensor.bytes());
  for (const std::string& text : texts) {
    const auto size = static_cast<std::uint32_t>(text.size());
    to.append(reinterpret_cast<const char*>(&size), sizeof size).append(text);
  }
}

std::int64_t bytes_beside(const InferRequest& request, const std::shared_ptr<const void>& owner) {
  std::int64_t bytes = 0;
  for (const auto& [name, tensor] : request.inputs) bytes += tensor.owner() == owner ? 0 : tensor.bytes();
  return bytes;
}

Record describe(const Output& output) {
  return Record()
      .text({"name", 1}, output.name)
      .text({"datatype", 2}, output.tensor ? datatype_of(output.tensor.dtype()).name : "BYTES")
      .numbers({"shape", 3}, output.shape);
}

Record describe_answer(const ModelId& model, const std::string& id, const std::vector<Record>& outputs) {
  Record record;
  record.text({"model_name", 1}, model.name).text({"model_version", 2}, model.version);
  if (!id.empty()) record.text({"id", 3}, id);
  if (!outputs.empty()) record.records({"outputs", 5}, outputs);
  return record;
}

void check_request_parameter(std::string_view name) {
  if (name == "sequence_id") refuse(Status::Unsupported, "sequences are not supported: models keep no state");
}

void refuse_load_parameter(std::string_view name) {
  refuse(Status::Forbidden, "the parameter '{}' is refused: models are loaded only as the repository has them", name);
}

}  // namespace snugrt::server
