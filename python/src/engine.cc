#include "snugrt/engine.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

// The GIL is released around every call that may take one of the runtime's locks: a run holds those while it calls
// back for an output, and then needs the GIL.

namespace snugrt::python {
namespace {

using namespace nb::literals;

/// Makes outputs by calling allocate(dtype, shape, GPU or None), which returns a dense array and its address.
class FrameworkOutputs {
 public:
  FrameworkOutputs(nb::handle allocate, std::size_t count) : allocate_(allocate), arrays_(count) {}

  Tensor make(std::size_t output, DType dtype, const Extents& shape, DeviceId device) {
    const nb::gil_scoped_acquire locked;
    const nb::object gpu = device.is_cpu() ? nb::none() : nb::cast(device.ordinal);
    const nb::object made = allocate_(name_of(dtype), to_tuple(shape), gpu);
    arrays_.at(output) = made[0];
    return {reinterpret_cast<void*>(nb::cast<std::uintptr_t>(made[1])), dtype, shape, device};
  }

  /// The array that was made for an output, or else `tensor`.
  nb::object find(std::size_t output, const Tensor& tensor) const {
    return arrays_[output].is_valid() ? arrays_[output] : nb::cast(tensor);
  }

 private:
  nb::handle allocate_;
  std::vector<nb::object> arrays_;
};

nb::list run(const Engine& engine, const nb::dict& inputs, std::optional<std::uintptr_t> stream, nb::handle allocate) {
  std::vector<Tensor> keep_alive;
  const NamedTensors named = lend_tensors(inputs, keep_alive);
  return run_in_order(engine, [&] { return engine.order_inputs(named); }, stream, allocate);
}

std::vector<KernelTime> profile(const Engine& engine, const nb::dict& inputs) {
  std::vector<Tensor> keep_alive;
  const NamedTensors named = lend_tensors(inputs, keep_alive);
  const nb::gil_scoped_release unlocked;
  return engine.profile(engine.order_inputs(named));
}

void refit(Engine& engine, const nb::dict& weights) {
  std::vector<Tensor> keep_alive;
  const NamedTensors named = lend_tensors(weights, keep_alive);
  const Interruptible work;
  engine.refit(named);
}

Engine compile_bytes(const nb::bytes& onnx, const CompileOptions& options) {
  const Tensor held = to_tensor(onnx);
  const Interruptible work;
  return compile(std::span(held.as<const std::byte>(), held.bytes()), options, held.owner());
}

void bind_options(nb::module_& module) {
  nb::class_<CompileOptions>(module, "Options")
      .def(nb::init<>())
      .def_rw("device", &CompileOptions::device)
      .def_rw("name", &CompileOptions::name)
      .def_rw("cuda_graphs", &CompileOptions::cuda_graphs)
      .def_rw("cache", &CompileOptions::cache)
      .def_rw("cache_dir", &CompileOptions::cache_dir)
      .def_rw("resident_weight_bytes", &CompileOptions::resident_weight_bytes)
      .def_rw("precision", &CompileOptions::precision)
      .def_rw("shapes", &CompileOptions::shapes)
      .def_rw("target", &CompileOptions::target)
      .def_rw("fusion", &CompileOptions::fusion)
      .def_rw("tuning_seconds", &CompileOptions::tuning_seconds)
      .def_rw("dump_dir", &CompileOptions::dump_dir);
}

}  // namespace

nb::list run_in_order(const Engine& engine, const std::function<std::vector<Tensor>()>& inputs,
                      std::optional<std::uintptr_t> stream, nb::handle allocate) {
  FrameworkOutputs framework(allocate, engine.outputs().size());
  RunOptions options;
  if (stream) options.stream = reinterpret_cast<void*>(*stream);
  if (!allocate.is_none()) options.allocate_output = std::bind_front(&FrameworkOutputs::make, &framework);

  std::vector<Tensor> outputs;
  {
    const nb::gil_scoped_release unlocked;
    outputs = engine.run(inputs(), options);
  }
  nb::list results;
  for (const Tensor& output : outputs) results.append(framework.find(results.size(), output));
  return results;
}

void bind_engine(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  const nb::call_guard<Interruptible> interruptible;
  bind_options(module);
  nb::class_<Engine>(module, "Engine")
      .def("run", run, "inputs"_a, "stream"_a = nb::none(), "allocate"_a = nb::none())
      .def("profile", profile)
      .def("refit", refit)
      .def(
          "save", [](const Engine& self, const std::string& path, bool weights) { self.save(path, {weights}); },
          interruptible)
      .def("device", [](const Engine& self) { return self.device().name(); })
      .def("synchronize", &Engine::synchronize, unlocked)
      .def("plan", &Engine::plan, unlocked)
      .def("sleep", &Engine::sleep, unlocked)
      .def("wake", &Engine::wake, interruptible)
      .def("asleep", &Engine::asleep, unlocked)
      .def("name", &Engine::name, unlocked)
      .def("target", &Engine::target, unlocked)
      .def("precision", &Engine::precision, unlocked)
      .def("cache_hit", &Engine::cache_hit, unlocked)
      .def("cache_miss_reason", &Engine::cache_miss_reason, unlocked)
      .def("rows_are_independent", &Engine::rows_are_independent, unlocked)
      .def("row_obstacle", &Engine::row_obstacle, unlocked)
      .def("inputs", &Engine::inputs, unlocked)
      .def("outputs", &Engine::outputs, unlocked)
      .def("weights", &Engine::weights, unlocked)
      .def("steps", &Engine::steps, unlocked);
  module.def("compile_file", nb::overload_cast<const std::string&, const CompileOptions&>(&compile), interruptible);
  module.def("compile_bytes", compile_bytes);
  module.def(
      "load", [](const std::string& path, const CompileOptions& options) { return load(path, options); },
      interruptible);
}

}  // namespace snugrt::python
