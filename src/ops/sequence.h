#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ops/map.h"

namespace snugrt::ops {

/// A list of tensors of one type. While its length and each position used are constants, it exists only at import.
/// Otherwise it is packed into two tensors, and its elements must share a rank.
class Sequence {
 public:
  /// The tensors that a packed sequence consists of.
  struct Packed {
    Value values;             ///< The elements, flattened and joined.
    Value extents;            ///< I64 [length, kMaxElementRank]: each element's shape, padded with ones.
    std::optional<int> rank;  ///< Unknown until there is an element.
  };
  static constexpr int kMaxElementRank = 8;

  Sequence(GraphBuilder& graph, DType dtype, std::vector<Value> tensors = {});
  explicit Sequence(const Packed& packed);

  /// Null if the sequence is packed.
  const std::vector<Value>* tensors() const { return packed_ ? nullptr : &tensors_; }
  Packed packed() const;
  Value values() const { return packed().values; }
  /// I64 [length, rank].
  Value shapes() const;
  Expr length() const;

  /// A negative position counts from the end. One out of range fails the run.
  Value at(const Expr& position) const;
  Sequence inserted(const Expr& position, Value tensor) const;
  Sequence erased(const Expr& position) const;
  /// Along an axis of the elements, or along a new one.
  Value concatenated(std::int64_t axis, bool new_axis) const;

 private:
  Expr resolve(const Expr& position, const Expr& end) const;

  GraphBuilder* graph_;
  DType dtype_;
  std::vector<Value> tensors_;
  std::optional<Packed> packed_;
};

/// The rank of two sequences' elements. Throws Error if they differ.
std::optional<int> common_rank(std::optional<int> a, std::optional<int> b);

/// Cuts x along an axis into parts of `size`, the last of which may be shorter. Without `keep_axis`, size must be 1.
Sequence split_to_sequence(Value x, std::int64_t axis, const Expr& size, bool keep_axis);

}  // namespace snugrt::ops
