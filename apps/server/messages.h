#pragma once

// Requests and answers, whichever protocol carries them.

#include <bit>
#include <chrono>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "failure.h"
#include "record.h"
#include "snugrt/tensor.h"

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

/// A type that the protocol has.
struct Datatype {
  std::string_view name;  ///< "FP32"
  DType dtype;
  int number;  ///< In the enum of a model's configuration.
};

/// Both throw Failure for a type that the protocol or SnugRT lacks.
const Datatype& datatype_of(DType dtype);
const Datatype& datatype_named(std::string_view name);

/// Throws Failure for a negative extent, or a rank that no model has.
void append_extent(const std::string& input, Extents& shape, std::int64_t extent);
/// Throws Failure if there are more elements than `limit`.
std::int64_t count_elements(const std::string& input, const Extents& shape, std::int64_t limit);

/// An input that lies in the request's own bytes. Throws Failure if their number is wrong.
Tensor view_input(const std::string& name, DType dtype, const Extents& shape, std::string_view bytes,
                  std::shared_ptr<const void> owner);

/// Host memory outside the ledger: Admission accounts for it.
Tensor make_tensor(DType dtype, const Extents& shape, std::int64_t elements);

std::string to_string(const Extents& shape);

struct BFloat16 {
  std::uint16_t bits;

  explicit BFloat16(float value) {
    const auto word = std::bit_cast<std::uint32_t>(value);
    bits = (word + 0x7fff + (word >> 16 & 1)) >> 16;
  }
  explicit operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
};

/// Calls `visit` with the tensor's elements, as a span of their own type. They must be aligned.
template <typename Visit>
void with_elements(const Tensor& tensor, const Visit& visit) {
  const auto as = [&]<typename T>() { visit(std::span(tensor.as<T>(), tensor.elements())); };
  switch (tensor.dtype()) {
    case DType::Bool: return as.template operator()<bool>();
    case DType::I8: return as.template operator()<std::int8_t>();
    case DType::U8: return as.template operator()<std::uint8_t>();
    case DType::I16: return as.template operator()<std::int16_t>();
    case DType::U16: return as.template operator()<std::uint16_t>();
    case DType::I32: return as.template operator()<std::int32_t>();
    case DType::U32: return as.template operator()<std::uint32_t>();
    case DType::I64: return as.template operator()<std::int64_t>();
    case DType::U64: return as.template operator()<std::uint64_t>();
    case DType::F16: return as.template operator()<_Float16>();
    case DType::BF16: return as.template operator()<BFloat16>();
    case DType::F32: return as.template operator()<float>();
    case DType::F64: return as.template operator()<double>();
    default: refuse(Status::Unsupported, "the protocol has no type for {}", name_of(tensor.dtype()));
  }
}

/// The 16-bit floats become float; other types stay.
template <typename T>
auto widen(T value) {
  if constexpr (sizeof(T) == 2 && !std::is_integral_v<T>) {
    return static_cast<float>(value);
  } else {
    return value;
  }
}

std::vector<double> to_doubles(const Tensor& tensor);

}  // namespace snugrt::server
