#pragma once

#include <deque>
#include <span>
#include <string>
#include <unordered_map>

#include "base/bytes.h"
#include "cuda/emit/gpu.h"

namespace snugrt::cuda {

/// The distinct kernel sources of one build, and their cubins. A source may include any header of cuda/kernels by its
/// bare name. NVRTC is loaded only while compile() runs.
class Modules {
 public:
  explicit Modules(const Gpu& gpu) : architecture_(gpu.architecture()) {}

  /// Equal sources get the same number.
  int add(std::string source);
  /// Compiles, side by side, those that have no cubin yet. Throws Error with NVRTC's log if one fails.
  void compile(std::span<const int> numbers);

  const std::string& source(int number) const { return modules_[number].source; }
  const Bytes& cubin(int number) const { return modules_[number].cubin; }

 private:
  struct Module {
    std::string source;
    Bytes cubin;
  };

  std::string architecture_;
  std::deque<Module> modules_;
  std::unordered_map<std::string_view, int> numbers_;
};

}  // namespace snugrt::cuda
