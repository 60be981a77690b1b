#pragma once

#include "ir/body_builder.h"

namespace snugrt::ir {

/// The E4M3 code of an F32 that is NaN or at most 448 in size: ops::encode, in a third of the instructions.
Scalar encode_e4m3_in_range(const Scalar& x);

/// For a target whose stores can round to E4M3: a Store of such a code gets the F32 itself as its operand.
Body with_rounding_e4m3_stores(Body body);

}  // namespace snugrt::ir
