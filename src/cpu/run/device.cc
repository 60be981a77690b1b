#include "cpu/run/device.h"

#include "base/error.h"
#include "cpu/run/kernel.h"
#include "cpu/run/simd/isa.h"
#include "cpu/run/thread_pool.h"
#include "cpu/run/verify.h"
#include "runtime/host_device.h"
#include "snugrt/progress.h"

namespace snugrt::cpu {
namespace {

class Executable : public runtime::Executable {
 public:
  explicit Executable(std::span<const engine::Launch* const> launches) {
    kernels_.reserve(launches.size());
    for (const engine::Launch* launch : launches) {
      Code code = decode(launch->code);
      verify(code, *launch);
      kernels_.push_back(std::visit([](auto& kernel) { return load_kernel(std::move(kernel)); }, code));
    }
  }

  void run(std::span<const runtime::Call> calls, runtime::Stream /*stream*/, std::uint32_t* fault) const override {
    const BusyCaller busy;
    for (const runtime::Call& call : calls) {
      kernels_[call.launch]->run({call.buffers.data(), call.sizes.data(), call.parameters.data(), fault});
      ProgressScope::report_again();
    }
  }

 private:
  std::vector<std::unique_ptr<Kernel>> kernels_;
};

class Device : public runtime::HostDevice {
 public:
  std::string description() const override {
    const int threads = thread_count();
    return fmt::format("CPU ({}, {} thread{})", name_of(active_isa()), threads, threads == 1 ? "" : "s");
  }

  std::unique_ptr<runtime::Executable> load(const engine::Program& /*program*/,
                                            std::span<const engine::Launch* const> launches) override {
    return std::make_unique<Executable>(launches);
  }
};

}  // namespace

std::unique_ptr<runtime::Device> make_device() { return std::make_unique<Device>(); }

}  // namespace snugrt::cpu
