#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "cpu/run/code.h"
#include "cpu/run/integers.h"

namespace snugrt::cpu {

/// What a kernel gets for one run.
struct Invocation {
  std::byte* const* buffers = nullptr;
  const int64_t* parameters = nullptr;
  std::uint32_t* fault = nullptr;

  int64_t operator[](Parameter parameter) const { return parameters[parameter]; }

  /// The address of the view's element at `index`. Axes left out count as zero.
  template <int Rank, typename... Index>
  std::byte* at(const ViewCode<Rank>& view, Index... index) const {
    int64_t offset = parameters[view.offset];
    [[maybe_unused]] int axis = 0;
    ((offset += index * parameters[view.strides[axis++]]), ...);
    return buffers[view.buffer] + offset * static_cast<int64_t>(size_of(view.type()));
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
