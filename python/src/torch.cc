#include "torch.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>

namespace snugrt::python {

/// DLPackExchangeAPI, whose layout is fixed for major version 1. A function returns non-zero with a Python error set.
struct ExchangeApi {
  std::uint32_t major_version;
  std::uint32_t minor_version;
  const void* older_api;
  std::array<void*, 3> managed_tensor_functions;
  int (*show_tensor)(void* object, nb::dlpack::dltensor* shown);
  int (*current_stream)(std::int32_t device_type, std::int32_t ordinal, void** stream);
};

namespace {

using namespace nb::literals;

const ExchangeApi* exchange_api_of(nb::handle type) {
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  const auto* api = PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") != 0
                        ? static_cast<const ExchangeApi*>(nb::borrow<nb::capsule>(capsule).data())
                        : nullptr;
  if (api == nullptr || api->major_version != 1) throw Error("SnugRT needs PyTorch 2.11 or later");
  return api;
}

bool is_dense(const nb::dlpack::dltensor& tensor) {
  std::int64_t expected = 1;
  bool dense = true;
  for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
    dense = dense && (tensor.shape[axis] == 1 || tensor.strides[axis] == expected);
    expected *= tensor.shape[axis];
  }
  return expected == 0 || (dense && tensor.data != nullptr);
}

/// Engine.run for inputs that are all plain tensors on the engine's device; None for any others.
nb::object try_run(const Torch& torch, const Engine& engine, nb::handle inputs) {
  if (!PyDict_CheckExact(inputs.ptr())) return nb::none();
  std::vector<nb::object> tensors;
  NamedTensors named;
  for (const auto [name, tensor] : nb::borrow<nb::dict>(inputs)) {
    if (!nb::isinstance<nb::str>(name) || !torch.is_plain(tensor)) return nb::none();
    named.emplace_back(nb::borrow<nb::str>(name).c_str(), Tensor());
    tensors.push_back(nb::borrow(tensor));
  }
  std::vector<Tensor> lent;
  for (auto& [name, tensor] : named) {
    tensor = lent.emplace_back(convert_named(name, [&] { return torch.lend(tensors[lent.size()]); }));
    if (tensor.device() != engine.device()) return nb::none();
  }
  return torch.run(engine, tensors, lent, [&] { return engine.order_inputs(named); });
}

/// An engine whose last inputs stay the same from run to run, so that a run need not convert them all again.
class BoundEngine {
 public:
  BoundEngine(const Torch& torch, Engine engine, const nb::list& last_inputs)
      : torch_(torch), engine_(std::move(engine)) {
    for (const nb::handle tensor : last_inputs) bound_.push_back(torch.lend(held_.emplace_back(nb::borrow(tensor))));
  }

  nb::list run(const nb::list& first_inputs) const {
    std::vector<nb::object> tensors;
    std::vector<Tensor> lent;
    for (const nb::handle tensor : first_inputs) lent.push_back(torch_.lend(tensors.emplace_back(nb::borrow(tensor))));
    return torch_.run(engine_, tensors, lent, [&] {
      std::vector<Tensor> all = lent;
      all.insert(all.end(), bound_.begin(), bound_.end());
      return all;
    });
  }

 private:
  const Torch& torch_;
  Engine engine_;
  std::vector<nb::object> held_;
  std::vector<Tensor> bound_;
};

}  // namespace

Torch::Torch(const nb::module_& torch)
    : torch_(torch),
      tensor_type_(torch.attr("Tensor")),
      parameter_type_(torch.attr("nn").attr("Parameter")),
      empty_(torch.attr("empty")),
      is_neg_(tensor_type_.attr("is_neg")),
      data_ptr_(tensor_type_.attr("data_ptr")),
      empty_keywords_(nb::make_tuple(nb::steal(PyUnicode_InternFromString("size")),
                                     nb::steal(PyUnicode_InternFromString("dtype")),
                                     nb::steal(PyUnicode_InternFromString("device")))),
      api_(exchange_api_of(tensor_type_)) {}

bool Torch::is_plain(nb::handle object) const {
  return object.type().is(tensor_type_) || object.type().is(parameter_type_);
}

