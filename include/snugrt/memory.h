#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "snugrt/tensor.h"

namespace snugrt {

struct MemoryRow {
  std::string owner;    ///< An engine's name; "pool" for what all engines share.
  std::string purpose;  ///< "weights", "scratch", "inputs and outputs", "KV pages", "idle", ...
  std::int64_t bytes = 0;
};

/// A device's ledger, beside what the driver or the OS says.
struct MemoryReport {
  std::string device;
  std::int64_t used_bytes = 0;  ///< The sum of the rows: what the budget limits.
  std::int64_t peak_bytes = 0;  ///< The most it has been since reset_peak.
  std::optional<std::int64_t> budget_bytes;
  std::vector<MemoryRow> rows;  ///< Largest first.

  /// Measured, so with code, the driver's context and other libraries' memory. On the CPU it is the process's resident
  /// set; on a GPU, all that is in use, as the driver does not tell processes apart.
  std::int64_t process_bytes = 0;
  std::int64_t free_bytes = 0;
  std::int64_t total_bytes = 0;
};

/// The GPUs that can be used, then the CPU. It opens none of them.
SNUGRT_API std::vector<DeviceId> list_devices();

// `device` is as for DeviceId::parse.

SNUGRT_API MemoryReport memory_report(std::string_view device = "auto");
SNUGRT_API void reset_peak(std::string_view device = "auto");

/// Limits what all engines together hold on the device; nullopt lifts the limit. Throws OutOfBudget, and changes
/// nothing, if more than that is in use after trimming.
SNUGRT_API void set_budget(std::optional<std::int64_t> bytes, std::string_view device = "auto");

/// Gives idle scratch and idle pages back to the system.
SNUGRT_API void trim(std::string_view device = "auto");

/// Copies between two tensors of one type and shape, on any devices, and waits for it. Work on either must have
/// finished.
SNUGRT_API void copy(const Tensor& from, const Tensor& to);

/// Such as "NVIDIA H100 80GB HBM3".
SNUGRT_API std::string describe_device(std::string_view device = "auto");

/// What CompileOptions::target would be for the device: "cpu", "sm_90a", ...
SNUGRT_API std::string target_of(std::string_view device = "auto");

/// Lowers what the driver sets aside for kernels' stacks and heap. It holds for the whole process, so it is for
/// programs in which nothing else uses the GPU. It does nothing for the CPU.
SNUGRT_API void shrink_gpu_context(std::string_view device = "auto");

/// "8GiB", "1.5 GB", "4096". Throws Error for anything else.
SNUGRT_API std::int64_t parse_bytes(std::string_view text);
/// "12.3 MiB"
SNUGRT_API std::string format_bytes(std::int64_t bytes);

}  // namespace snugrt
