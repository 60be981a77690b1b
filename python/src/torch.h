#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "bindings.h"

namespace snugrt::python {

struct ExchangeApi;

/// PyTorch's tensors, allocator and streams, reached through DLPack's C exchange API and with no Python frame.
/// Every method needs the GIL.
class Torch {
 public:
  explicit Torch(const nb::module_& torch);

  /// Whether it is a torch.Tensor or a Parameter, and of no subclass.
  bool is_plain(nb::handle object) const;
  /// Shows a tensor's memory, without owning it. A tensor that is not dense is first replaced by a copy that is.
  Tensor lend(nb::object& tensor) const;
  /// Of a tensor's address, extents and strides. None if it has no memory to show.
  std::optional<std::uint64_t> hash_of_place(nb::handle tensor) const;
  /// The current stream, if the device is a GPU.
  std::optional<void*> stream(DeviceId device) const;
  /// A new tensor from PyTorch's allocator, and its memory.
  std::pair<nb::object, Tensor> empty(DType dtype, const Extents& shape, DeviceId device) const;

  /// Runs on the current stream. `lent` shows `tensors`; an output that overwrites one of them is that tensor.
  nb::list run(const Engine& engine, std::span<const nb::object> tensors, std::span<const Tensor> lent,
               const std::function<std::vector<Tensor>()>& in_order) const;

 private:
  std::optional<Tensor> show(nb::handle tensor) const;

  nb::module_ torch_;
  nb::object tensor_type_;
  nb::object parameter_type_;
  nb::object empty_;
  nb::object is_neg_;
  nb::object data_ptr_;
  nb::tuple empty_keywords_;
  const ExchangeApi* api_;
  mutable std::map<DType, nb::object> dtypes_;
  mutable std::map<int, nb::object> devices_;  // By ordinal; the CPU is -1.
};

}  // namespace snugrt::python
