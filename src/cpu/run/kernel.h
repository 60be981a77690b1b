#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "cpu/run/code.h"
#include "cpu/run/memory.h"

namespace snugrt::cpu {

/// What a kernel gets for one run.
struct Invocation {
  std::byte* const* buffers = nullptr;
  const int64_t* sizes = nullptr;  ///< Of the buffers, in bytes.
  const int64_t* parameters = nullptr;
  std::uint32_t* fault = nullptr;

  int64_t operator[](Parameter parameter) const { return parameters[parameter]; }

  Memory memory(std::int32_t buffer, int element_bytes) const {
    return {buffers[buffer], sizes[buffer] >> std::countr_zero(static_cast<unsigned>(element_bytes)), element_bytes};
  }

  /// Requires that the buffer holds the view with these extents. The last is that of a further, contiguous axis.
  template <int Rank>
  void require(const ViewCode<Rank>& view, const std::array<int64_t, Rank + 1>& extents) const {
    std::array<Reach, Rank + 1> axes;
    for (int axis = 0; axis <= Rank; ++axis)
      axes[axis] = {extents[axis], axis < Rank ? parameters[view.strides[axis]] : 1};
    require_extents(extents);
    if (std::find(extents.begin(), extents.end(), 0) != extents.end()) return;
    memory(view.buffer, static_cast<int>(size_of(view.type()))).region(parameters[view.offset], axes);
  }

  /// The address of the view's element at `index`. Axes left out count as zero.
  template <int Rank, typename... Index>
  std::byte* at(const ViewCode<Rank>& view, Index... index) const {
    int64_t offset = parameters[view.offset];
    [[maybe_unused]] int axis = 0;
    ((offset += index * parameters[view.strides[axis++]]), ...);
    return displaced(buffers[view.buffer], offset, static_cast<int64_t>(size_of(view.type())));
  }
};

/// A loaded launch. It keeps no state between runs, so any number of threads may run it at once.
class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual void run(const Invocation& call) const = 0;
};

std::unique_ptr<Kernel> load_kernel(LoopCode code);
std::unique_ptr<Kernel> load_kernel(MatMulCode code);
std::unique_ptr<Kernel> load_kernel(ConvCode code);
std::unique_ptr<Kernel> load_kernel(DepthwiseCode code);
std::unique_ptr<Kernel> load_kernel(AttentionCode code);
std::unique_ptr<Kernel> load_kernel(PagedAttentionCode code);
std::unique_ptr<Kernel> load_kernel(ScanCode code);
std::unique_ptr<Kernel> load_kernel(SortCode code);

}  // namespace snugrt::cpu
