// Instructions that every supported GPU (sm_80 and later) has. Shared memory is named by 32-bit addresses.
#pragma once

namespace ptx {

using u32 = unsigned;
using u64 = unsigned long long;

template <bool kFirst, typename First, typename Second>
struct Choice {
  using Type = First;
};
template <typename First, typename Second>
struct Choice<false, First, Second> {
  using Type = Second;
};
template <bool kFirst, typename First, typename Second>
using Either = typename Choice<kFirst, First, Second>::Type;

/// What a tensor core, or for F32 the FMA unit, multiplies. U8 is A's type alone; its B is I8.
enum class Operand { F16, BF16, TF32, F32, E4M3, I8, U8 };

/// Whether its sums are `int`s. All others are floats.
__device__ constexpr bool is_integer(Operand type) { return type == Operand::I8 || type == Operand::U8; }
__device__ constexpr int bytes_of(Operand type) {
  return type == Operand::E4M3 || is_integer(type) ? 1 : type == Operand::F16 || type == Operand::BF16 ? 2 : 4;
}
__device__ constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }
__device__ constexpr int round_up(int a, int b) { return ceil_div(a, b) * b; }
__device__ constexpr int least(int a, int b) { return a < b ? a : b; }
__device__ constexpr int greatest(int a, int b) { return a > b ? a : b; }

__device__ __forceinline__ u32 shared_address(const void* pointer) {
  return static_cast<u32>(__cvta_generic_to_shared(pointer));
}

/// The warp's index in its block, in a form that the compiler knows to be uniform.
__device__ __forceinline__ int warp_index() { return __shfl_sync(~0U, threadIdx.x / 32, 0); }
__device__ __forceinline__ int lane_index() { return threadIdx.x % 32; }

/// Programmatic dependent launch: until this returns, a kernel may read nothing but constants, and write nothing.
__device__ __forceinline__ void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Lets the next kernel start, up to its own wait, once every block of this one has called this or ended.
__device__ __forceinline__ void allow_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// A barrier among `threads` threads (whole warps). Number 0 is __syncthreads().
__device__ __forceinline__ void named_barrier_sync(int number, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
}
__device__ __forceinline__ void named_barrier_arrive(int number, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

/// Starts a copy of 4, 8 or 16 aligned bytes. If not `valid`, it writes zeros and does not read `source`.
template <int kBytes>
__device__ __forceinline__ void copy_async(u32 target, const void* source, bool valid) {
  const int read = valid ? kBytes : 0;
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source), "r"(read) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(target), "l"(source), "n"(kBytes), "r"(read)
                 : "memory");
  }
}
__device__ __forceinline__ void copy_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until at most kPending of this thread's committed groups are in flight.
template <int kPending>
__device__ __forceinline__ void copy_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

/// Loads four 8x8 matrices of 16-bit elements. Lane i gives the address of row i % 8 of matrix i / 8.
template <bool kTranspose = false>
__device__ __forceinline__ void load_matrices(u32 (&r)[4], u32 address) {
  if constexpr (kTranspose) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(address)
                 : "memory");
  }
}

/// d[0..3] += a b, for a 16x8 tile and 32 bytes of depth. Lane i holds columns 2 (i % 4) and the next, of row i / 4
/// in d[0] and d[1], and of row i / 4 + 8 in d[2] and d[3].
template <Operand kType>
__device__ __forceinline__ void mma(float* d, const u32 (&a)[4], u32 b0, u32 b1) {
#define SNUG_MMA(shape, types)                                               \
  asm("mma.sync.aligned." shape ".row.col.f32." types                        \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  static_assert(kType != Operand::F32, "tensor cores have no strict float32");
  if constexpr (kType == Operand::F16) SNUG_MMA("m16n8k16", "f16.f16");
  if constexpr (kType == Operand::BF16) SNUG_MMA("m16n8k16", "bf16.bf16");
  if constexpr (kType == Operand::TF32) SNUG_MMA("m16n8k8", "tf32.tf32");
  if constexpr (kType == Operand::E4M3) SNUG_MMA("m16n8k32", "e4m3.e4m3");
#undef SNUG_MMA
}

template <Operand kType>
__device__ __forceinline__ void mma(int* d, const u32 (&a)[4], u32 b0, u32 b1) {
#define SNUG_MMA(type)                                                          \
  asm("mma.sync.aligned.m16n8k32.row.col.s32." type                             \
      ".s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])                          \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kType == Operand::I8) SNUG_MMA("s8");
  if constexpr (kType == Operand::U8) SNUG_MMA("u8");
#undef SNUG_MMA
}

/// Rounds the bits of a float to the nearest TF32; a tensor core would truncate them.
__device__ __forceinline__ u32 round_to_tf32(u32 bits) {
  u32 rounded;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(__uint_as_float(bits)));
  return rounded;
}

/// Rounds two floats to F16 or BF16, with `low` at the lower address.
template <Operand kType>
__device__ __forceinline__ u32 pack(float low, float high) {
  u32 pair;
  if constexpr (kType == Operand::F16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

/// Element `half` (0 or 1) of a pair made by pack().
template <Operand kType>
__device__ __forceinline__ float unpack(u32 pair, int half) {
  if constexpr (kType == Operand::F16) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<unsigned short>(pair >> (16 * half))));
    return value;
  } else {
    return __uint_as_float(half == 0 ? pair << 16 : pair & 0xffff0000U);
  }
}

}  // namespace ptx
