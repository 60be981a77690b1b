#pragma once

#include <optional>

#include "cpu/run/machine.h"
#include "cpu/run/simd/products.h"

namespace snugrt::cpu {

/// A loaded EpilogueCode.
struct Epilogue {
  explicit Epilogue(EpilogueCode code) : head(code.head), rest(std::move(code.rest)) {}

  /// Requires that the head's buffers hold a result of this size.
  void require(const Invocation& call, int64_t groups, Extent extent) const;

  HeadCode head;
  Routine rest;
};

/// A point of a product's result.
struct Place {
  int64_t group;
  int64_t row;
  int64_t column;
};

/// Runs an epilogue on one thread, on blocks of up to `capacity` sums that come from an Arena.
class EpilogueRunner {
 public:
  EpilogueRunner(const Epilogue& epilogue, const Invocation& call, int64_t capacity, Arena& arena);

  /// The head for the block at `place`, for a microkernel to apply. Unless it is all there is, it writes to `sums`.
  Finish head(Place place, Rows<float> sums) const;
  /// What remains after the head.
  void run_rest(Place place, Extent extent, Rows<float> sums);
  /// Both parts.
  void run(Place place, Extent extent, Rows<float> sums);

 private:
  Finish head_;  ///< At the origin.
  int64_t group_strides_[3] = {};
  bool has_head_;
  std::optional<Machine> rest_;
};

}  // namespace snugrt::cpu
