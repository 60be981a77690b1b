#pragma once

// The bodies of HTTP requests and answers. Whatever is malformed throws Failure.

#include <map>

#include "messages.h"

namespace snugrt::server {

/// What an inference request says about its answer.
struct AnswerFormat {
  std::string id;
  bool binary = false;                  ///< For outputs that are not listed.
  std::map<std::string, bool> outputs;  ///< Whether each is binary.
};

/// The most memory that reading takes for each byte of JSON, tensors included.
inline constexpr std::int64_t kBytesForJson = 16;

/// A body with this much spare capacity is read in place.
inline constexpr std::size_t kJsonPadding = 64;

/// The first `json_bytes` of the body are JSON. Binary inputs follow, and are used in place.
InferRequest read_infer(const std::shared_ptr<const std::string>& body, std::size_t json_bytes, AnswerFormat& format);
/// Writes to `body`, and returns how much of it is JSON, if binary outputs follow.
std::optional<std::size_t> write_infer(const InferResult& result, const AnswerFormat& format, std::string& body);

GenerateRequest read_generate(std::string_view body, std::string& id);
std::string write_generated(const GeneratedText& text, const std::string& id);

/// Whether a request for the repository's index wants only the models that are ready.
bool read_index(std::string_view body);
void check_load(std::string_view body);

std::string write_failure(const Failure& failure);

}  // namespace snugrt::server
