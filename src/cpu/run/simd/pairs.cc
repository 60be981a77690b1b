#include "cpu/run/simd/lanes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/run/simd/pairs.cc"
#include "cpu/run/simd/dispatch.h"

#include <hwy/foreach_target.h>

#include "cpu/run/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace snugrt::cpu::HWY_NAMESPACE {
namespace {

using ir::Op;

template <Op Operation>
HWY_INLINE Vector apply(Vector a, Vector b) {
  if constexpr (Operation == Op::Add) return hn::Add(a, b);
  if constexpr (Operation == Op::Sub) return hn::Sub(a, b);
  if constexpr (Operation == Op::Mul) return hn::Mul(a, b);
  if constexpr (Operation == Op::Div) return hn::Div(a, b);
  return hn::IfThenElse(hn::Eq(a, a), Operation == Op::Min ? at_most(b, a) : at_least(b, a), a);
}

template <Op First, Op Second>
void apply_pair(Lanes a, Lanes b, Lanes c, std::byte* out, int64_t count) {
  for (int64_t i = 0; i < count; i += kChunk) {
#pragma GCC unroll 4
    for (int64_t j = 0; j < kChunk; j += kWidth) {
      const Vector first = apply<First>(load(a.from<float>(i) + j), load(b.from<float>(i) + j));
      store(apply<Second>(first, load(c.from<float>(i) + j)), reinterpret_cast<float*>(out) + i + j);
    }
  }
}

template <typename Visit>
LaneFunction with_operation(Op op, Visit visit) {
  switch (op) {
    case Op::Add: return visit(std::integral_constant<Op, Op::Add>());
    case Op::Sub: return visit(std::integral_constant<Op, Op::Sub>());
    case Op::Mul: return visit(std::integral_constant<Op, Op::Mul>());
    case Op::Div: return visit(std::integral_constant<Op, Op::Div>());
    case Op::Min: return visit(std::integral_constant<Op, Op::Min>());
    case Op::Max: return visit(std::integral_constant<Op, Op::Max>());
    default: fail("scalar operation {} cannot be one of a pair", static_cast<int>(op));
  }
}

LaneFunction find_pair(Op first, Op second) {
  return with_operation(first, [second]<typename First>(First) {
    return with_operation(
        second, []<typename Second>(Second) -> LaneFunction { return apply_pair<First::value, Second::value>; });
  });
}

}  // namespace
}  // namespace snugrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snugrt::cpu {

LaneFunction lane_pair(ir::Op first, ir::Op second) { return SNUGRT_DISPATCH(find_pair)(first, second); }

}  // namespace snugrt::cpu
#endif
