#pragma once

#include "cpu/run/simd/products.h"

// The inner loops of attention over a paged cache. They take all the heads of one key before the next key, as those
// lie side by side in memory.
namespace snugrt::cpu {

/// Some heads of some rows of a pool. Strides count elements.
struct ListedRows {
  const std::byte* data;
  DType type;
  int64_t head_stride;
  int64_t row_stride;
  int64_t heads;
  int64_t depth;
  const std::int32_t* rows;
  int64_t count;
};

/// products[h, t] = queries[h] . keys[h, t]
void multiply_listed_keys(const ListedRows& keys, Rows<const float> queries, Rows<float> products);

/// sums[h] += the sum over t of weights[h, t] * values[h, t]
void add_listed_values(const ListedRows& values, Rows<const float> weights, Rows<float> sums);

}  // namespace snugrt::cpu
