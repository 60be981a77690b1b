#pragma once

#include <cstdint>
#include <vector>

#include "cpu/run/requantization.h"
#include "cpu/run/simd/lanes.h"

namespace snugrt::cpu {

/// What may differ from one block to the next, as bits. The low ones are the loop variables.
using Changes = std::uint64_t;
inline constexpr Changes kRowCount = Changes{1} << kMaxVariables;
inline constexpr Changes kColumnCount = kRowCount << 1;
/// Holds for a machine's first block.
inline constexpr Changes kFirstBlock = kRowCount << 2;
/// Holds for every block.
inline constexpr Changes kEachBlock = kRowCount << 3;
inline constexpr Changes kAnything = ~Changes{0};

/// Verified bytecode, ready to run: each instruction has its vector loop, its storage and its reasons to run again.
class Routine {
 public:
  explicit Routine(Bytecode code);

  const Bytecode& code() const { return code_; }
  /// The lanes of a block for which its registers stay in L1.
  int64_t block_lanes() const;
  /// A rough cost, to decide whether threads pay.
  double cycles_per_lane() const { return cycles_per_lane_; }

 private:
  friend class Machine;

  struct Resolved {
    /// An instruction is skipped while none of these has happened, so what a row or a column shares is computed once.
    Changes causes = 0;
    /// Never that of an operand. Single values have small slots, numbered apart.
    int slot = 0;
    int element_bytes = 0;
    LaneFunction function = nullptr;
    ReduceFunction reduce = nullptr;
    LaneFunction widen = nullptr;  ///< For Combine, as is the next.
    LaneFunction narrow = nullptr;
  };

  void find_functions();
  void find_causes();
  std::vector<bool> outlives_block() const;
  void assign_slots();
  void skip_copies_for(ValueId store);

  Bytecode code_;
  std::vector<Resolved> resolved_;
  std::optional<Requantization> requantization_;
  int single_slots_ = 0;
  int block_slots_ = 0;
  int full_slots_ = 0;  ///< Those of the block slots that ever hold a whole block.
  double cycles_per_lane_ = 0;
};

}  // namespace snugrt::cpu
