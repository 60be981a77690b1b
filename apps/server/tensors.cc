#include "tensors.h"

#include <fmt/format.h>

#include <algorithm>

#include "failure.h"

namespace snugrt::server {
namespace {

constexpr Datatype kDatatypes[] = {{"BOOL", DType::Bool, 1},  {"UINT8", DType::U8, 2},   {"UINT16", DType::U16, 3},
                                   {"UINT32", DType::U32, 4}, {"UINT64", DType::U64, 5}, {"INT8", DType::I8, 6},
                                   {"INT16", DType::I16, 7},  {"INT32", DType::I32, 8},  {"INT64", DType::I64, 9},
                                   {"FP16", DType::F16, 10},  {"FP32", DType::F32, 11},  {"FP64", DType::F64, 12},
                                   {"BF16", DType::BF16, 14}};

}  // namespace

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

std::string to_string(const Extents& shape) { return fmt::format("[{}]", fmt::join(shape, ",")); }

std::vector<double> to_doubles(const Tensor& tensor) {
  std::vector<double> values(tensor.elements());
  with_elements(tensor, [&](auto elements) {
    for (std::size_t i = 0; i < elements.size(); ++i) values[i] = static_cast<double>(widen(elements[i]));
  });
  return values;
}

}  // namespace snugrt::server
