#include "cuda/emit/gpu.h"

#include <array>

#include "base/error.h"
#include "cuda/run/device.h"

namespace snugrt::cuda {

std::string Gpu::architecture() const { return fmt::format("sm_{}{}", capability, has_wgmma ? "a" : ""); }

Gpu gpu_named(std::string_view name) {
  constexpr int kKiB = 1 << 10;
  constexpr std::int64_t kMiB = 1 << 20;
  const std::array<Gpu, 11> known{{
      {"sm_80", 80, 108, 163 * kKiB, 2048, 40 * kMiB},  // A100
      {"sm_86", 86, 80, 99 * kKiB, 1536, 6 * kMiB},     // A10G
      {"sm_87", 87, 16, 163 * kKiB, 1536, 4 * kMiB},    // Jetson Orin
      {"sm_89", 89, 58, 99 * kKiB, 1536, 48 * kMiB},    // L4
      {"sm_90", 90, 132, 99 * kKiB, 2048, 50 * kMiB},
      {"sm_90a", 90, 132, 227 * kKiB, 2048, 50 * kMiB, true},  // H100
      {"sm_100", 100, 148, 227 * kKiB, 2048, 126 * kMiB},      // B200
      {"sm_103", 103, 148, 227 * kKiB, 2048, 126 * kMiB},      // B300
      {"sm_110", 110, 20, 227 * kKiB, 1536, 32 * kMiB},        // Jetson Thor
      {"sm_120", 120, 84, 99 * kKiB, 1536, 64 * kMiB},         // RTX 5080
      {"sm_121", 121, 48, 99 * kKiB, 1536, 24 * kMiB},         // GB10
  }};
  std::string names;
  for (const Gpu& gpu : known) {
    if (gpu.name == name) return gpu;
    names += (names.empty() ? "" : ", ") + gpu.name;
  }
  fail("unknown GPU target '{}'; the targets are {}", name, names);
}

Gpu gpu_at(int ordinal) {
  const Properties properties = properties_of(ordinal);
  Gpu gpu = gpu_named(properties.target);
  gpu.multiprocessors = properties.multiprocessors;
  gpu.l2_bytes = properties.l2_bytes;
  gpu.ordinal = ordinal;
  return gpu;
}

}  // namespace snugrt::cuda
