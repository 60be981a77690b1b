#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "runtime/managed_device.h"

namespace snugrt::generate {

/// Where one token's keys and values lie, in every layer.
using Row = std::int32_t;
using Rows = std::vector<Row>;

/// Keys and values, in pages of one token, so that beams share their common past and nothing is ever copied.
///
/// Each layer has a range of addresses as large as the device. Memory goes behind them in slabs, each as large as the
/// need of the moment: mapping costs by the call, not by the byte. Not thread-safe.
class KvCache {
 public:
  /// `row_shape` is that of one token in one layer.
  KvCache(runtime::ManagedDevice& device, const std::string& owner, std::int64_t layers, DType dtype,
          Extents row_shape);

  /// One for each layer. Only the rows that have been taken may be touched.
  const std::vector<Tensor>& tensors() const { return tensors_; }

  /// Adds at least this many free rows, or throws OutOfBudget.
  void grow(std::int64_t rows);
  /// A free row, with one user.
  Row take();
  void retain(std::span<const Row> rows);
  void release(std::span<const Row> rows);
  /// Hands the slabs with no row in use back to the device's pool.
  void shrink();

  std::int64_t rows() const { return rows_; }
  std::int64_t free_rows() const { return free_rows_; }
  std::int64_t bytes() const { return rows_ * row_bytes_ * std::ssize(heaps_); }
  /// The memory that this many rows take, once rounded up to the device's pages.
  std::int64_t bytes_for(std::int64_t rows) const;

 private:
  struct Slab {
    std::vector<memory::Block> layers;
    std::vector<int> users;  ///< By row.
    Rows free;               ///< The next to take is last.
  };

  std::pair<const Row, Slab>& slab_of(Row row) { return *std::prev(slabs_.upper_bound(row)); }

  const memory::Account account_;
  const std::int64_t page_bytes_;
  const std::int64_t row_bytes_;
  const std::int64_t slab_unit_;  ///< In rows.
  std::deque<memory::Heap> heaps_;
  std::vector<Tensor> tensors_;
  std::map<Row, Slab> slabs_;  ///< By first row.
  std::int64_t rows_ = 0;
  std::int64_t free_rows_ = 0;
};

}  // namespace snugrt::generate
