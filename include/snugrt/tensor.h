#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "snugrt/dtype.h"

namespace snugrt {

using Extents = std::vector<std::int64_t>;

/// Where a tensor or an engine lives.
struct SNUGRT_API DeviceId {
  enum class Kind : std::uint8_t { Cpu, Cuda };
  Kind kind = Kind::Cpu;
  int ordinal = 0;

  /// "cpu", "cuda", "cuda:1", or "auto": the first GPU if there is one that can be used, else the CPU.
  static DeviceId parse(std::string_view name);
  /// "cpu", "cuda:0", ...
  std::string name() const;
  bool is_cpu() const { return kind == Kind::Cpu; }
  friend bool operator==(const DeviceId&, const DeviceId&) = default;
};

/// A dense, row-major array. Copies share its memory.
class SNUGRT_API Tensor {
 public:
  Tensor() = default;
  /// Shows memory that is the caller's. `owner`, if given, is held for as long as SnugRT may read it.
  Tensor(void* data, DType dtype, Extents shape, DeviceId device = {}, std::shared_ptr<const void> owner = nullptr);
  /// New memory of any contents, entered in the device's ledger.
  static Tensor allocate(DType dtype, Extents shape, DeviceId device = {});

  /// This tensor if it is on `device` already, else a finished copy. Work that writes it must have finished.
  Tensor to(DeviceId device) const;

  /// False for a default-constructed one.
  explicit operator bool() const { return bytes_ >= 0; }
  void* data() const { return data_; }
  template <typename T>
  T* as() const {
    return static_cast<T*>(data_);
  }
  DType dtype() const { return dtype_; }
  const Extents& shape() const { return shape_; }
  DeviceId device() const { return device_; }
  std::int64_t bytes() const { return bytes_; }
  std::int64_t elements() const { return bytes_ / static_cast<std::int64_t>(size_of(dtype_)); }
  const std::shared_ptr<const void>& owner() const { return owner_; }

 private:
  void* data_ = nullptr;
  DType dtype_ = DType::F32;
  Extents shape_;
  DeviceId device_;
  std::int64_t bytes_ = -1;
  std::shared_ptr<const void> owner_;
};

/// Tensors by name, in order.
class SNUGRT_API NamedTensors : public std::vector<std::pair<std::string, Tensor>> {
 public:
  using vector::vector;
  /// Throws Error if there is none of that name.
  const Tensor& get(std::string_view name) const;
};

}  // namespace snugrt
