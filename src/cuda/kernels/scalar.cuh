// What generated scalar code is written in: stored types, vector accesses, index arithmetic and conversions.
#pragma once

#include "ptx.cuh"

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

#define SNUG_INLINE __device__ __forceinline__
#define SNUG_LAMBDA __attribute__((always_inline))

namespace snug {

struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

template <typename A, typename B>
constexpr bool kSame = false;
template <typename A>
constexpr bool kSame<A, A> = true;

template <typename T>
constexpr bool kIsHalf = kSame<T, f16> || kSame<T, bf16>;
template <typename T>
constexpr ptx::Operand kOperand = kSame<T, f16>    ? ptx::Operand::F16
                                  : kSame<T, bf16> ? ptx::Operand::BF16
                                                   : ptx::Operand::F32;

/// Adjacent elements that move in one access. Narrow ones stay in whole words, so that nothing touches, and so waits
/// for, a load before its first use.
template <typename T, int kCount>
struct alignas(sizeof(T) * kCount) Pack {
  static constexpr int kPerWord = sizeof(T) < 4 && sizeof(T) * kCount >= 4 ? 4 / sizeof(T) : 1;
  using Word = ptx::Either<(kPerWord > 1), u32, ptx::Either<kIsHalf<T>, u16, T>>;

  Word words[kCount / kPerWord];

  /// Halves widen to float.
  SNUG_INLINE auto operator[](int i) const {
    if constexpr (kIsHalf<T>) {
      return ptx::unpack<kOperand<T>>(words[i / kPerWord], i % kPerWord);
    } else if constexpr (kPerWord > 1) {
      return static_cast<T>(words[i / kPerWord] >> (8 * sizeof(T) * (i % kPerWord)));
    } else {
      return words[i];
    }
  }

  template <typename Value>
  static SNUG_INLINE Pack of(const Value (&values)[kCount]) {
    Pack pack{};
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if constexpr (kIsHalf<T>) {
        if (i % 2 == 0) pack.words[i / 2] = ptx::pack<kOperand<T>>(values[i], values[(i + 1) % kCount]);
      } else if constexpr (kPerWord > 1) {
        constexpr u32 kBits = 8 * sizeof(T);
        pack.words[i / kPerWord] |= (static_cast<u32>(values[i]) & ((1U << kBits) - 1)) << (kBits * (i % kPerWord));
      } else {
        pack.words[i] = static_cast<T>(values[i]);
      }
    }
    return pack;
  }
};

/// Zeros unless `valid`.
template <int kCount, typename T>
SNUG_INLINE Pack<T, kCount> load(const T* address, bool valid = true) {
  Pack<T, kCount> pack{};
  if (valid) pack = *reinterpret_cast<const Pack<T, kCount>*>(address);
  return pack;
}

template <typename T, typename Value, int kCount>
SNUG_INLINE void store(T* address, const Value (&values)[kCount], bool valid = true) {
  if (valid) *reinterpret_cast<Pack<T, kCount>*>(address) = Pack<T, kCount>::of(values);
}

/// The same for global memory. Left to itself, the compiler splits some stores of 16 bytes into words.
template <typename T, typename Value, int kCount>
SNUG_INLINE void store_global(T* address, const Value (&values)[kCount], bool valid = true) {
  if constexpr (sizeof(T) * kCount == sizeof(uint4)) {
    const auto pack = Pack<T, kCount>::of(values);
    const auto& [x, y, z, w] = reinterpret_cast<const uint4&>(pack);
    if (!valid) return;
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(x), "r"(y), "r"(z), "r"(w) : "memory");
  } else {
    store(address, values, valid);
  }
}

/// Rounds to E4M3, saturating, with `a` at the lowest address. It needs sm_89 or later.
SNUG_INLINE u32 pack_e4m3(float a, float b, float c, float d) {
  u32 codes;
  asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1; cvt.rn.satfinite.e4m3x2.f32 high, %4, %3;"
      "mov.b32 %0, {low, high}; }"
      : "=r"(codes)
      : "f"(a), "f"(b), "f"(c), "f"(d));
  return codes;
}

