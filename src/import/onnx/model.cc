#include "import/onnx/model.h"

#include <algorithm>
#include <array>

#include "base/dtype.h"
#include "base/error.h"
#include "ir/graph.h"

namespace snugrt::onnx {
namespace {

struct DataType {
  std::string_view name;
  std::optional<DType> dtype;
};

// By TensorProto.DataType.
constexpr std::array<DataType, 29> kDataTypes{{
    {"UNDEFINED"},
    {"FLOAT", DType::F32},
    {"UINT8", DType::U8},
    {"INT8", DType::I8},
    {"UINT16", DType::U16},
    {"INT16", DType::I16},
    {"INT32", DType::I32},
    {"INT64", DType::I64},
    {"STRING"},
    {"BOOL", DType::Bool},
    {"FLOAT16", DType::F16},
    {"DOUBLE", DType::F64},
    {"UINT32", DType::U32},
    {"UINT64", DType::U64},
    {"COMPLEX64"},
    {"COMPLEX128"},
    {"BFLOAT16", DType::BF16},
    {"FLOAT8E4M3FN", DType::F8E4M3FN},
    {"FLOAT8E4M3FNUZ", DType::F8E4M3FNUZ},
    {"FLOAT8E5M2", DType::F8E5M2},
    {"FLOAT8E5M2FNUZ", DType::F8E5M2FNUZ},
    {"UINT4", DType::U4},
    {"INT4", DType::I4},
    {"FLOAT4E2M1", DType::F4E2M1},
    {"FLOAT8E8M0", DType::F8E8M0},
    {"UINT2", DType::U2},
    {"INT2", DType::I2},
    {"FLOAT6E2M3"},
    {"FLOAT6E3M2"},
}};

bool is_listed(std::int64_t data_type) { return data_type >= 0 && data_type < std::ssize(kDataTypes); }

}  // namespace

std::optional<DType> find_dtype(std::int64_t data_type) {
  return is_listed(data_type) ? kDataTypes[data_type].dtype : std::nullopt;
}

DType dtype_of(std::int64_t data_type) {
  check(is_listed(data_type), "element type number {} is not supported", data_type);
  const DataType& entry = kDataTypes[data_type];
  check(entry.dtype.has_value(), "element type {} is not supported", entry.name);
  return *entry.dtype;
}

std::int64_t Tensor::element_count() const {
  check(shape.size() <= ir::kMaxRank, "tensor '{}' has {} axes; the limit is {}", name, shape.size(), ir::kMaxRank);
  std::int64_t nonzero_product = 1;
  for (const std::int64_t extent : shape) {
    check(extent >= 0, "tensor '{}' has the negative extent {}", name, extent);
    check(extent <= sym::kMaxSize / nonzero_product, "tensor '{}' has more than 2^40 elements", name);
    nonzero_product *= std::max<std::int64_t>(extent, 1);
  }
  return std::count(shape.begin(), shape.end(), 0) > 0 ? 0 : nonzero_product;
}

std::size_t Tensor::expected_bytes() const {
  const DType dtype = dtype_of(data_type);
  const std::int64_t bits = dtype == DType::Bool ? 8 : bit_width(dtype);
  return static_cast<std::size_t>((element_count() * bits + 7) / 8);
}

}  // namespace snugrt::onnx
