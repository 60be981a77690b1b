// The plainest possible product, and what it takes to compare another with it.

struct Geometry {
  long long a_group, a_line, a_k, a_spatial[3];
  long long b_group, b_line, b_k, b_spatial[3];
  long long input[3], output[3], taps[3];
  long long rank, groups, m, n, k, stride, dilation, pad, type, bias, residual, activation;
};

constexpr float kUnknown = 1e30F;

__device__ float load(const void* data, long long index, long long type) {
  if (type == 4) {
    const unsigned bits = static_cast<const unsigned char*>(data)[index];
    return __uint_as_float((bits & 0x80) << 24 | (bits & 0x7f) << 20) * 0x1p120F;
  }
  if (type > 1) return static_cast<const float*>(data)[index];
  const unsigned short bits = static_cast<const unsigned short*>(data)[index];
  float value = __uint_as_float(bits << 16);
  if (type == 0) asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ long long thread_index() { return blockIdx.x * static_cast<long long>(blockDim.x) + threadIdx.x; }

/// Uniform in [-scale, scale].
extern "C" __global__ void fill(void* data, long long count, long long type, long long seed, float scale) {
  if (thread_index() >= count) return;
  unsigned long long x = (thread_index() + (seed << 40)) * 0x9e3779b97f4a7c15ULL;
  x = (x ^ x >> 31) * 0xbf58476d1ce4e5b9ULL;
  const float value = static_cast<int>(x >> 32) * 0x1p-31F * scale;
  unsigned short bits = __float_as_uint(value) >> 16;
  if (type == 0) asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  if (type == 4) {
    static_cast<unsigned char*>(data)[thread_index()] =
        (bits >> 8 & 0x80) | __float_as_uint(fabsf(value) * 0x1p-120F) >> 20;
  } else if (type > 1) {
    static_cast<float*>(data)[thread_index()] = value;
  } else {
    static_cast<unsigned short*>(data)[thread_index()] = bits;
  }
}

/// Works out one patch of results in `sampling`; the others need only be finite.
extern "C" __global__ void reference(Geometry p, const void* a, const void* b, const void* bias, const void* residual,
                                     long long result_type, long long sampling, float* results) {
  // Neighbouring threads take 8 rows of 4 columns, so that they share cache lines.
  const long long across = (p.n + 3) / 4, down = (p.m + 7) / 8, warp = thread_index() / 32;
  const long long n = warp % across * 4 + threadIdx.x % 4, m = warp / across % down * 8 + threadIdx.x / 4 % 8;
  const long long g = warp / across / down;
  if (g >= p.groups || m >= p.m || n >= p.n) return;
  const long long position = p.rank > 0 ? (m * p.groups + g) * p.n + n : (g * p.m + m) * p.n + n;
  if (warp % sampling != 0) {
    results[position] = kUnknown;
    return;
  }

  const long long pixel[3] = {m / p.output[2] / p.output[1] % p.output[0], m / p.output[2] % p.output[1],
                              m % p.output[2]};
  const long long line = m / p.output[2] / p.output[1] / p.output[0];
  double sum = 0;
  for (int t = 0; t < p.taps[0] * p.taps[1] * p.taps[2]; ++t) {
    const long long tap[3] = {t / p.taps[2] / p.taps[1], t / p.taps[2] % p.taps[1], t % p.taps[2]};
    long long from_a = g * p.a_group + line * p.a_line, from_b = g * p.b_group + n * p.b_line;
    bool inside = true;
    for (int i = 0; i < p.rank; ++i) {
      const long long at = pixel[i] * p.stride - p.pad + tap[i] * p.dilation;
      inside &= at >= 0 && at < p.input[i];
      from_a += at * p.a_spatial[i];
      from_b += tap[i] * p.b_spatial[i];
    }
    for (int k = 0; inside && k < p.k; ++k) {
      sum += load(a, from_a + k * p.a_k, p.type) * load(b, from_b + k * p.b_k, p.type);
    }
  }
  if (p.bias) sum += load(bias, p.rank > 0 ? g * p.n + n : n, result_type);
  if (p.residual) sum += load(residual, position, result_type);
  if (p.activation == 1) sum = fmax(sum, 0.0);
  if (p.activation == 2) sum = 0.5 * sum * (1 + erf(sum / sqrt(2.0)));
  results[position] = sum;
}

/// Raises `worst` to the largest |result - expected| / (1 + |expected|), as the bits of a float; NaN is the largest.
/// The `guard` elements after the results must still be NaN.
extern "C" __global__ void compare(const void* results, const float* expected, long long count, long long guard,
                                   long long type, unsigned* worst) {
  const long long i = thread_index();
  float error = 0;
  if (i < count) {
    const float result = load(results, i, type);
    error = expected[i] == kUnknown ? result - result : fabsf(result - expected[i]) / (1 + fabsf(expected[i]));
  } else if (i < count + guard && !isnan(load(results, i, type))) {
    error = 1e9F;
  }
  const unsigned bits = __reduce_max_sync(~0U, __float_as_uint(error) & 0x7fffffff);
  if (threadIdx.x % 32 == 0 && bits > *worst) atomicMax(worst, bits);
}
