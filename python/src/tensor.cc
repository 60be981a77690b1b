#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "bindings.h"

namespace snugrt::python {
namespace {

using namespace nb::literals;
using Code = nb::dlpack::dtype_code;

struct DLPackType {
  DType dtype;
  Code code;
  bool in_numpy = true;
};

// DLPack packs the types narrower than a byte, and SnugRT does not, so they are missing here.
constexpr DLPackType kDLPackTypes[] = {
    {DType::F32, Code::Float},
    {DType::F16, Code::Float},
    {DType::F64, Code::Float},
    {DType::I64, Code::Int},
    {DType::I32, Code::Int},
    {DType::I16, Code::Int},
    {DType::I8, Code::Int},
    {DType::U64, Code::UInt},
    {DType::U32, Code::UInt},
    {DType::U16, Code::UInt},
    {DType::U8, Code::UInt},
    {DType::Bool, Code::Bool},
    {DType::BF16, Code::Bfloat, false},
    {DType::F8E4M3FN, Code::Float8_E4M3FN, false},
    {DType::F8E4M3FNUZ, Code::Float8_E4M3FNUZ, false},
    {DType::F8E5M2, Code::Float8_E5M2, false},
    {DType::F8E5M2FNUZ, Code::Float8_E5M2FNUZ, false},
    {DType::F8E8M0, Code::Float8_E8M0FNU, false},
};

nb::dlpack::dtype dlpack_type(Code code, DType dtype) {
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

const DLPackType* find_type(DType dtype) {
  for (const DLPackType& type : kDLPackTypes) {
    if (type.dtype == dtype) return &type;
  }
  return nullptr;
}

int dlpack_device_type(DeviceId device) { return device.is_cpu() ? nb::device::cpu::value : nb::device::cuda::value; }

template <typename Framework>
nb::object export_as(nb::handle self, nb::dlpack::dtype type) {
  const Tensor& tensor = nb::cast<const Tensor&>(self);
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  return nb::ndarray<Framework>(tensor.data(), shape.size(), shape.data(), self, nullptr, type,
                                dlpack_device_type(tensor.device()), tensor.device().ordinal)
      .cast();
}

nb::object to_dlpack(nb::handle self, const nb::kwargs& options) {
  const DType dtype = nb::cast<const Tensor&>(self).dtype();
  const DLPackType* type = find_type(dtype);
  if (type == nullptr) throw nb::buffer_error(("DLPack cannot carry " + std::string(name_of(dtype))).c_str());
  return export_as<nb::array_api>(self, dlpack_type(type->code, dtype)).attr("__dlpack__")(**options);
}

Tensor reinterpret(const Tensor& tensor, std::string_view dtype_name) {
  const DType dtype = dtype_named(dtype_name);
  if (size_of(dtype) != size_of(tensor.dtype())) throw Error("a view cannot change the size of an element");
  return {tensor.data(), dtype, tensor.shape(), tensor.device(), tensor.owner()};
}

}  // namespace

DType from_dlpack_type(nb::dlpack::dtype given) {
  for (const DLPackType& type : kDLPackTypes) {
    if (dlpack_type(type.code, type.dtype) == given) return type.dtype;
  }
  if (given.code == static_cast<std::uint8_t>(Code::Complex)) throw Error("complex numbers are not supported");
  throw Error("its element type is not supported (DLPack code " + std::to_string(given.code) + ", " +
              std::to_string(given.bits) + " bits)");
}

DeviceId from_dlpack_device(int type, int ordinal) {
  if (type == nb::device::cpu::value || type == nb::device::cuda_host::value) return {};
  if (type == nb::device::cuda::value || type == nb::device::cuda_managed::value) {
    return {DeviceId::Kind::Cuda, ordinal};
  }
  throw Error("it is on neither the CPU nor a CUDA device (DLPack device type " + std::to_string(type) + ")");
}

Tensor to_tensor(nb::handle source) {
  if (nb::isinstance<Tensor>(source)) return nb::cast<Tensor>(source);
  const auto array = std::make_shared<nb::ndarray<nb::ro, nb::c_contig>>();
  if (!nb::try_cast(source, *array, /*convert=*/false))
    throw Error("it is not an array of numbers, or could not be made dense");
  return {const_cast<void*>(array->data()), from_dlpack_type(array->dtype()),
          Extents(array->shape_ptr(), array->shape_ptr() + array->ndim()),
          from_dlpack_device(array->device_type(), array->device_id()), array};
}

nb::object to_numpy(nb::handle self) {
  const Tensor& tensor = nb::cast<const Tensor&>(self);
  if (!tensor.device().is_cpu()) return to_numpy(self.attr("to")("cpu"));
  const DLPackType* type = find_type(tensor.dtype());
  if (type != nullptr && type->in_numpy) return export_as<nb::numpy>(self, dlpack_type(type->code, type->dtype));
  const nb::object extended_type = nb::module_::import_("ml_dtypes").attr(nb::cast(name_of(tensor.dtype())));
  return export_as<nb::numpy>(self, dlpack_type(Code::UInt, tensor.dtype())).attr("view")(extended_type);
}

NamedTensors lend_tensors(const nb::dict& sources, std::vector<Tensor>& keep_alive) {
  NamedTensors tensors;
  for (const auto [key, source] : sources) {
    const std::string name = nb::str(key).c_str();
    const Tensor& held = keep_alive.emplace_back(convert_named(name, std::bind_front(to_tensor, source)));
    const bool lent = !nb::isinstance<Tensor>(source);
    tensors.emplace_back(name, lent ? Tensor(held.data(), held.dtype(), held.shape(), held.device()) : held);
  }
  return tensors;
}

nb::tuple to_tuple(const Extents& shape) {
  nb::list extents;
  for (const std::int64_t extent : shape) extents.append(extent);
  return nb::tuple(extents);
}

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor", "A dense array on any device, for programs that use no array framework.")
      .def(
          "__init__", [](Tensor* self, nb::handle source) { new (self) Tensor(to_tensor(source)); }, "source"_a)
      .def_prop_ro(
          "shape", [](const Tensor& self) { return to_tuple(self.shape()); },
          nb::sig("def shape(self) -> tuple[int, ...]"))
      .def_prop_ro("dtype", [](const Tensor& self) { return name_of(self.dtype()); })
      .def_prop_ro("device", [](const Tensor& self) { return self.device().name(); })
      .def_prop_ro("nbytes", &Tensor::bytes)
      .def(
          "to", [](const Tensor& self, std::string_view device) { return self.to(DeviceId::parse(device)); },
          "device"_a, nb::call_guard<nb::gil_scoped_release>(), "The same memory if it is there already, else a copy.")
      .def("view", reinterpret, "dtype"_a, "The same memory as another type of the same size.")
      .def(
          "__array__",
          [](nb::handle self, const nb::args& dtype, const nb::kwargs& options) {
            return to_numpy(self).attr("__array__")(*dtype, **options);
          },
          nb::sig("def __array__(self, *dtype: typing.Any, **options: typing.Any) -> numpy.typing.NDArray[typing.Any]"))
      .def("numpy", to_numpy, nb::sig("def numpy(self) -> numpy.typing.NDArray[typing.Any]"),
           "A view on the CPU; a copy from a GPU.")
      .def("__dlpack__", to_dlpack, nb::sig("def __dlpack__(self, **options: typing.Any) -> typing.Any"))
      .def(
          "__dlpack_device__",
          [](const Tensor& self) { return nb::make_tuple(dlpack_device_type(self.device()), self.device().ordinal); },
          nb::sig("def __dlpack_device__(self) -> tuple[int, int]"))
      .def("__repr__", [](nb::handle self) {
        return nb::str("Tensor({0.dtype}, shape={0.shape}, device='{0.device}')").format(self);
      });
}

}  // namespace snugrt::python
