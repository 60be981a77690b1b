#include "cuda/run/driver.h"

#include <memory>

#include "base/error.h"
#include "base/shared_library.h"

namespace snugrt::cuda {
namespace {

constexpr int kLeastVersion = 13000;

struct LoadedDriver : Driver {
  SharedLibrary library{"libcuda.so.1", "running on a GPU needs the NVIDIA driver"};

  LoadedDriver() {
    int version = 0;
    library.function<decltype(::cuDriverGetVersion)>("cuDriverGetVersion")(&version);
    check(version >= kLeastVersion,
          "the NVIDIA driver supports CUDA {}.{}, and SnugRT needs 13.0 (driver 580) or later", version / 1000,
          version % 1000 / 10);

    // cuda.h maps names to versioned ones, so they are expanded before they are quoted.
#define SNUGRT_QUOTED(name) #name
#define SNUGRT_RESOLVE(name) name = library.function<decltype(::name)>(SNUGRT_QUOTED(name));
    SNUGRT_DRIVER_FUNCTIONS(SNUGRT_RESOLVE)
#undef SNUGRT_RESOLVE
#undef SNUGRT_QUOTED
  }
};

const char* describe(const Driver& functions, CUresult result) {
  const char* text = nullptr;
  return functions.cuGetErrorString(result, &text) == CUDA_SUCCESS ? text : "unknown error";
}

}  // namespace

const Driver& driver() {
  // Never unloaded: objects that outlive main() still call it.
  static const Driver& loaded = *new LoadedDriver();
  static const CUresult started = loaded.cuInit(0);
  if (started != CUDA_SUCCESS) fail("the NVIDIA driver did not start: {}", describe(loaded, started));
  return loaded;
}

void check_driver(CUresult result, const char* call) {
  if (result == CUDA_SUCCESS) [[likely]] {
    return;
  }
  if (result == CUDA_ERROR_OUT_OF_MEMORY) throw OutOfBudget(fmt::format("{} ran out of GPU memory", call));
  // The driver had started, so this is how it answers in the child of a fork.
  check(result != CUDA_ERROR_NOT_INITIALIZED, "{} failed: a GPU cannot be used after fork(); use spawn", call);
  fail("{} failed: {}", call, describe(driver(), result));
}

CUcontext primary_context(int ordinal) {
  CUdevice device = 0;
  CUcontext context = nullptr;
  SNUGRT_CU(cuDeviceGet, &device, ordinal);
  SNUGRT_CU(cuDevicePrimaryCtxRetain, &context, device);
  return context;
}

CurrentContext::CurrentContext(CUcontext context) noexcept {
  driver().cuCtxGetCurrent(&previous_);
  switched_ = previous_ != context;
  if (switched_) driver().cuCtxSetCurrent(context);
}

CurrentContext::~CurrentContext() {
  if (switched_) driver().cuCtxSetCurrent(previous_);
}

}  // namespace snugrt::cuda
