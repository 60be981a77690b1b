#include "cuda/emit/modules.h"

#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <future>
#include <memory>
#include <thread>
#include <vector>

#include "base/cpus.h"
#include "base/error.h"
#include "base/internal_error.h"
#include "base/process.h"
#include "base/shared_library.h"
#include "snugrt/progress.h"

namespace snugrt::cuda {
namespace {

struct DeviceHeader {
  const char* name;
  const char* text;
};

constexpr auto kDeviceHeaders = std::to_array<DeviceHeader>({
#include "cuda/device_headers_generated.inc"
});

/// Each compilation in flight takes about 100 MiB.
constexpr int kMostThreads = 16;

constexpr char kNeedsNvrtc[] = "building for a GPU needs NVRTC 13 (pip install nvidia-cuda-nvrtc)";

#define SNUGRT_NVRTC(name) library.function<decltype(name)>(#name)

Bytes compile_cubin(const SharedLibrary& library, const std::string& source, const std::string& architecture) {
  const auto check_nvrtc = [&](nvrtcResult result) {
    if (result != NVRTC_SUCCESS) fail("NVRTC failed: {}", SNUGRT_NVRTC(nvrtcGetErrorString)(result));
  };
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const DeviceHeader& header : kDeviceHeaders) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  nvrtcProgram program = nullptr;
  check_nvrtc(SNUGRT_NVRTC(nvrtcCreateProgram)(&program, source.c_str(), "kernel.cu", static_cast<int>(names.size()),
                                               texts.data(), names.data()));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program,
                                                                            SNUGRT_NVRTC(nvrtcDestroyProgram));

  const std::string architecture_option = "--gpu-architecture=" + architecture;
  // NVRTC's own cache would load the driver and write under the home folder. Generated code has unused names.
  const std::array options{
      architecture_option.c_str(), "--std=c++20", "--device-as-default-execution-space", "--minimal", "--no-cache",
      "--disable-warnings"};
  std::size_t size = 0;
  if (SNUGRT_NVRTC(nvrtcCompileProgram)(program, options.size(), options.data()) != NVRTC_SUCCESS) {
    check_nvrtc(SNUGRT_NVRTC(nvrtcGetProgramLogSize)(program, &size));
    std::string log(size, '\0');
    check_nvrtc(SNUGRT_NVRTC(nvrtcGetProgramLog)(program, log.data()));
    throw InternalError(fmt::format("NVRTC could not compile a kernel for {}:\n{}", architecture, log.c_str()));
  }
  check_nvrtc(SNUGRT_NVRTC(nvrtcGetCUBINSize)(program, &size));
  std::vector<char> cubin(size);
  check_nvrtc(SNUGRT_NVRTC(nvrtcGetCUBIN)(program, cubin.data()));
  return Bytes::own(std::move(cubin));
}

/// NVRTC opens this library by name, and the NVRTC in NVIDIA's wheel does not look in its own folder for it.
/// Holding it open also keeps the built-in header mapped while any thread is reading it.
std::string builtins_of(const SharedLibrary& library) {
  int major = 0;
  int minor = 0;
  SNUGRT_NVRTC(nvrtcVersion)(&major, &minor);
  return fmt::format("libnvrtc-builtins.so.{}.{}", major, minor);
}

#undef SNUGRT_NVRTC

}  // namespace

int Modules::add(std::string source) {
  if (const auto found = numbers_.find(source); found != numbers_.end()) return found->second;
  const int number = static_cast<int>(modules_.size());
  numbers_.emplace(modules_.emplace_back(Module{std::move(source)}).source, number);
  return number;
}

void Modules::compile(std::span<const int> numbers) {
  std::vector<Module*> queue;
  for (const int number : numbers) {
    Module* const module = &modules_[number];
    if (module->cubin.size() == 0 && std::ranges::find(queue, module) == queue.end()) queue.push_back(module);
  }
  if (queue.empty()) return;
  // Long sources go first, so that the threads end together.
  std::ranges::sort(queue, std::greater(), [](const Module* module) { return module->source.size(); });

  const auto threads = std::min<std::size_t>(queue.size(), std::min(usable_cpus(), kMostThreads));
  {
    const SharedLibrary nvrtc("libnvrtc.so.13", kNeedsNvrtc);
    const SharedLibrary builtins(builtins_of(nvrtc), kNeedsNvrtc);
    std::atomic<std::size_t> next = 0;
    // Only threads that end before the library is unloaded may enter it, since it keeps state for each thread.
    std::vector<std::future<void>> workers(threads);
    for (std::future<void>& worker : workers) {
      worker = std::async(std::launch::async, [&] {
        for (std::size_t i = next++; i < queue.size(); i = next++) {
          queue[i]->cubin = compile_cubin(nvrtc, queue[i]->source, architecture_);
        }
      });
    }
    try {
      for (std::future<void>& worker : workers) {
        while (worker.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
          ProgressScope::report("compiling kernels", std::min(1.0, static_cast<double>(next) / queue.size()));
        }
        worker.get();
      }
    } catch (...) {
      next = queue.size();
      throw;
    }
  }
  trim_heaps_of_threads(static_cast<int>(threads));
}

}  // namespace snugrt::cuda
