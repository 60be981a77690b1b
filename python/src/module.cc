#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "bindings.h"
#include "snugrt/snugrt.h"

namespace snugrt::python {
namespace {

using namespace nb::literals;

template <typename Exception>
nb::handle bind_exception(nb::module_& module, const char* name, nb::handle base, const char* doc) {
  const std::string qualified = std::string("snugrt.") + name;
  const nb::handle type = PyErr_NewExceptionWithDoc(qualified.c_str(), doc, base.ptr(), nullptr);
  module.attr(name) = type;
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* python_type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Exception& error) {
          // A message may quote a damaged file, and so need not be UTF-8.
          const auto text = nb::steal(PyUnicode_DecodeUTF8(error.what(), std::strlen(error.what()), "replace"));
          PyErr_SetObject(static_cast<PyObject*>(python_type), text.ptr());
        }
      },
      type.ptr());
  return type;
}

nb::typed<nb::dict, std::string, Tensor> read_tensors(const Path& path) {
  const NamedTensors stored = [&] {
    const nb::gil_scoped_release unlocked;
    return read_safetensors(path);
  }();
  nb::dict tensors;
  for (const auto& [name, tensor] : stored) tensors[name.c_str()] = tensor;
  return tensors;
}

void bind_functions(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  module.def("version", version);
  module.def("memory", memory_report, unlocked);
  module.def("reset_peak", reset_peak, unlocked);
  module.def("trim", trim, unlocked);
  module.def("describe_device", describe_device, unlocked);
  module.def("set_budget", set_budget, "bytes"_a.none(), "device"_a, unlocked);
  module.def("parse_bytes", parse_bytes);
  module.def("format_bytes", format_bytes);
  module.def("supported_ops", supported_ops, "The ONNX operators that SnugRT knows, sorted.");
  module.def("read_safetensors", read_tensors);
  module.def(
      "prune_cache", [](std::int64_t keep_bytes, const Path& folder) { return prune_cache(keep_bytes, folder); },
      unlocked);
  module.def("check_model", [](const Path& path) { return check_model(path); }, nb::call_guard<Interruptible>());
}

}  // namespace
}  // namespace snugrt::python

NB_MODULE(_core, module) {
  using namespace snugrt;
  using namespace snugrt::python;
  nb::set_leak_warnings(false);  // Frameworks keep tensors alive past the interpreter's end.
  main_thread = nb::cast<unsigned long>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  const nb::handle error =
      bind_exception<Error>(module, "Error", PyExc_RuntimeError, "Every failure that SnugRT reports.");
  bind_exception<OutOfBudget>(module, "OutOfBudget", error, "A load or a run does not fit. Everything stays usable.");
  bind_tensor(module);
  bind_reports(module);
  bind_torch(module);
  bind_snapshot(module);
  bind_engine(module);
  bind_aten(module);
  bind_generator(module);
  bind_functions(module);
}
