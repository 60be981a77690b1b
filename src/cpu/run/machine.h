#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "cpu/run/access.h"
#include "cpu/run/arena.h"
#include "cpu/run/kernel.h"
#include "cpu/run/simd/lanes.h"

namespace snugrt::cpu {

/// Bytecode with each instruction's vector loop looked up.
class Routine {
 public:
  explicit Routine(Bytecode code);

  const Bytecode& code() const { return code_; }
  /// The lanes of a block for which its registers stay in L1.
  int64_t block_lanes() const;
  /// A rough cost, to decide whether threads pay.
  double cycles_per_lane() const { return 0.25 * static_cast<double>(code_.instructions.size()); }

 private:
  friend class Machine;

  struct Resolved {
    LaneFunction function = nullptr;
    ReduceFunction reduce = nullptr;
    LaneFunction widen = nullptr;  ///< For Combine, as is the next.
    LaneFunction narrow = nullptr;
    int element_bytes = 0;
  };

  Bytecode code_;
  std::vector<Resolved> resolved_;
};

/// One thread's registers for running a routine on blocks of up to `capacity` lanes.
class Machine {
 public:
  Machine(const Routine& routine, const Invocation& call, int64_t capacity, Arena& arena);

  /// `origin` holds the loop variables at the block's first point.
  void run(const int64_t* origin, int64_t rows, int64_t columns, int section = 0);
  /// The same, for a body with an Accumulator. `sums` come from an Arena, and their rows are `stride` apart.
  void run(const int64_t* origin, int64_t rows, int64_t columns, const float* sums, int64_t stride);

  /// The lanes of Bytecode::result, until the next run.
  template <typename T>
  const T* result() const {
    return reinterpret_cast<const T*>(values_[routine_.code_.result].data);
  }

 private:
  void run_steps(std::span<const ScalarStep> steps, const int64_t* origin);
  void execute(ValueId id);
  Lanes broadcast(const Instruction& instruction, int element_bytes, std::byte* out) const;
  void bound(const Instruction& instruction, int64_t* out) const;
  void combine(const Instruction& instruction, const Routine::Resolved& resolved) const;

  Extent extent(Span span) const { return {has_rows(span) ? rows_ : 1, has_columns(span) ? columns_ : 1}; }
  Access access(const Instruction& instruction) const;
  Lanes operand(ValueId id) const { return id == kNone ? Lanes{} : values_[id]; }
  std::byte* storage(const Instruction& instruction) const { return storage_ + instruction.slot * slot_bytes_; }

  const Routine& routine_;
  const Invocation& call_;
  int64_t slot_bytes_;
  int64_t* scalars_;
  Lanes* values_;
  Offsets* offsets_;
  std::byte* storage_;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  const float* sums_ = nullptr;
  int64_t sums_stride_ = 0;
};

}  // namespace snugrt::cpu
