#pragma once

#include <cuda.h>

namespace snugrt::cuda {

// clang-format off
#define SNUGRT_DRIVER_FUNCTIONS(X)                                                                                    \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorString)                                                                 \
  X(cuDeviceGet) X(cuDeviceGetCount) X(cuDeviceGetName) X(cuDeviceGetAttribute) X(cuDevicePrimaryCtxRetain)           \
  X(cuCtxGetCurrent) X(cuCtxSetCurrent) X(cuCtxSynchronize) X(cuCtxSetLimit)                  \
  X(cuMemGetInfo) X(cuMemGetAllocationGranularity) X(cuMemAddressReserve) X(cuMemAddressFree) X(cuMemCreate)          \
  X(cuMemRelease) X(cuMemMap) X(cuMemUnmap) X(cuMemSetAccess) X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc)            \
  X(cuMemFreeHost) X(cuMemcpyAsync) X(cuMemsetD8Async) X(cuPointerGetAttributes)                                      \
  X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) X(cuStreamWaitEvent) X(cuStreamIsCapturing)             \
  X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventSynchronize) X(cuEventElapsedTime)                     \
  X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuFuncSetAttribute) X(cuFuncGetAttribute)            \
  X(cuLaunchKernelEx) X(cuTensorMapEncodeTiled) X(cuTensorMapEncodeIm2col)                                            \
  X(cuGraphCreate) X(cuGraphDestroy) X(cuGraphAddKernelNode) X(cuGraphKernelNodeSetAttribute)                         \
  X(cuGraphAddDependencies) X(cuGraphInstantiateWithFlags) X(cuGraphExecKernelNodeSetParams) X(cuGraphLaunch)         \
  X(cuGraphKernelNodeSetParams) X(cuGraphUpload) X(cuGraphExecDestroy)
// clang-format on

/// The entry points of the CUDA driver, under their usual names.
struct Driver {
#define SNUGRT_MEMBER(name) decltype(&::name) name = nullptr;
  SNUGRT_DRIVER_FUNCTIONS(SNUGRT_MEMBER)
#undef SNUGRT_MEMBER
};

/// Loads and starts the driver on first use. Throws Error, naming the cause, if that cannot be done.
const Driver& driver();

/// Throws Error unless `result` is success; OutOfBudget if the device ran out of memory.
void check_driver(CUresult result, const char* call);

/// Calls a driver function and checks its result.
#define SNUGRT_CU(name, ...) ::snugrt::cuda::check_driver(::snugrt::cuda::driver().name(__VA_ARGS__), #name)

/// The context that the CUDA runtime, and so PyTorch, also uses. It is never released.
CUcontext primary_context(int ordinal);

/// Makes a context current, and then puts the thread's own back. It never throws: the calls under it report failures.
class CurrentContext {
 public:
  explicit CurrentContext(CUcontext context) noexcept;
  ~CurrentContext();
  CurrentContext(const CurrentContext&) = delete;
  CurrentContext& operator=(const CurrentContext&) = delete;

 private:
  CUcontext previous_ = nullptr;
  bool switched_;
};

inline CUdeviceptr device_address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace snugrt::cuda
