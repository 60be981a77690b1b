#include "snugrt/reports.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "snugrt/memory.h"

namespace snugrt::python {
namespace {

/// A read-only class whose repr is `fields`, formatted with the object as {0}.
template <typename T>
nb::class_<T> record(nb::module_& module, const char* name, const char* fields) {
  nb::class_<T> type(module, name);
  type.def("__repr__",
           [name, fields](nb::handle self) { return nb::str("{}({})").format(name, nb::str(fields).format(self)); });
  return type;
}

template <typename T>
nb::class_<T> tensor_record(nb::module_& module, const char* name) {
  auto type = record<T>(module, name, "{0.name!r}, {0.dtype}, {0.shape}");
  return type.def_ro("name", &T::name).def_prop_ro("dtype", [](const T& self) { return name_of(self.dtype); });
}

nb::tuple labelled_shape(const PortInfo& port) {
  nb::list extents;
  for (std::size_t axis = 0; axis < port.shape.size(); ++axis) {
    extents.append(port.shape[axis] < 0 ? nb::cast(port.labels[axis]) : nb::cast(port.shape[axis]));
  }
  return nb::tuple(extents);
}

void bind_descriptions(nb::module_& module) {
  tensor_record<PortInfo>(module, "Port")
      .def_prop_ro("shape", labelled_shape, nb::sig("def shape(self) -> tuple[int | str, ...]"),
                   "Numbers, and names such as 'batch' where an extent varies.");
  tensor_record<WeightInfo>(module, "Weight")
      .def_prop_ro(
          "shape", [](const WeightInfo& self) { return to_tuple(self.shape); },
          nb::sig("def shape(self) -> tuple[int, ...]"))
      .def_ro("baked", &WeightInfo::baked)
      .def_ro("present", &WeightInfo::present);
  record<StepInfo>(module, "Step", "{0.kind}, {0.name!r}, sources={0.sources}")
      .def_ro("kind", &StepInfo::kind)
      .def_ro("name", &StepInfo::name)
      .def_ro("sources", &StepInfo::sources)
      .def_ro("depth", &StepInfo::depth);
  record<KernelTime>(module, "KernelTime", "{0.name!r}, calls={0.calls}, seconds={0.seconds:.3g}")
      .def_ro("step", &KernelTime::step)
      .def_ro("name", &KernelTime::name)
      .def_ro("sources", &KernelTime::sources)
      .def_ro("calls", &KernelTime::calls)
      .def_ro("seconds", &KernelTime::seconds)
      .def_ro("flops", &KernelTime::flops)
      .def_ro("bytes_moved", &KernelTime::bytes_moved);
  record<Unsupported>(module, "Unsupported", "{0.op} {0.node!r}: {0.reason}")
      .def_ro("node", &Unsupported::node)
      .def_ro("op", &Unsupported::op)
      .def_ro("reason", &Unsupported::reason);
}

void bind_memory(nb::module_& module) {
  record<PlannedBuffer>(module, "PlannedBuffer", "{0.name!r}, bytes={0.bytes}, steps {0.first_step} to {0.last_step}")
      .def_ro("name", &PlannedBuffer::name)
      .def_ro("bytes", &PlannedBuffer::bytes)
      .def_ro("offset", &PlannedBuffer::offset)
      .def_ro("first_step", &PlannedBuffer::first_step)
      .def_ro("last_step", &PlannedBuffer::last_step);
  record<Plan>(module, "Plan",
               "weights_bytes={0.weights_bytes}, scratch_bytes={0.scratch_bytes}, "
               "lower_bound_bytes={0.lower_bound_bytes}, peak_bytes={0.peak_bytes}")
      .def_ro("weights_bytes", &Plan::weights_bytes)
      .def_ro("scratch_bytes", &Plan::scratch_bytes)
      .def_ro("lower_bound_bytes", &Plan::lower_bound_bytes)
      .def_ro("input_bytes", &Plan::input_bytes)
      .def_ro("output_bytes", &Plan::output_bytes)
      .def_ro("peak_bytes", &Plan::peak_bytes)
      .def_ro("page_bytes", &Plan::page_bytes)
      .def_ro("streamed_bytes", &Plan::streamed_bytes)
      .def_ro("streaming_seconds", &Plan::streaming_seconds)
      .def_ro("depends_on_data", &Plan::depends_on_data)
      .def_ro("output_shapes", &Plan::output_shapes)
      .def_ro("buffers", &Plan::buffers)
      .def_ro("peak_step", &Plan::peak_step);
  record<MemoryRow>(module, "MemoryRow", "{0.owner!r}, {0.purpose!r}, bytes={0.bytes}")
      .def_ro("owner", &MemoryRow::owner)
      .def_ro("purpose", &MemoryRow::purpose)
      .def_ro("bytes", &MemoryRow::bytes);
  record<MemoryReport>(module, "MemoryReport",
                       "{0.device!r}, used_bytes={0.used_bytes}, peak_bytes={0.peak_bytes}, rows={0.rows}")
      .def_ro("device", &MemoryReport::device)
      .def_ro("used_bytes", &MemoryReport::used_bytes)
      .def_ro("peak_bytes", &MemoryReport::peak_bytes)
      .def_ro("budget_bytes", &MemoryReport::budget_bytes)
      .def_ro("rows", &MemoryReport::rows)
      .def_ro("process_bytes", &MemoryReport::process_bytes)
      .def_ro("free_bytes", &MemoryReport::free_bytes)
      .def_ro("total_bytes", &MemoryReport::total_bytes);
}

}  // namespace

void bind_reports(nb::module_& module) {
  bind_descriptions(module);
  bind_memory(module);
}

}  // namespace snugrt::python
