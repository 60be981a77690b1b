#include "cpu/run/simd/lanes.h"
#include "cpu/run/simd/spellings.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/run/simd/operations.cc"
#include "cpu/run/simd/dispatch.h"

#include <hwy/foreach_target.h>

#include "cpu/run/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace snugrt::cpu::HWY_NAMESPACE {
namespace {

using ir::Op;

template <Op Operation, typename T, typename Result>
HWY_INLINE void spelled_chunk(const T* HWY_RESTRICT a, const T* HWY_RESTRICT b, const std::uint8_t* HWY_RESTRICT c,
                              Result* HWY_RESTRICT out, int64_t lanes) {
  constexpr int kArity = spelling::Of<Operation>::kArity;
#pragma GCC unroll 4
  for (int64_t i = 0; i < lanes; ++i) {
    out[i] = spelling::apply<Operation>(a[i], kArity > 1 ? b[i] : T{}, kArity > 2 && c[i] != 0);
  }
}

/// The table's own spelling, vectorised by the compiler.
template <Op Operation, typename T>
void spelled(Lanes a, Lanes b, Lanes c, std::byte* out, int64_t count) {
  using Result = decltype(spelling::apply<Operation>(T{}, T{}));
  for (int64_t i = 0; i < count; i += kChunk) {
    spelled_chunk<Operation>(a.from<T>(i), b.from<T>(i), c.from<std::uint8_t>(i), reinterpret_cast<Result*>(out) + i,
                             kChunk);
  }
}

/// The same, for library calls and divisions, which gain nothing from vectors.
template <Op Operation, typename T>
void one_by_one(Lanes a, Lanes b, Lanes /*c*/, std::byte* out, int64_t count) {
  constexpr bool kBinary = spelling::Of<Operation>::kArity > 1;
  for (int64_t i = 0, end = round_up(count, kChunk); i < end; ++i) {
    reinterpret_cast<T*>(out)[i] = spelling::apply<Operation>(a.at<T>(i), kBinary ? b.at<T>(i) : T{});
  }
}

template <Vector (*Function)(Vector)>
void by_vectors(Lanes a, Lanes /*b*/, Lanes /*c*/, std::byte* out, int64_t count) {
  for (int64_t i = 0, end = round_up(count, kChunk); i < end; i += kWidth) {
    store(Function(load(a.from<float>(i))), reinterpret_cast<float*>(out) + i);
  }
}

template <Op Operation, typename T>
constexpr bool is_slow() {
  if (Operation == Op::Div) return !std::is_floating_point_v<T>;
  return (Operation >= Op::Exp && Operation <= Op::Atanh) || (Operation >= Op::Rem && Operation <= Op::Atan2);
}

template <Op Operation, typename T>
LaneFunction loop_for() {
  if constexpr (!spelling::kAccepts<Operation, T>) {
    return nullptr;
  } else if constexpr (is_slow<Operation, T>()) {
    return one_by_one<Operation, T>;
  } else {
    return spelled<Operation, T>;
  }
}

LaneFunction find_operation(Op op, DType type) {
  if (type == DType::F32 && op == Op::Expm1) return by_vectors<math::expm1>;
  if (type == DType::F32 && op == Op::Log1p) return by_vectors<math::log1p>;
  return with_register_type(type, [op]<typename T>(T) -> LaneFunction {
    switch (op) {
#define SNUGRT_CASE(name, ...) \
  case Op::name: return loop_for<Op::name, T>();
      SNUGRT_SCALAR_OPS(SNUGRT_CASE)
#undef SNUGRT_CASE
    }
    return nullptr;
  });
}

}  // namespace
}  // namespace snugrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snugrt::cpu {

LaneFunction lane_operation(ir::Op op, DType type) {
  const LaneFunction function = SNUGRT_DISPATCH(find_operation)(op, type);
  check(function != nullptr, "scalar operation {} does not take {}", static_cast<int>(op), name_of(type));
  return function;
}

}  // namespace snugrt::cpu
#endif
