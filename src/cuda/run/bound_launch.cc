#include "cuda/run/bound_launch.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"

namespace snugrt::cuda {
namespace {

using Kind = Parameter::Kind;

constexpr std::array<std::int64_t, 3> kMostBlocks{(std::int64_t{1} << 31) - 1, 65535, 65535};

int cluster_size(const LaunchSpec& spec) { return spec.cluster[0] * spec.cluster[1] * spec.cluster[2]; }

CUtensorMapDataType element_type(const TensorMapFormat& format) {
  if (format.rounds_to_tf32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  if (format.element_bytes == 1) return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  return format.element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT32;
}

CUtensorMap encode_map(const Parameter& parameter, std::byte* buffer, std::span<const std::int64_t> values) {
  constexpr int kMaxRank = TensorMapFormat::kMaxRank;
  const TensorMapFormat& format = parameter.format;
  const int rank = parameter.rank;
  std::array<cuuint64_t, kMaxRank> extents{};
  std::array<cuuint64_t, kMaxRank> strides{};
  std::array<cuuint32_t, kMaxRank> box{};
  std::array<cuuint32_t, kMaxRank> element_strides{};
  std::int64_t span_bytes = 0;
  for (int axis = 0; axis < rank; ++axis) {
    const std::int64_t extent = values[1 + axis];
    // No map describes an empty tensor. Only a convolution of nothing but padding has results without any input.
    check(extent > 0, "this GPU cannot convolve an input with an empty spatial axis");
    extents[axis] = extent;
    if (axis > 0) strides[axis - 1] = values[rank + axis];
    box[axis] = format.box[axis];
    element_strides[axis] = format.element_strides[axis];
    span_bytes += axis == 0 ? extent * format.element_bytes : (extent - 1) * values[rank + axis];
  }
  // Both enumerations count powers of two, from "none".
  const auto swizzle = static_cast<CUtensorMapSwizzle>(std::bit_width(format.swizzle_bytes / 32U));
  const auto promotion = static_cast<CUtensorMapL2promotion>(std::bit_width(format.l2_promotion_bytes / 64U));

  CUtensorMap map{};
  if (parameter.kind == Kind::TiledMap) {
    SNUGRT_CU(cuTensorMapEncodeTiled, &map, element_type(format), rank, buffer + values[0], extents.data(),
              strides.data(), box.data(), element_strides.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, promotion,
              CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  } else {
    std::array<int, 2 * kMaxRank> corners{};
    std::ranges::transform(values.subspan(2 * rank), corners.begin(), [](auto v) { return static_cast<int>(v); });
    SNUGRT_CU(cuTensorMapEncodeIm2col, &map, element_type(format), rank, buffer + values[0], extents.data(),
              strides.data(), corners.data(), corners.data() + rank - 2, box[0], box[1], element_strides.data(),
              CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }
  // Drivers up to 13.1 set a flag for small tensors too that is safe only from 128 KiB on.
  if (span_bytes < 128 << 10) map.opaque[1] &= ~(std::uint64_t{1} << 21);
  return map;
}

/// The constants {value, multiplier, shift} of a snug::Divisor32 or Divisor64 (cuda/kernels/scalar.cuh).
std::array<std::uint64_t, 3> divisor_constants(std::int64_t divisor, int bits) {
  // Dividends lie below `limit`, so dividing by it gives zero: the answer for zero and for anything larger.
  const std::uint64_t limit = std::uint64_t{1} << (bits - 1);
  const std::uint64_t value = divisor <= 0 ? limit : std::min<std::uint64_t>(divisor, limit);
  const std::uint64_t shift = std::bit_width(value - 1);
  const __uint128_t excess = (std::uint64_t{1} << shift) - value;
  return {value, static_cast<std::uint64_t>((excess << bits) / value) + 1, shift};
}

}  // namespace

Module::Module(const Bytes& cubin) {
  SNUGRT_CU(cuCtxGetCurrent, &context_);
  // A cubin inside an engine file may lie at any alignment.
  const std::vector<std::byte> aligned(cubin.span().begin(), cubin.span().end());
  SNUGRT_CU(cuModuleLoadData, &module_, aligned.data());
}

Module::~Module() {
  const CurrentContext current(context_);
  driver().cuModuleUnload(module_);
}

CUfunction Module::function(const LaunchSpec& spec) const {
  CUfunction function = nullptr;
  SNUGRT_CU(cuModuleGetFunction, &function, module_, spec.entry.c_str());
  int allowed = 0;
  SNUGRT_CU(cuFuncGetAttribute, &allowed, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, function);
  if (spec.shared_bytes > allowed) {
    SNUGRT_CU(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, spec.shared_bytes);
  }
  if (spec.overlaps) {
    SNUGRT_CU(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
              CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
  }
  return function;
}

CUlaunchAttribute cluster_attribute(const LaunchSpec& spec) {
  CUlaunchAttribute attribute{};
  attribute.id = cluster_size(spec) > 1 ? CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION : CU_LAUNCH_ATTRIBUTE_IGNORE;
  attribute.value.clusterDim.x = spec.cluster[0];
  attribute.value.clusterDim.y = spec.cluster[1];
  attribute.value.clusterDim.z = spec.cluster[2];
  return attribute;
}

BoundLaunch::BoundLaunch(const LaunchSpec& spec, CUfunction function, std::span<std::byte* const> buffers,
                         std::span<const std::int64_t> values, std::uint32_t* fault_word)
    : spec_(spec), function_(function) {
  if (std::ranges::min(values.first(LaunchSpec::kGridValues)) <= 0) return;
  for (int axis = 0; axis < LaunchSpec::kGridValues; ++axis) {
    check(values[axis] <= kMostBlocks[axis], "the input is too large for kernel {}: it needs {} blocks along axis {}",
          spec.entry, values[axis], axis);
    grid_[axis] = static_cast<unsigned>(values[axis]);
  }
  values = values.subspan(LaunchSpec::kGridValues);

  slots_.resize(spec.parameters.size());
  addresses_.reserve(slots_.size());
  for (const Parameter& parameter : spec.parameters) {
    const auto own = values.first(parameter.value_count());
    values = values.subspan(own.size());
    std::byte* const buffer = parameter.buffer < 0 ? nullptr : buffers[parameter.buffer];
    Slot& slot = slots_[addresses_.size()];
    addresses_.push_back(&slot);
    switch (parameter.kind) {
      case Kind::Pointer: slot.words = {device_address(buffer)}; break;
      case Kind::FaultWord: slot.words = {device_address(fault_word)}; break;
      case Kind::Stopwatch: slot.words = {}; break;
      case Kind::Prefetch: slot.words = {device_address(buffer), static_cast<std::uint64_t>(own[0])}; break;
      case Kind::Int64: slot.words = {static_cast<std::uint64_t>(own[0])}; break;
      case Kind::Divisor64: slot.words = divisor_constants(own[0], 64); break;
      case Kind::Int32:
        check(std::in_range<int>(own[0]), "the input is too large for kernel {}: {} exceeds 32 bits", spec.entry,
              own[0]);
        slot.halves = {static_cast<std::uint32_t>(own[0])};
        break;
      case Kind::Divisor32:
        slot.halves = {};
        std::ranges::copy(divisor_constants(own[0], 32), slot.halves.begin());
        break;
      case Kind::TiledMap:
      case Kind::Im2colMap: slot.map = encode_map(parameter, buffer, own); break;
    }
  }
}

void BoundLaunch::report_times(CUdeviceptr times) {
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    if (spec_.parameters[i].kind == Kind::Stopwatch) slots_[i].words = {times};
  }
}

void BoundLaunch::launch(CUstream stream, bool dependent) const {
  if (empty()) return;
  std::array<CUlaunchAttribute, 2> attributes{cluster_attribute(spec_)};
  attributes[1].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  attributes[1].value.programmaticStreamSerializationAllowed = 1;
  CUlaunchConfig config{grid_[0], grid_[1], grid_[2], static_cast<unsigned>(spec_.threads), 1, 1};
  config.sharedMemBytes = spec_.shared_bytes;
  config.hStream = stream;
  config.attrs = attributes.data();
  config.numAttrs = dependent ? 2 : 1;
  SNUGRT_CU(cuLaunchKernelEx, &config, function_, addresses_.data(), nullptr);
}

CUDA_KERNEL_NODE_PARAMS BoundLaunch::node_parameters() const {
  CUDA_KERNEL_NODE_PARAMS node{function_, grid_[0], grid_[1], grid_[2], static_cast<unsigned>(spec_.threads), 1, 1};
  node.sharedMemBytes = spec_.shared_bytes;
  node.kernelParams = addresses_.data();
  return node;
}

}  // namespace snugrt::cuda
