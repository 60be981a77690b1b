#include "runtime/host_functions.h"

#include <map>
#include <mutex>

#include "base/error.h"

namespace snugrt {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<std::string, runtime::Callee> functions;
};

Registry& registry() {
  static auto* const instance = new Registry;  // Never destroyed: a function may belong to an interpreter now gone.
  return *instance;
}

}  // namespace

void register_host_function(const std::string& name, HostFunction function) {
  const std::lock_guard lock(registry().mutex);
  registry().functions[name] = {
      [function = std::move(function)](auto attributes, auto inputs, auto outputs, runtime::Stream) {
        function(attributes, inputs, outputs);
      }};
}

void register_gpu_function(const std::string& name, GpuFunction function) {
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().functions.find(name);
  check(found != registry().functions.end(), "register a host function named '{}' first", name);
  found->second.for_gpu = std::move(function);
}

void runtime::register_device_function(const std::string& name, DeviceFunction function) {
  const std::lock_guard lock(registry().mutex);
  registry().functions[name] = {.function = std::move(function), .on_device = true};
}

runtime::Callee runtime::find_callee(const std::string& name) {
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().functions.find(name);
  check(found != registry().functions.end(), "the model calls the host function '{}', which is not registered", name);
  return found->second;
}

}  // namespace snugrt
