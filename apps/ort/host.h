#pragma once

// ONNX Runtime's API, as its host hands it to a plugin.

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <exception>
#include <vector>

#include "snugrt/tensor.h"

namespace snugrt::ort {

inline constexpr char kProviderName[] = "SnugRTExecutionProvider";

using Nodes = std::vector<Ort::ConstNode>;
using Values = std::vector<Ort::ConstValueInfo>;

/// The body of a callback: no exception may cross into ONNX Runtime.
template <typename Action>
OrtStatus* status_of(const Action& action) noexcept {
  try {
    action();
    return nullptr;
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_EP_FAIL, error.what());
  }
}

inline DeviceId device_of(const OrtMemoryDevice* device) {
  const OrtEpApi& api = Ort::GetEpApi();
  if (api.MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_CPU) return {};
  return {DeviceId::Kind::Cuda, static_cast<int>(api.MemoryDevice_GetDeviceId(device))};
}

/// Shows a tensor's memory as the given type and shape.
inline Tensor view_of(const OrtValue* value, DType dtype, Extents shape) {
  const Ort::ConstValue source(value);
  Tensor view(const_cast<void*>(source.GetTensorRawData()), dtype, std::move(shape),
              device_of(Ort::GetEpApi().Value_GetMemoryDevice(value)));
  if (view.data() == nullptr && view.bytes() > 0) throw OutOfBudget("ONNX Runtime could not allocate a tensor");
  if (view.bytes() != source.GetTensorSizeInBytes()) throw Error("ONNX Runtime and SnugRT differ on a tensor's type");
  return view;
}

}  // namespace snugrt::ort
