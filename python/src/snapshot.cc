#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "bindings.h"

namespace snugrt::python {
namespace {

/// Which objects some entries of dicts and lists hold, and how long some containers are. A compiled module checks
/// thousands of these in every call.
class Snapshot {
 public:
  Snapshot(const std::vector<std::pair<nb::object, nb::object>>& slots, const std::vector<nb::object>& containers) {
    for (const auto& [holder, key] : slots) entries_.push_back({holder, key, holder[nb::handle(key)]});
    for (const nb::object& container : containers) lengths_.emplace_back(container, length_of(container));
  }

  bool holds() const {
    return std::ranges::all_of(lengths_, [](const auto& pair) { return length_of(pair.first) == pair.second; }) &&
           std::ranges::all_of(entries_, is_unchanged);
  }

 private:
  struct Entry {
    nb::object holder;
    nb::object key;
    nb::object value;
  };

  static Py_ssize_t length_of(nb::handle container) {
    return PyDict_Check(container.ptr()) ? PyDict_GET_SIZE(container.ptr()) : PyObject_Length(container.ptr());
  }

  static bool is_unchanged(const Entry& entry) {
    PyObject* holder = entry.holder.ptr();
    if (PyDict_CheckExact(holder)) return PyDict_GetItem(holder, entry.key.ptr()) == entry.value.ptr();
    const nb::object now = nb::steal(PyObject_GetItem(holder, entry.key.ptr()));
    if (!now.is_valid()) PyErr_Clear();
    return now.is(entry.value);
  }

  std::vector<Entry> entries_;
  std::vector<std::pair<nb::object, Py_ssize_t>> lengths_;
};

}  // namespace

void bind_snapshot(nb::module_& module) {
  nb::class_<Snapshot>(module, "Snapshot")
      .def(nb::init<std::vector<std::pair<nb::object, nb::object>>, std::vector<nb::object>>())
      .def("holds", &Snapshot::holds);
}

}  // namespace snugrt::python
