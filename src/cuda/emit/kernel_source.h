#pragma once

#include <fmt/core.h>

#include <array>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "cuda/emit/context.h"
#include "cuda/run/launch_spec.h"

namespace snugrt::cuda {

/// A TMA tensor map over a buffer. Axes go innermost first.
struct TensorMap {
  Argument argument;
  Expr byte_offset;
  Shape extents;
  Shape byte_strides;  ///< Of all axes but the first.
  TensorMapFormat format;
  /// Present for an im2col map: one value a spatial axis, as cuTensorMapEncodeIm2col takes them.
  Shape lower_corner;
  Shape upper_corner;
};

struct LaunchShape {
  std::array<Expr, 3> grid{1, 1, 1};  ///< In blocks, and a multiple of the cluster.
  int threads = 0;
  int min_blocks_per_multiprocessor = 1;  ///< The second argument of __launch_bounds__.
  std::array<int, 3> cluster{1, 1, 1};
  int shared_bytes = 0;  ///< Dynamic.
  /// One thread of each block calls prefetch.request() when it suits the kernel, rather than at the start.
  bool places_prefetch = false;
};

/// The C++ type of stored elements: snug::f16, float, int, ... See cuda/kernels/scalar.cuh.
std::string_view storage_type(DType dtype);

/// Builds one __global__ function together with its launch. Asking for a parameter declares it, once, and gives the
/// text that names it. Sizes and addresses stay out of the text, so layers of equal shape share a module.
///
/// The function may start before its predecessor ends. Until it has called ptx::wait_for_previous_kernel() it may
/// read only constants and write nothing, and it must call that before it ends. finish() adds the prefetch of later
/// kernels' weights.
class KernelSource {
 public:
  /// `entry` names the function, and the launch in profiles.
  KernelSource(Context& context, std::string entry);

  Context& context() const { return context_; }

  /// A pointer to storage_type(argument.dtype), const unless the argument is written.
  std::string pointer(const Argument& argument);
  /// An expression in symbols: a literal if it is constant. An `int` unless its range needs `long long`.
  std::string integer(const Expr& value);
  /// The same as an `int`. A run in which it does not fit fails.
  std::string int32(const Expr& value);
  /// The same, but never a literal: kernels that differ only in it share a module.
  std::string opaque_int32(const Expr& value);
  /// A snug::Divisor32 (for dividends in [0, 2^31)) or Divisor64, with value, divide(x) and remainder(x).
  std::string divisor(const Expr& value, bool wide = false);
  /// A `const __grid_constant__ ptx::TensorMap`.
  std::string tensor_map(const TensorMap& map);
  std::string fault_word();

  /// A header of cuda/kernels. scalar.cuh and ptx.cuh are always there.
  void include(std::string_view header);
  /// Text that goes before the function.
  void declare(std::string_view text);

  /// Appends a line to the function's body.
  template <typename... Args>
  void line(fmt::format_string<const Args&...> format, const Args&... args) {
    append(fmt::vformat(format, fmt::make_format_args(args...)));
  }
  void append(std::string_view text);
  /// Appends `head {`, and later `}tail`.
  void open(std::string_view head);
  void close(std::string_view tail = "");
  /// Names a value. If the same text already has a name in an enclosing scope, gives that.
  std::string let(std::string_view type, const std::string& value);
  std::string fresh_name(std::string_view prefix);

  engine::Launch finish(const LaunchShape& shape);

 private:
  std::string parameter(std::string_view type, const Parameter& parameter, std::vector<Expr> values);
  int buffer_position(const Argument& argument);

  Context& context_;
  LaunchSpec spec_;
  engine::Launch launch_;
  std::vector<std::string> types_;         ///< Of each parameter.
  std::vector<std::vector<Expr>> values_;  ///< Likewise.
  std::string preamble_;
  std::string body_;
  std::vector<std::unordered_map<std::string, std::string>> scopes_;
  int names_ = 0;
};

}  // namespace snugrt::cuda
