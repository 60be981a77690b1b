#pragma once

// Requests and answers, whichever protocol carries them.

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "failure.h"
#include "record.h"
#include "tensors.h"

namespace snugrt::server {

struct ModelId {
  std::string name;
  std::string version;  ///< Empty for the latest.
};

struct WantedOutput {
  std::string name;
  std::int64_t classes = 0;  ///< If not zero, asks for that many of the highest scores, as text.
};

struct InferRequest {
  ModelId model;
  NamedTensors inputs;
  std::vector<WantedOutput> outputs;  ///< Empty asks for all.
  std::chrono::microseconds timeout{0};
};

struct Output {
  std::string name;
  Extents shape;
  Tensor tensor;                   ///< None if classes were asked for.
  std::vector<std::string> texts;  ///< "score:index" or "score:index:label".

  /// The elements in the protocol's binary form.
  std::size_t bytes() const;
  void append_bytes(std::string& to) const;
};

struct InferResult {
  ModelId model;
  std::vector<Output> outputs;
};

struct GenerateRequest {
  std::string text;
  std::vector<std::pair<std::string, std::string>> parameters;  ///< Each value is JSON.
  bool stream = false;
};

struct GeneratedText {
  ModelId model;
  std::string text;
  std::string finish_reason;  ///< Empty while more is to come.
};

/// Whoever waits for an answer. Any thread may call these. The last call is `succeed` or `fail`, and after a `succeed`
/// that throws comes `fail`.
template <typename Result>
struct Client {
  std::function<void(const Result&)> succeed;
  std::function<void(const Failure&)> fail;
  std::function<bool()> has_left;
};

struct Done {};

/// What the inputs take, apart from those that lie in the memory of `owner`.
std::int64_t bytes_beside(const InferRequest& request, const std::shared_ptr<const void>& owner);

Record describe(const Output& output);
Record describe_answer(const ModelId& model, const std::string& id, const std::vector<Record>& outputs);

/// Clients may add parameters of their own to a request. This throws Failure for those that would change its meaning.
void check_request_parameter(std::string_view name);
[[noreturn]] void refuse_load_parameter(std::string_view name);

}  // namespace snugrt::server
