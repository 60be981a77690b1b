#pragma once

#include <cstddef>
#include <span>

#include "cpu/run/access.h"
#include "cpu/run/arena.h"
#include "cpu/run/kernel.h"
#include "cpu/run/routine.h"
#include "cpu/run/simd/chain.h"

namespace snugrt::cpu {

/// One thread's registers for running a routine on blocks of up to `capacity` lanes.
class Machine {
 public:
  Machine(const Routine& routine, const Invocation& call, int64_t capacity, Arena& arena);

  /// `origin` holds the loop variables at the block's first point.
  void run(const int64_t* origin, int64_t rows, int64_t columns, int section = 0);
  /// The same, for a body with an Accumulator. `sums` come from an Arena, and their rows are `stride` apart.
  void run(const int64_t* origin, int64_t rows, int64_t columns, const float* sums, int64_t stride);

  /// Says that the next block is mostly the rows below the last. Rows with gaps between them are then fetched ahead,
  /// which the processor does not do by itself.
  void expect_rows_below() { walks_down_ = true; }

  /// Threads that share a pass each save their totals, in this many bytes. Whoever goes on runs the section before the
  /// pass and absorbs them all.
  int64_t totals_bytes(int pass) const;
  void save_totals(int pass, std::byte* out) const;
  void absorb_totals(int pass, const std::byte* saved);

  /// The lanes of Bytecode::result, until the next run.
  template <typename T>
  const T* result() const {
    return reinterpret_cast<const T*>(values_[routine_.code_.result].data);
  }

 private:
  Changes run_steps(std::span<const ScalarStep> steps, const int64_t* origin);
  template <typename Visit>
  void for_each_total(int pass, Visit visit) const;
  void execute(ValueId id);
  Lanes broadcast(const Instruction& instruction, int element_bytes, std::byte* out) const;
  ChainInput chain_input(const Instruction& instruction) const;
  void chain(const Instruction& instruction, int element_bytes, std::byte* out) const;
  void chain_and_store(const Instruction& instruction, int element_bytes, std::byte* spare) const;
  void requantize_and_store(const Instruction& instruction, const Requantization& form, std::byte* spare) const;
  void narrow_and_store(const Instruction& instruction, const Routine::Resolved& resolved, std::byte* spare) const;
  const std::byte* load(const Instruction& instruction, int element_bytes, std::byte* out) const;
  void fold(const Instruction& instruction, const Routine::Resolved& resolved, std::byte* out) const;
  void bound(const Instruction& instruction, int64_t* out) const;
  void combine(const Instruction& instruction, const Routine::Resolved& resolved) const;

  Extent extent(Span span) const { return {has_rows(span) ? rows_ : 1, has_columns(span) ? columns_ : 1}; }
  Access access(const Instruction& instruction) const;
  Lanes operand(ValueId id) const { return id == kNone ? Lanes{} : values_[id]; }
  std::byte* storage(ValueId id) const;

  const Routine& routine_;
  const Invocation& call_;
  int64_t slot_bytes_;
  int64_t* scalars_;
  Lanes* values_;
  Offsets* offsets_;
  std::byte* singles_;
  std::byte* blocks_;
  Changes pending_ = kAnything;
  bool walks_down_ = false;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  const float* sums_ = nullptr;
  int64_t sums_stride_ = 0;
};

}  // namespace snugrt::cpu