std::optional<Tensor> Torch::show(nb::handle tensor) const {
  nb::dlpack::dltensor shown;
  if (api_->show_tensor(tensor.ptr(), &shown) != 0) {
    const nb::python_error cause;
    const std::string text = nb::str(cause.value()).c_str();
    throw Error("it is not a dense array of numbers: " + text.substr(0, text.find('\n')));
  }
  if (!is_dense(shown) || is_neg_(tensor).is(Py_True)) return std::nullopt;
  return Tensor(static_cast<std::byte*>(shown.data) + shown.byte_offset, from_dlpack_type(shown.dtype),
                Extents(shown.shape, shown.shape + shown.ndim),
                from_dlpack_device(shown.device.device_type, shown.device.device_id));
}

Tensor Torch::lend(nb::object& tensor) const {
  if (std::optional<Tensor> shown = show(tensor)) return std::move(*shown);
  tensor = tensor.attr("detach")().attr("resolve_neg")().attr("contiguous")();
  if (std::optional<Tensor> shown = show(tensor)) return std::move(*shown);
  throw Error("it is a tensor with no memory of its own");
}

std::optional<std::uint64_t> Torch::hash_of_place(nb::handle tensor) const {
  nb::dlpack::dltensor shown;
  if (api_->show_tensor(tensor.ptr(), &shown) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  constexpr std::uint64_t kOdd = 0x9e3779b97f4a7c15;
  std::uint64_t hash = reinterpret_cast<std::uintptr_t>(shown.data) + shown.byte_offset;
  for (int axis = 0; axis < shown.ndim; ++axis) hash = (hash * kOdd + shown.shape[axis]) * kOdd + shown.strides[axis];
  return hash;
}

std::optional<void*> Torch::stream(DeviceId device) const {
  if (device.is_cpu()) return std::nullopt;
  void* current = nullptr;
  if (api_->current_stream(nb::device::cuda::value, device.ordinal, &current) != 0) throw nb::python_error();
  return current;
}

// The exchange API's own allocator makes tensors that record_stream ignores and that cannot be resized.
std::pair<nb::object, Tensor> Torch::empty(DType dtype, const Extents& shape, DeviceId device) const {
  nb::object& type = dtypes_[dtype];
  if (!type.is_valid()) type = torch_.attr(nb::cast(name_of(dtype)));
  nb::object& place = devices_[device.is_cpu() ? -1 : device.ordinal];
  if (!place.is_valid()) place = torch_.attr("device")(device.name());
  // Passed by position, the shape takes twice as long to parse.
  const nb::tuple size = to_tuple(shape);
  const std::array arguments{size.ptr(), type.ptr(), place.ptr()};
  nb::object made = nb::steal(PyObject_Vectorcall(empty_.ptr(), arguments.data(), 0, empty_keywords_.ptr()));
  if (!made.is_valid()) throw nb::python_error();
  Tensor memory(reinterpret_cast<void*>(nb::cast<std::uintptr_t>(data_ptr_(made))), dtype, shape, device);
  return {std::move(made), std::move(memory)};
}

nb::list Torch::run(const Engine& engine, std::span<const nb::object> tensors, std::span<const Tensor> lent,
                    const std::function<std::vector<Tensor>()>& in_order) const {
  nb::list outputs = run_in_order(engine, in_order, stream(engine.device()), this);
  for (std::size_t at = 0; at < outputs.size(); ++at) {
    if (!nb::isinstance<Tensor>(outputs[at])) continue;
    const auto& output = nb::cast<const Tensor&>(outputs[at]);
    const auto input = std::ranges::find_if(lent, [&](const Tensor& given) {
      return given.data() == output.data() && given.dtype() == output.dtype() && given.shape() == output.shape();
    });
    outputs[at] = input != lent.end() ? tensors[input - lent.begin()] : torch_.attr("from_dlpack")(outputs[at]);
  }
  return outputs;
}

void bind_torch(nb::module_& module) {
  nb::class_<Torch>(module, "Torch")
      .def(nb::init<nb::module_>())
      .def("try_run", try_run, nb::sig("def try_run(self, engine: Engine, inputs: object, /) -> list | None"));
  nb::class_<BoundEngine>(module, "BoundEngine")
      .def(nb::init<const Torch&, Engine, nb::list>(), nb::keep_alive<1, 2>())
      .def("run", &BoundEngine::run);
}

}  // namespace snugrt::python