template <int kCount>
SNUG_INLINE void store_e4m3(u8* address, const float (&values)[kCount], bool valid = true) {
  u32 words[ptx::ceil_div(kCount, 4)];
#pragma unroll
  for (int i = 0; i < kCount; i += 4) {
    words[i / 4] = pack_e4m3(values[i], values[(i + 1) % kCount], values[(i + 2) % kCount], values[(i + 3) % kCount]);
  }
  using Word = ptx::Either<kCount == 1, u8, ptx::Either<kCount == 2, u16, u32>>;
  store_global(reinterpret_cast<Word*>(address), words, valid);
}

template <typename T>
SNUG_INLINE float round_to(float value) {
  return Pack<T, 1>::of({value})[0];
}

/// Replaces an element by combine(its value), atomically.
template <typename T, typename Combine>
SNUG_INLINE void update(T* address, Combine combine) {
  using Word = ptx::Either<sizeof(T) == 8, u64, u32>;
  union Cell {
    Word word;
    Pack<T, 1> elements[sizeof(Word) / sizeof(T)];
  };
  const u64 bits = reinterpret_cast<u64>(address);
  Word* const word = reinterpret_cast<Word*>(bits - bits % sizeof(Word));
  const int position = bits % sizeof(Word) / sizeof(T);
  for (Word seen = *static_cast<volatile Word*>(word);;) {
    Cell cell{seen};
    cell.elements[position] = Pack<T, 1>::of({combine(cell.elements[position][0])});
    const Word before = atomicCAS(word, seen, cell.word);
    if (before == seen) return;
    seen = before;
  }
}

/// Keeps the compiler from putting off the arithmetic behind addresses. Before the wait for the previous kernel it is
/// free; after it, it delays every load.
template <typename... T>
SNUG_INLINE void compute_now(const T*... addresses) {
  const auto pin = [](const void* address) SNUG_LAMBDA { asm volatile("" ::"l"(address)); };
  (pin(addresses), ...);
}

/// Waits for the previous kernel, then lets the next one start. In the other order many kernels would pile up, and the
/// blocks of the later ones would crowd onto the few multiprocessors with room.
SNUG_INLINE void take_turn() {
  ptx::wait_for_previous_kernel();
  ptx::allow_next_kernel();
}

/// The other order, for the short kernels between the products of a decoding step: the next product then fetches its
/// weights while the last one still runs, and memory never idles.
SNUG_INLINE void yield_turn() {
  ptx::allow_next_kernel();
  ptx::wait_for_previous_kernel();
}

// Indices.

/// Divides a non-negative number by a run-time constant with one multiplication (Granlund and Montgomery).
struct Divisor32 {
  u32 value, multiplier, shift;

  SNUG_INLINE int divide(int x) const { return (__umulhi(x, multiplier) + x) >> shift; }
  SNUG_INLINE int remainder(int x) const { return x - divide(x) * value; }
};

struct Divisor64 {
  u64 value, multiplier, shift;

  SNUG_INLINE i64 divide(i64 x) const { return (__umul64hi(x, multiplier) + x) >> shift; }
  SNUG_INLINE i64 remainder(i64 x) const { return x - divide(x) * value; }
};

template <typename T>
SNUG_INLINE T floor_div(T a, T b) {
  return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
}

SNUG_INLINE i64 clamp_index(i64 value, i64 extent) { return max(0LL, min(value, extent - 1)); }

SNUG_INLINE i64 check_index(i64 value, i64 extent, bool matters, u32* fault_word, u32 fault) {
  if (matters && static_cast<u64>(value) >= static_cast<u64>(extent)) *fault_word = fault;
  return clamp_index(value, extent);
}

// Float32 operations that have a better form than their definition.

