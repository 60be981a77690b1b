#pragma once

#include <optional>

#include "cpu/run/bytecode.h"

namespace snugrt::cpu {

/// The whole numbers of a quantisation to 8 bits.
struct CodeRange {
  int zero_point = 0;
  int low = 0;
  int high = 0;
  int shift = 0;  ///< Added to each code, after the limits.
};

/// How most quantised products end: a Store of ((sum - subtrahend) * factor + addend), quantised by `scale` to bytes.
/// Every output of such a model passes through it, so it has a loop of its own, which gives what its chain would.
struct Requantization {
  ValueId store = kNone;
  /// These three are Single, Columns or absent.
  ValueId subtrahend = kNone;
  ValueId factor = kNone;
  ValueId addend = kNone;
  ValueId scale = kNone;  ///< Single.
  CodeRange codes;
};

/// The code is verified.
std::optional<Requantization> find_requantization(const Bytecode& code);

}  // namespace snugrt::cpu
