#pragma once

#include <nanobind/nanobind.h>

#include "snugrt/tensor.h"

namespace snugrt::python {

namespace nb = nanobind;

/// Shows the memory of a Tensor, a DLPack capsule or a dense array, and keeps it alive.
Tensor to_tensor(nb::handle source);

/// Tensors by name. Capsules and arrays are only lent: `keep_alive` owns them, and the results do not.
NamedTensors lend_tensors(const nb::dict& sources, std::vector<Tensor>& keep_alive);

nb::tuple to_tuple(const Extents& shape);

void bind_tensor(nb::module_& module);
void bind_reports(nb::module_& module);
void bind_engine(nb::module_& module);

}  // namespace snugrt::python
