#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "snugrt/tensor.h"

namespace snugrt {

struct PortInfo {
  std::string name;
  DType dtype = DType::F32;
  Extents shape;                    ///< -1 where an extent varies.
  std::vector<std::string> labels;  ///< Each extent as text: "768", "batch", "2*length".

  friend bool operator==(const PortInfo&, const PortInfo&) = default;
};

struct WeightInfo {
  std::string name;
  DType dtype = DType::F32;
  Extents shape;
  bool baked = false;    ///< Its value shaped the program, so changing it takes a compilation.
  bool present = false;  ///< False in a weight-stripped engine, until a refit.
};

struct StepInfo {
  std::string kind;                  ///< "launch", "copy", "host call", "if", "while", ...
  std::string name;                  ///< The kernel's.
  std::vector<std::string> sources;  ///< The model's nodes that it computes.
  int depth = 0;                     ///< How many ifs and whiles enclose it.
};

struct PlannedBuffer {
  std::string name;
  std::int64_t bytes = 0;
  std::int64_t offset = 0;
  int first_step = 0;  ///< Positions in Engine::steps().
  int last_step = 0;
};

/// The device memory that one run needs.
struct Plan {
  std::int64_t weights_bytes = 0;      ///< Those on the device, with the window that streamed ones pass through.
  std::int64_t scratch_bytes = 0;      ///< Shared with every other engine on the device.
  std::int64_t lower_bound_bytes = 0;  ///< The most scratch that is alive at once: no layout can use less.
  std::int64_t input_bytes = 0;
  std::int64_t output_bytes = 0;
  std::int64_t peak_bytes = 0;  ///< Weights, scratch, inputs and outputs.
  std::int64_t page_bytes = 0;  ///< Each of those four rounds up to a multiple of this, so a budget needs four more.

  std::int64_t streamed_bytes = 0;  ///< Weights that each run copies to the device.
  double streaming_seconds = 0;     ///< How long those copies take, at the measured rate. They overlap with compute.
  /// Some sizes follow from the inputs' values (NonZero, loops). They are allocated during the run, and not counted.
  bool depends_on_data = false;

  std::vector<Extents> output_shapes;  ///< In the model's order; -1 where an extent depends on data.
  std::vector<PlannedBuffer> buffers;
  int peak_step = 0;  ///< Where the lower bound is reached.
};

/// One kernel's share of a run.
struct KernelTime {
  int step = 0;  ///< A position in Engine::steps().
  std::string name;
  std::vector<std::string> sources;
  std::int64_t calls = 0;
  double seconds = 0;
  std::int64_t flops = 0;
  std::int64_t bytes_moved = 0;
};

/// Something in a model that SnugRT cannot run.
struct Unsupported {
  std::string node;
  std::string op;
  std::string reason;
};

}  // namespace snugrt
