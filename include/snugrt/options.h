#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "snugrt/tensor.h"

namespace snugrt {

/// Input shapes by name.
using Shapes = std::map<std::string, Extents>;

struct LoadOptions {
  /// See DeviceId::parse. Asking for a GPU that cannot be used is an error.
  std::string device = "auto";
  /// What the ledger and error messages call the engine. By default, its file's name.
  std::string name;
  /// Off, every kernel is launched on its own.
  bool cuda_graphs = true;
  /// Off, nothing is read from the engine cache or written to it.
  bool cache = true;
  /// By default $SNUGRT_CACHE_DIR, else snugrt in the XDG cache folder.
  std::string cache_dir;
  /// The most weights to keep on the device; the rest stream through it on each run. By default all stay if the
  /// budget could hold them, and otherwise as many as leave room for a run at the shapes tuned for.
  std::optional<std::int64_t> resident_weight_bytes;
};

struct CompileOptions : LoadOptions {
  /// Empty: the model's own types, and float32 products may use TF32. Or "fp32" (strict), "fp16", "bf16", "fp8".
  std::string precision;
  /// The shapes to tune for. A hint, never a limit.
  Shapes shapes;
  /// "cpu", "sm_86", ...: compiles for a device that need not be present. Such an engine allocates nothing; it can be
  /// planned, inspected and saved, but not run.
  std::string target;
  /// Off, every node is a kernel of its own.
  bool fusion = true;
  /// How long a build may spend timing kernels on the GPU. With zero, the cost model alone chooses.
  double tuning_seconds = 0;
  /// If not empty, the cache is passed over, and the graph after each pass and the kernels' sources are written here.
  std::string dump_dir;
};

struct RunOptions {
  /// A CUDA stream (null is the default stream). With one, the run is queued there and, if all its tensors are on the
  /// GPU, returns at once; an index out of range is then reported by Engine::synchronize or by a later run. Without
  /// one, inputs must be ready, and the run returns when it has finished.
  std::optional<void*> stream;
  /// Where new outputs go. By default to the CPU if that is where all the inputs are, else to the engine's device.
  std::optional<DeviceId> output_device;
  /// Tensors to write into, in the model's order. An empty list, or a default Tensor in it, asks for a new one.
  std::span<const Tensor> outputs;
  /// Makes a new output, given its position in the model, in place of SnugRT's own allocator.
  std::function<Tensor(std::size_t output, DType, const Extents&, DeviceId)> allocate_output;
  /// Scratch to use in place of the pool's: on the engine's device, 256-byte aligned, of Plan::scratch_bytes or more.
  Tensor scratch;
};

struct SaveOptions {
  /// Off, the file holds only the weights that shaped the program. Once loaded, it runs after a refit with the rest.
  bool weights = true;
};

}  // namespace snugrt
