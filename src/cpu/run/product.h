#pragma once

#include "cpu/run/epilogue.h"
#include "cpu/run/matrix.h"

namespace snugrt::cpu {

/// The left operand of a product, in one run.
class LeftOperand {
 public:
  virtual ~LeftOperand() = default;
  /// Up to kStripRows rows, in place or in `buffer`, which comes from an Arena. Their data is null if they are
  /// all padding.
  virtual Strip strip(int64_t group, Interval rows, Interval depth, float* buffer) const = 0;
  /// Whether all its rows are evenly spaced in memory.
  virtual bool is_matrix() const = 0;
  /// If not zero, blocks of the depth can be read in place where they are multiples of this.
  virtual int64_t run_length() const { return 0; }
  /// Whether each float of a strip is four U8, and so covers two steps of the right operand's depth.
  virtual bool is_bytes() const { return false; }
};

struct ProductSizes {
  int64_t groups;
  int64_t rows;
  int64_t columns;
  int64_t depth;

  bool empty() const { return groups == 0 || rows == 0 || columns == 0; }
};

/// A blocked, threaded matrix product that runs its epilogue on each piece of the result while that is in L1.
class Product {
 public:
  /// With `groups_are_columns`, the epilogue sees the groups side by side in one matrix, as a convolution's does.
  Product(ProductCode code, bool groups_are_columns);

  const ProductCode& code() const { return code_; }
  const Epilogue& epilogue() const { return epilogue_; }

  /// It also requires that the right operand and the result fit their buffers.
  ProductSizes measure(const Invocation& call) const;
  /// The sizes are not empty.
  void run(const Invocation& call, const ProductSizes& sizes, const LeftOperand& left) const;

 private:
  class Worker;

  Epilogue epilogue_;
  ProductCode code_;
  bool groups_are_columns_;
};

}  // namespace snugrt::cpu
