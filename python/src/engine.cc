#include "snugrt/engine.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "torch.h"

// The GIL is released around every call that may take one of the runtime's locks: a run holds those while it calls
// back for an output, and then needs the GIL.

namespace snugrt::python {
namespace {

using namespace nb::literals;

nb::list run(const Engine& engine, const nb::dict& inputs, std::optional<std::uintptr_t> stream, const Torch* torch) {
  std::vector<Tensor> keep_alive;
  const NamedTensors named = lend_tensors(inputs, keep_alive);
  const auto queue = stream ? std::optional(reinterpret_cast<void*>(*stream)) : std::nullopt;
  return run_in_order(engine, [&] { return engine.order_inputs(named); }, queue, torch);
}

/// For a dict of plain, dense NumPy arrays, which need no work in Python. None for any other inputs.
nb::object try_run_numpy(const Engine& engine, nb::handle inputs, nb::handle array_type) {
  if (!PyDict_CheckExact(inputs.ptr())) return nb::none();
  const auto arrays = nb::borrow<nb::dict>(inputs);
  for (const auto [name, array] : arrays) {
    if (!array.type().is(array_type)) return nb::none();
  }
  std::vector<Tensor> keep_alive;
  NamedTensors named;
  try {
    named = lend_tensors(arrays, keep_alive);
  } catch (const Error&) {
    return nb::none();
  }
  nb::list results;
  for (const nb::handle output : run_in_order(engine, [&] { return engine.order_inputs(named); }, {}, nullptr)) {
    results.append(to_numpy(output));
  }
  return results;
}

std::vector<KernelTime> profile(const Engine& engine, const nb::dict& inputs) {
  std::vector<Tensor> keep_alive;
  const NamedTensors named = lend_tensors(inputs, keep_alive);
  const Interruptible work;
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
      .def_prop_rw(
          "cache_dir", [](const CompileOptions& self) { return Path(self.cache_dir); },
          [](CompileOptions& self, const Path& folder) { self.cache_dir = folder; })
      .def_rw("resident_weight_bytes", &CompileOptions::resident_weight_bytes)
      .def_rw("precision", &CompileOptions::precision)
      .def_rw("shapes", &CompileOptions::shapes)
      .def_rw("target", &CompileOptions::target)
      .def_rw("fusion", &CompileOptions::fusion)
      .def_rw("tuning_seconds", &CompileOptions::tuning_seconds)
      .def_prop_rw(
          "dump_dir", [](const CompileOptions& self) { return Path(self.dump_dir); },
          [](CompileOptions& self, const Path& folder) { self.dump_dir = folder; });
}

}  // namespace

nb::list run_in_order(const Engine& engine, const std::function<std::vector<Tensor>()>& inputs,
                      std::optional<void*> stream, const Torch* torch) {
  std::vector<nb::object> made(engine.outputs().size());
  RunOptions options;
  options.stream = stream;
  if (torch != nullptr) {
    options.allocate_output = [&](std::size_t output, DType dtype, const Extents& shape, DeviceId device) {
      const nb::gil_scoped_acquire locked;
      Tensor memory;
      std::tie(made.at(output), memory) = torch->empty(dtype, shape, device);
      return memory;
    };
  }

  std::vector<Tensor> outputs;
  {
    const Interruptible work;
    outputs = engine.run(inputs(), options);
  }
  nb::list results;
  for (std::size_t at = 0; at < outputs.size(); ++at)
    results.append(made[at].is_valid() ? made[at] : nb::cast(outputs[at]));
  return results;
}

void bind_engine(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  const nb::call_guard<Interruptible> interruptible;
  bind_options(module);
  nb::class_<Engine>(module, "Engine")
      .def("run", run, "inputs"_a, "stream"_a = nb::none(), "torch"_a = nb::none())
      .def("try_run_numpy", try_run_numpy,
           nb::sig("def try_run_numpy(self, inputs: object, array_type: type, /) -> list | None"))
      .def("profile", profile)
      .def("refit", refit)
      .def(
          "save", [](const Engine& self, const Path& path, bool weights) { self.save(path, {weights}); }, interruptible)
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
  module.def(
      "compile_file", [](const Path& path, const CompileOptions& options) { return compile(path.string(), options); },
      interruptible);
  module.def("compile_bytes", compile_bytes);
  module.def(
      "load", [](const Path& path, const CompileOptions& options) { return load(path, options); }, interruptible);
}

}  // namespace snugrt::python