SNUG_INLINE float max_or_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
SNUG_INLINE float min_or_nan(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

/// For results that end up in half precision: each errs by far less than that rounding.
namespace rough {

SNUG_INLINE float exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
SNUG_INLINE float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
SNUG_INLINE float divide(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
SNUG_INLINE float sqrt(float x) {
  asm("sqrt.approx.f32 %0, %0;" : "+f"(x));
  return x;
}
SNUG_INLINE float exp(float x) { return exp2(x * 1.44269504F); }
SNUG_INLINE float sigmoid(float x) { return reciprocal(1.0F + exp(-x)); }

/// log2(erfc(c t)) / t for positive c and t, as a minimax fit that keeps falling. With it, erf errs by under 1e-6.
SNUG_INLINE float erfc_slope(float t, float c) {
  const float c2 = c * c;
  const float high = (-0.00294415723F * c2 * c2 * c) * t + 0.0295900404F * c2 * c2;
  return ((high * t - 0.148665622F * c2 * c) * t - 0.918509364F * c2) * t - 1.62788904F * c;
}
SNUG_INLINE float erf(float x) { return copysignf(1.0F - exp2(erfc_slope(fabsf(x), 1.0F) * fabsf(x)), x); }

/// (1 + erf(c x)) / 2 and (1 + tanh(c x)) / 2, for a positive literal c: the gates of the two GELUs.
SNUG_INLINE float erf_gate(float x, float c) {
  const float tail = exp2(erfc_slope(fabsf(x), c) * fabsf(x) - 1.0F);
  return x > 0 ? 1.0F - tail : tail;
}
SNUG_INLINE float tanh_gate(float x, float c) { return reciprocal(1.0F + exp2(x * (c * -2.88539008F))); }

SNUG_INLINE float tanh(float x) {
  return fabsf(x) < 0.02F ? x : 1.0F - 2.0F * reciprocal(1.0F + exp2(x * 2.88539008F));
}

}  // namespace rough

/// The stages of a printed body; see cuda/emit/hook.h.
template <typename Registers, int kRunWidth, typename LoadConstants, typename Load, typename Finish>
struct Hook {
  using Loads = Registers;
  static constexpr int kWidth = kRunWidth;

  LoadConstants load_constants;
  Load load;
  Finish finish;

  template <typename... At>
  SNUG_INLINE void operator()(float* values, At... at) const {
    Loads loads;
    load_constants(loads, at...);
    load(loads, at...);
    finish(loads, values, at...);
  }
};

template <typename Registers, int kWidth, typename LoadConstants, typename Load, typename Finish>
SNUG_INLINE auto make_hook(LoadConstants load_constants, Load load, Finish finish) {
  return Hook<Registers, kWidth, LoadConstants, Load, Finish>{load_constants, load, finish};
}

SNUG_INLINE u32 block_number() { return (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x; }
SNUG_INLINE u32 block_count() { return gridDim.x * gridDim.y * gridDim.z; }

/// For profiles: notes when the kernel starts and ends, so that it can be timed where it overlaps with its neighbours.
class Stopwatch {
 public:
  SNUG_INLINE explicit Stopwatch(u64* times) : times_(times) {
    if (times_ != nullptr && block_number() == 0 && threadIdx.x == 0) times_[0] = now();
  }

  SNUG_INLINE ~Stopwatch() {
    // The last to end is among the last to start, and more atomics would slow the kernel.
    constexpr u32 kWatchedBlocks = 160;
    if (times_ == nullptr || threadIdx.x % 128 != 0 || block_number() + kWatchedBlocks < block_count()) return;
    atomicMax(times_ + 1, now());
  }

 private:
  static SNUG_INLINE u64 now() {
    u64 nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds)::"memory");
    return nanoseconds;
  }

  u64* times_;
};

/// A constant that a later kernel reads. Each of the first blocks asks L2 for its share.
struct Prefetch {
  const char* address;
  i64 bytes;

  SNUG_INLINE void start() const {
    if (threadIdx.x == blockDim.x - 1) request();
  }

  SNUG_INLINE void request() const {
#if __CUDA_ARCH__ >= 900
    constexpr u32 kPieceBytes = 8192;
    constexpr u32 kMostPieces = 12;
    constexpr u32 kMostBlocks = 128;
    if (bytes == 0) return;
    const u32 blocks = min(block_count(), kMostBlocks);
    const u32 block = block_number();
    if (block >= blocks) return;
    // A few blocks would take too long over a large constant, and hold up the next kernel's own copies.
    const u32 end = min(static_cast<u32>(bytes) & ~15U, blocks * kMostPieces * kPieceBytes);
#pragma unroll 1
    for (u32 at = block * kPieceBytes; at < end; at += blocks * kPieceBytes) {
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address + at), "r"(min(kPieceBytes, end - at)));
    }
#endif
  }
};

}  // namespace snug
