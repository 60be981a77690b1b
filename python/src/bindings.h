#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>

#include <functional>
#include <optional>
#include <string>

#include "snugrt/engine.h"
#include "snugrt/progress.h"

namespace snugrt::python {

namespace nb = nanobind;

/// A str or a PathLike, in the file system's encoding.
using Path = std::filesystem::path;

/// The one thread on which Python handles signals.
inline unsigned long main_thread = 0;

/// For long work: releases the GIL, shows progress, and lets Ctrl-C raise KeyboardInterrupt.
class Interruptible {
  nb::gil_scoped_release unlocked_;
  ProgressMeter meter_;
  ProgressScope scope_{[this](const Progress& progress) {
    meter_.show(progress);
    if (PyThread_get_thread_ident() != main_thread) return;
    const nb::gil_scoped_acquire locked;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }};
};

/// What `convert` returns. An Error from it names the argument.
template <typename Convert>
Tensor convert_named(const std::string& name, const Convert& convert) {
  try {
    return convert();
  } catch (const Error& error) {
    throw Error("cannot use '" + name + "': " + error.what());
  }
}

/// Each throws Error for what SnugRT does not have.
DType from_dlpack_type(nb::dlpack::dtype given);
DeviceId from_dlpack_device(int type, int ordinal);

/// Shows the memory of a Tensor, a DLPack capsule or a dense array, and keeps it alive.
Tensor to_tensor(nb::handle source);

/// A view of a Tensor on the CPU, or a copy of one on a GPU.
nb::object to_numpy(nb::handle self);

/// Tensors by name. Capsules and arrays are only lent: `keep_alive` owns them, and the results do not.
NamedTensors lend_tensors(const nb::dict& sources, std::vector<Tensor>& keep_alive);

nb::tuple to_tuple(const Extents& shape);

class Torch;

/// Calls `inputs` and runs, both without the GIL. With `torch`, new outputs are its tensors.
nb::list run_in_order(const Engine& engine, const std::function<std::vector<Tensor>()>& inputs,
                      std::optional<void*> stream, const Torch* torch);

void bind_tensor(nb::module_& module);
void bind_reports(nb::module_& module);
void bind_engine(nb::module_& module);
void bind_snapshot(nb::module_& module);
void bind_torch(nb::module_& module);
void bind_aten(nb::module_& module);
void bind_generator(nb::module_& module);

}  // namespace snugrt::python
