#include "cpu/run/simd/paged.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/run/simd/paged.cc"
#include "cpu/run/simd/dispatch.h"

#include <hwy/foreach_target.h>

#include "cpu/run/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace snugrt::cpu::HWY_NAMESPACE {
namespace {

/// Rows that are read side by side: each is a stream for the prefetcher.
constexpr int kStreams = 4;

/// Calls visit(t, h, starts) with the start of head h in rows t, t + 1, ...; past the end, the last row repeats.
template <typename Visit>
HWY_INLINE void for_each_group(const ListedRows& list, Visit visit) {
  with_float_type(list.type, [&]<typename T>(T) SNUGRT_INLINE_LAMBDA {
    for (int64_t t = 0; t < list.count; t += kStreams) {
      const T* starts[kStreams];
      for (int i = 0; i < kStreams; ++i) {
        starts[i] =
            reinterpret_cast<const T*>(list.data) + list.rows[std::min(t + i, list.count - 1)] * list.row_stride;
      }
      for (int64_t head = 0; head < list.heads; ++head) {
        visit(t, head, starts);
        for (const T*& start : starts) start += list.head_stride;
      }
    }
  });
}

void multiply_listed_keys(const ListedRows& keys, Rows<const float> queries, Rows<float> products) {
  const int64_t whole = keys.depth - keys.depth % kWidth;
  for_each_group(keys, [&](int64_t t, int64_t head, const auto& starts) SNUGRT_INLINE_LAMBDA {
    const float* query = queries.from(head, 0).data;
    Vector sums[kStreams];
    for (Vector& sum : sums) sum = all(0);
    for (int64_t d = 0; d < whole; d += kWidth) {
      for (int i = 0; i < kStreams; ++i) sums[i] = hn::MulAdd(load(query + d), load(starts[i] + d), sums[i]);
    }
    for (int i = 0; i < kStreams; ++i) {
      float sum = sum_of(sums[i]);
      for (int64_t d = whole; d < keys.depth; ++d) sum += query[d] * load_one(starts[i] + d);
      if (t + i < keys.count) *products.from(head, t + i).data = sum;
    }
  });
}

void add_listed_values(const ListedRows& values, Rows<const float> weights, Rows<float> sums) {
  const int64_t whole = values.depth - values.depth % kWidth;
  for_each_group(values, [&](int64_t t, int64_t head, const auto& starts) SNUGRT_INLINE_LAMBDA {
    float factors[kStreams];
    for (int i = 0; i < kStreams; ++i) factors[i] = t + i < values.count ? *weights.from(head, t + i).data : 0;
    float* const out = sums.from(head, 0).data;
    for (int64_t d = 0; d < whole; d += kWidth) {
      Vector sum = load(out + d);
      for (int i = 0; i < kStreams; ++i) sum = hn::MulAdd(all(factors[i]), load(starts[i] + d), sum);
      store(sum, out + d);
    }
    for (int64_t d = whole; d < values.depth; ++d) {
      for (int i = 0; i < kStreams; ++i) out[d] += factors[i] * load_one(starts[i] + d);
    }
  });
}

}  // namespace
}  // namespace snugrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snugrt::cpu {

void multiply_listed_keys(const ListedRows& keys, Rows<const float> queries, Rows<float> products) {
  SNUGRT_DISPATCH(multiply_listed_keys)(keys, queries, products);
}

void add_listed_values(const ListedRows& values, Rows<const float> weights, Rows<float> sums) {
  SNUGRT_DISPATCH(add_listed_values)(values, weights, sums);
}

}  // namespace snugrt::cpu
#endif
