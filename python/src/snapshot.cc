#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <utility>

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

  // An attribute may refer back to what holds the snapshot, so the garbage collector has to see inside.
  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (!nb::inst_ready(self)) return 0;
    const Snapshot& snapshot = *nb::inst_ptr<Snapshot>(self);
    for (const Entry& entry : snapshot.entries_) {
      for (PyObject* object : {entry.holder.ptr(), entry.key.ptr(), entry.value.ptr()}) Py_VISIT(object);
    }
    for (const auto& pair : snapshot.lengths_) Py_VISIT(pair.first.ptr());
    return 0;
  }

  static int clear(PyObject* self) {
    if (!nb::inst_ready(self)) return 0;
    Snapshot& snapshot = *nb::inst_ptr<Snapshot>(self);
    const auto entries = std::exchange(snapshot.entries_, {});
    const auto lengths = std::exchange(snapshot.lengths_, {});
    return 0;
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
  static const std::array<PyType_Slot, 3> kSlots{{{Py_tp_traverse, reinterpret_cast<void*>(Snapshot::traverse)},
                                                  {Py_tp_clear, reinterpret_cast<void*>(Snapshot::clear)},
                                                  {0, nullptr}}};
  nb::class_<Snapshot>(module, "Snapshot", nb::type_slots(kSlots.data()))
      .def(nb::init<std::vector<std::pair<nb::object, nb::object>>, std::vector<nb::object>>())
      .def("holds", &Snapshot::holds);
}

}  // namespace snugrt::python
