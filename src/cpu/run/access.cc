#include "cpu/run/access.h"

#include <algorithm>
#include <cstring>

#include "cpu/run/simd/moves.h"

namespace snugrt::cpu {
namespace {

/// Shorter runs of neighbouring elements are quicker to move one by one.
constexpr int64_t kMinRun = 8;

/// Moves the lanes whose guards hold, in the largest rectangles that it can find.
template <bool Stores>
class Mover {
 public:
  Mover(const Access& access, const std::byte* from, std::byte* to, int element_bytes)
      : access_(access), offsets_(access.offsets), from_(from), to_(to), bytes_(element_bytes) {}

  void move() const {
    const Extent extent = access_.extent;
    Interval rows{0, extent.rows};
    Interval columns{0, extent.columns};
    bool ragged = offsets_.by_row.data != nullptr;
    for (const Offsets& guard : access_.guards) {
      if (guard.by_lane != nullptr) return move_lanes(rows, columns, true);
      if (guard.by_row.data != nullptr || (guard.row_stride != 0 && guard.column_stride != 0)) {
        ragged = true;
      } else if (guard.row_stride == 0) {
        columns = columns.where_non_negative(guard.base, guard.column_stride);
      } else {
        rows = rows.where_non_negative(guard.base, guard.row_stride);
      }
    }
    if (rows.empty() || columns.empty()) return;
    if (!ragged) return move_allowed(rows, columns);
    if (columns.size() < kMinRun) return move_lanes(rows, columns, true);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      Interval allowed = columns;
      for (const Offsets& guard : access_.guards) {
        allowed = allowed.where_non_negative(guard.row_start(row), guard.column_stride);
      }
      if (!allowed.empty()) move_allowed({row, row + 1}, allowed);
    }
  }

 private:
  /// The rows are evenly spaced, or there is only one.
  void move_allowed(Interval rows, Interval columns) const {
    if (offsets_.by_lane == nullptr) return move_rectangle(rows, columns, offsets_.column_stride);
    if (offsets_.by_lane_stride == 0) return move_runs(rows, columns);
    for (int64_t row = rows.begin; row < rows.end; ++row) move_runs({row, row + 1}, columns);
  }

  /// An index such as n / 64 * stride + n % 64 is contiguous in pieces.
  void move_runs(Interval rows, Interval columns) const {
    for (int64_t begin = columns.begin, end = 0; begin < columns.end; begin = end) {
      const int64_t start = offsets_.within_row(rows.begin, begin);
      end = begin + 1;
      while (end < columns.end && offsets_.within_row(rows.begin, end) == start + (end - begin)) ++end;
      if (end - begin < kMinRun && begin != columns.begin) return move_lanes(rows, {begin, columns.end}, false);
      move_rectangle(rows, {begin, end}, 1);
    }
  }

  void move_rectangle(Interval rows, Interval columns, int64_t column_stride) const {
    const int64_t width = access_.extent.columns;
    const int64_t memory = offsets_.at(rows.begin, columns.begin) * bytes_;
    const int64_t lane = (rows.begin * width + columns.begin) * bytes_;
    const Extent extent{rows.size(), columns.size()};
    if constexpr (Stores) {
      copy_block({to_ + memory, offsets_.row_stride, column_stride}, {from_ + lane, width, 1}, extent, bytes_);
    } else {
      copy_block({to_ + lane, width, 1}, {from_ + memory, offsets_.row_stride, column_stride}, extent, bytes_);
    }
  }

  void move_lanes(Interval rows, Interval columns, bool guarded) const {
    with_element_type(bytes_, [&]<typename T>(T) {
      const Offsets offsets = offsets_;
      const auto* from = reinterpret_cast<const T*>(from_);
      auto* to = reinterpret_cast<T*>(to_);
      guarded = guarded && !access_.guards.empty();
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const int64_t start = offsets.row_start(row);
        const int64_t first_lane = row * access_.extent.columns;
        for (int64_t column = columns.begin; column < columns.end; ++column) {
          if (guarded && !access_.allows(row, column)) continue;
          const int64_t memory = start + offsets.within_row(row, column);
          to[Stores ? memory : first_lane + column] = from[Stores ? first_lane + column : memory];
        }
      }
    });
  }

  const Access& access_;
  const Offsets& offsets_;
  const std::byte* from_;
  std::byte* to_;
  int bytes_;
};

bool is_affine(const Offsets& offsets, Extent extent) {
  return offsets.by_lane == nullptr && (offsets.by_row.data == nullptr || extent.rows == 1);
}

bool is_dense_and_allowed(const Access& access) {
  const auto [rows, columns] = access.extent;
  const Offsets& offsets = access.offsets;
  if (!is_affine(offsets, access.extent) || (columns > 1 && offsets.column_stride != 1) ||
      (rows > 1 && offsets.row_stride != columns)) {
    return false;
  }
  return std::all_of(access.guards.begin(), access.guards.end(), [&](const Offsets& guard) {
    return is_affine(guard, access.extent) && guard.at(guard.row_stride < 0 ? access.extent.rows - 1 : 0,
                                                       guard.column_stride < 0 ? access.extent.columns - 1 : 0) >= 0;
  });
}

}  // namespace

const std::byte* load(const Access& access, const std::byte* buffer, int element_bytes, bool may_lend, std::byte* out) {
  const int64_t lanes = access.extent.lanes();
  if (may_lend && lanes > 0 && lanes % kChunk == 0 && is_dense_and_allowed(access)) {
    return buffer + access.offsets.row_start(0) * element_bytes;
  }
  Mover<false>(access, buffer, out, element_bytes).move();
  return out;
}

void store(const Access& access, const std::byte* lanes, int element_bytes, std::byte* buffer) {
  Mover<true>(access, lanes, buffer, element_bytes).move();
}

void write_offsets(const Access& access, int64_t* out) {
  const Offsets offsets = access.offsets;
  const auto [rows, columns] = access.extent;
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t start = offsets.row_start(row);
    for (int64_t column = 0; column < columns; ++column)
      *out++ = multiply_add(start, 1, offsets.within_row(row, column));
  }
}

}  // namespace snugrt::cpu
