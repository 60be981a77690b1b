// A compiled module checks thousands of objects for changes in every call.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <optional>
#include <unordered_map>
#include <utility>

#include "bindings.h"
#include "torch.h"

namespace snugrt::python {
namespace {

using Places = std::vector<std::pair<nb::object, nb::object>>;

/// A class stands for its own attributes. Null for any other container.
PyObject* dict_of(nb::handle holder) {
  if (PyDict_Check(holder.ptr())) return holder.ptr();
  return PyType_Check(holder.ptr()) ? reinterpret_cast<PyTypeObject*>(holder.ptr())->tp_dict : nullptr;
}

/// An entry of a container, or an attribute, and the object that was there.
class Entry {
 public:
  Entry(nb::object holder, nb::object key, bool is_attribute)
      : holder_(std::move(holder)),
        key_(std::move(key)),
        dict_(is_attribute ? nullptr : dict_of(holder_)),
        is_attribute_(is_attribute),
        value_(read()) {}

  /// Going back to where the entry lies in its dict is several times quicker than looking it up.
  void find(const std::unordered_map<PyObject*, Py_ssize_t>& positions) {
    if (const auto found = positions.find(key_.ptr()); found != positions.end()) position_ = found->second;
  }

  bool holds() const {
    Py_ssize_t position = position_;
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    if (dict_ != nullptr && PyDict_Next(dict_, &position, &key, &value) != 0 && key == key_.ptr())
      return value == value_.ptr();
    return read().is(value_);
  }

  PyObject* dict() const { return dict_; }
  std::array<PyObject*, 3> objects() const { return {holder_.ptr(), key_.ptr(), value_.ptr()}; }

 private:
  nb::object read() const {
    if (dict_ != nullptr) return nb::borrow(PyDict_GetItem(dict_, key_.ptr()));
    nb::object now = nb::steal((is_attribute_ ? PyObject_GetAttr : PyObject_GetItem)(holder_.ptr(), key_.ptr()));
    if (!now.is_valid()) PyErr_Clear();
    return now;
  }

  nb::object holder_;
  nb::object key_;
  PyObject* dict_;
  bool is_attribute_;
  nb::object value_;
  Py_ssize_t position_ = 0;
};

std::unordered_map<PyObject*, Py_ssize_t> positions_in(PyObject* dict) {
  std::unordered_map<PyObject*, Py_ssize_t> positions;
  PyObject* key = nullptr;
  for (Py_ssize_t at = 0, next = 0; PyDict_Next(dict, &next, &key, nullptr) != 0; at = next) positions[key] = at;
  return positions;
}

/// Which objects some entries and attributes hold, and how long some containers are.
class Snapshot {
 public:
  Snapshot(const Places& entries, const Places& attributes, const std::vector<nb::object>& containers) {
    std::unordered_map<PyObject*, std::unordered_map<PyObject*, Py_ssize_t>> positions;
    for (const auto& [holder, key] : entries) {
      Entry& entry = entries_.emplace_back(holder, key, false);
      if (entry.dict() == nullptr) continue;
      if (!positions.contains(entry.dict())) positions[entry.dict()] = positions_in(entry.dict());
      entry.find(positions[entry.dict()]);
    }
    for (const auto& [holder, name] : attributes) entries_.emplace_back(holder, name, true);
    for (const nb::object& container : containers) lengths_.emplace_back(container, length_of(container));
  }

  bool holds() const {
    return std::ranges::all_of(lengths_, [](const auto& pair) { return length_of(pair.first) == pair.second; }) &&
           std::ranges::all_of(entries_, &Entry::holds);
  }

  // An attribute may refer back to what holds the snapshot, so the garbage collector has to see inside.
  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (!nb::inst_ready(self)) return 0;
    const Snapshot& snapshot = *nb::inst_ptr<Snapshot>(self);
    for (const Entry& entry : snapshot.entries_) {
      for (PyObject* object : entry.objects()) Py_VISIT(object);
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
  static Py_ssize_t length_of(nb::handle container) {
    PyObject* dict = dict_of(container);
    return dict != nullptr ? PyDict_GET_SIZE(dict) : PyObject_Length(container.ptr());
  }

  std::vector<Entry> entries_;
  std::vector<std::pair<nb::object, Py_ssize_t>> lengths_;
};

/// Where some tensors lie, and how often each was written to. It holds no reference to them: each call names them
/// again.
class TensorSnapshot {
 public:
  TensorSnapshot(const Torch& torch, const nb::list& tensors) : torch_(torch) {
    for (const nb::handle tensor : tensors) {
      const bool counts_writes = !nb::cast<bool>(tensor.attr("is_inference")());
      marks_.push_back({torch.hash_of_place(tensor), counts_writes ? std::optional(version_of(tensor)) : std::nullopt});
    }
  }

  /// The positions of those that have changed, each with whether it has kept its place.
  std::vector<std::pair<std::size_t, bool>> changes(const nb::list& tensors) const {
    std::vector<std::pair<std::size_t, bool>> found;
    for (std::size_t at = 0; at < std::min(marks_.size(), tensors.size()); ++at) {
      const nb::handle tensor = PyList_GET_ITEM(tensors.ptr(), at);
      const auto& [place, version] = marks_[at];
      const bool stays = !place || place == torch_.hash_of_place(tensor);
      if (!stays || (version && version != version_of(tensor))) found.emplace_back(at, stays);
    }
    return found;
  }

 private:
  struct Mark {
    std::optional<std::uint64_t> place;
    std::optional<std::int64_t> version;
  };

  std::int64_t version_of(nb::handle tensor) const { return nb::cast<std::int64_t>(tensor.attr(version_name_)); }

  const Torch& torch_;
  nb::object version_name_ = nb::steal(PyUnicode_InternFromString("_version"));
  std::vector<Mark> marks_;
};

}  // namespace

void bind_snapshot(nb::module_& module) {
  static const std::array<PyType_Slot, 3> kSlots{{{Py_tp_traverse, reinterpret_cast<void*>(Snapshot::traverse)},
                                                  {Py_tp_clear, reinterpret_cast<void*>(Snapshot::clear)},
                                                  {0, nullptr}}};
  nb::class_<Snapshot>(module, "Snapshot", nb::type_slots(kSlots.data()))
      .def(nb::init<Places, Places, std::vector<nb::object>>())
      .def("holds", &Snapshot::holds);
  nb::class_<TensorSnapshot>(module, "TensorSnapshot")
      .def(nb::init<const Torch&, nb::list>(), nb::keep_alive<1, 2>())
      .def("changes", &TensorSnapshot::changes);
}

}  // namespace snugrt::python
