// The server's readers of requests and configurations. The first byte picks one; request_seeds.py follows its order.
#include <algorithm>
#include <cstdint>

#include "compression.h"
#include "config.h"
#include "json.h"
#include "protobuf.h"

namespace snugrt::server {
namespace {

enum Reader : std::uint8_t { kJson, kBinary, kCompressed, kOtherJson, kGrpc, kOtherGrpc, kConfig, kReaders };

/// Answers with the inputs, which reads every byte that the request claims to have.
InferResult echo(const InferRequest& request) {
  InferResult result{request.model};
  for (const auto& [name, tensor] : request.inputs) {
    // As from an engine, which aligns them, and whose Booleans are 0 or 1.
    const DType dtype = tensor.dtype() == DType::Bool ? DType::U8 : tensor.dtype();
    const Tensor copy = make_tensor(dtype, tensor.shape(), tensor.elements());
    std::copy_n(tensor.as<std::byte>(), tensor.bytes(), copy.as<std::byte>());
    result.outputs.push_back({name, tensor.shape(), copy});
  }
  return result;
}

void infer_over_http(std::string body, std::size_t json_bytes) {
  json_bytes = std::min(json_bytes, body.size());
  if (body.size() % 2 == 0) body.reserve(body.size() + 64);  // With this much to spare, it is parsed in place.
  AnswerFormat format;
  const InferRequest request = read_infer(std::make_shared<const std::string>(std::move(body)), json_bytes, format);
  std::string answer;
  write_infer(echo(request), format, answer);
}

template <typename Action>
void allow_refusal(const Action& action) {
  try {
    action();
  } catch (const Error&) {
    write_failure(Failure::current());
  }
}

void feed(Reader reader, std::string_view bytes) {
  std::string id;
  switch (reader) {
    case kJson: return infer_over_http(std::string(bytes), bytes.size());
    case kBinary: {
      const std::size_t end = std::min(bytes.find('\0'), bytes.size());  // It stands for the header's length.
      return infer_over_http(std::string(bytes).erase(end, 1), end);
    }
    case kCompressed: {
      const auto limit = [](std::size_t size) { require(size < 1 << 20, "too large"); };
      return infer_over_http(decompress(bytes, "gzip", limit), std::string::npos);
    }
    case kOtherJson:
      allow_refusal([&] { write_generated({{}, read_generate(bytes, id).text}, id); });
      allow_refusal([&] { read_index(bytes); });
      return check_load(bytes);
    case kGrpc: {
      const InferRequest request = protobuf::read_infer(bytes, nullptr, id);
      protobuf::write_streamed(protobuf::write_infer(echo(request), id), id);
      return;
    }
    case kOtherGrpc:
      protobuf::read_model_id(bytes);
      protobuf::read_index(bytes);
      protobuf::read_control(bytes, /*is_load=*/true);
      return;
    default: parse_config(bytes, "/nonexistent", "model");
  }
}

}  // namespace
}  // namespace snugrt::server

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace snugrt::server;  // NOLINT(google-build-using-namespace)
  if (size == 0) return 0;
  const std::string_view rest(reinterpret_cast<const char*>(data) + 1, size - 1);
  allow_refusal([&] { feed(static_cast<Reader>(data[0] % kReaders), rest); });
  return 0;
}
