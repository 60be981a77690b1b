#include "messages.h"

#include <algorithm>

namespace snugrt::server {
namespace {

constexpr Datatype kDatatypes[] = {{"BOOL", DType::Bool, 1},  {"UINT8", DType::U8, 2},   {"UINT16", DType::U16, 3},
                                   {"UINT32", DType::U32, 4}, {"UINT64", DType::U64, 5}, {"INT8", DType::I8, 6},
                                   {"INT16", DType::I16, 7},  {"INT32", DType::I32, 8},  {"INT64", DType::I64, 9},
                                   {"FP16", DType::F16, 10},  {"FP32", DType::F32, 11},  {"FP64", DType::F64, 12},
                                   {"BF16", DType::BF16, 14}};

}  // namespace

Failure Failure::current() {
  try {
    throw;
  } catch (const Failure& failure) {
    return failure;
  } catch (const OutOfBudget& error) {
    return {Status::Unavailable, error.what()};
  } catch (const Error& error) {
    return {Status::Invalid, error.what()};
  } catch (const std::exception& error) {
    return {Status::Internal, error.what()};
  }
}

void throw_failure(Status status, fmt::string_view format, fmt::format_args arguments) {
  constexpr std::size_t kLongest = 2000;  // It may quote a request, and gRPC carries it in a header.
  throw Failure(status, fmt::vformat(format, arguments).substr(0, kLongest));
}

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

const Datatype& datatype_of(DType dtype) {
  for (const Datatype& datatype : kDatatypes) {
    if (datatype.dtype == dtype) return datatype;
  }
  refuse(Status::Unsupported, "the protocol has no type for {}", name_of(dtype));
}

const Datatype& datatype_named(std::string_view name) {
  for (const Datatype& datatype : kDatatypes) {
    if (datatype.name == name) return datatype;
  }
  refuse(Status::Invalid, "'{}' is not a datatype that a model can take", name);
}

void append_extent(const std::string& input, Extents& shape, std::int64_t extent) {
  constexpr std::size_t kHighestRank = 32;
  require(shape.size() < kHighestRank, "input '{}' has more than {} axes", input, kHighestRank);
  require(extent >= 0, "input '{}' has a negative extent", input);
  shape.push_back(extent);
}

std::int64_t count_elements(const std::string& input, const Extents& shape, std::int64_t limit) {
  std::int64_t count = std::count(shape.begin(), shape.end(), 0) > 0 ? 0 : 1;
  for (const std::int64_t extent : shape) {
    if (__builtin_mul_overflow(count, extent, &count) || count > limit) {
      refuse(Status::Invalid, "input '{}' has too little data for the shape {}", input, to_string(shape));
    }
  }
  return count;
}

Tensor view_input(const std::string& name, DType dtype, const Extents& shape, std::string_view bytes,
                  std::shared_ptr<const void> owner) {
  const std::size_t expected = count_elements(name, shape, std::ssize(bytes)) * size_of(dtype);
  require(bytes.size() == expected, "input '{}' has {} bytes, but its shape and type call for {}", name, bytes.size(),
          expected);
  return {const_cast<char*>(bytes.data()), dtype, shape, {}, std::move(owner)};
}

Tensor make_tensor(DType dtype, const Extents& shape, std::int64_t elements) {
  const std::shared_ptr<std::byte[]> memory(new std::byte[elements * size_of(dtype)]);
  return {memory.get(), dtype, shape, {}, memory};
}

std::string to_string(const Extents& shape) {
  std::string text = "[";
  for (const std::int64_t extent : shape) text += (text.size() > 1 ? "," : "") + std::to_string(extent);
  return text + "]";
}

std::vector<double> to_doubles(const Tensor& tensor) {
  std::vector<double> values(tensor.elements());
  with_elements(tensor, [&](auto elements) {
    for (std::size_t i = 0; i < elements.size(); ++i) values[i] = static_cast<double>(widen(elements[i]));
  });
  return values;
}

}  // namespace snugrt::server
