#include "cpu/run/access.h"

#include <algorithm>
#include <type_traits>

#include "cpu/run/simd/moves.h"

namespace snugrt::cpu {
namespace {

/// Shorter runs of neighbouring elements are quicker to move one by one.
constexpr int64_t kMinRun = 8;

/// Moves the lanes whose guards hold, in the largest rectangles that it can find.
template <bool Stores>
class Mover {
 public:
  using Register = std::conditional_t<Stores, const std::byte*, std::byte*>;

  Mover(const Access& access, const Memory& memory, Register lanes)
      : access_(access), offsets_(access.offsets), memory_(memory), lanes_(lanes) {}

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
      while (end < columns.end && offsets_.within_row(rows.begin, end) == multiply_add(end - begin, 1, start)) ++end;
      if (end - begin < kMinRun && begin != columns.begin) return move_lanes(rows, {begin, columns.end}, false);
      move_rectangle(rows, {begin, end}, 1);
    }
  }

  void move_rectangle(Interval rows, Interval columns, int64_t column_stride) const {
    const int64_t width = access_.extent.columns;
    const int bytes = memory_.element_bytes;
    const Extent extent{rows.size(), columns.size()};
    // The stride of a lone row or column may be anything.
    const Reach down{extent.rows, extent.rows > 1 ? offsets_.row_stride : 0};
    const Reach across{extent.columns, extent.columns > 1 ? column_stride : 1};
    std::byte* const corner = memory_.region(offsets_.at(rows.begin, columns.begin), {down, across});
    const Register lanes = lanes_ + (rows.begin * width + columns.begin) * bytes;
    if constexpr (Stores) {
      if (corner != lanes) copy_block({corner, down.stride, across.stride}, {lanes, width, 1}, extent, bytes);
    } else {
      copy_block({lanes, width, 1}, {corner, down.stride, across.stride}, extent, bytes);
    }
    if (access_.fetches_rows_below && across.stride == 1 && down.stride > extent.columns) {
      const std::byte* const end = memory_.data + memory_.elements * bytes;
      const std::byte* row = corner + extent.rows * down.stride * bytes;
      for (int64_t i = 0; i < extent.rows && row < end; ++i, row += down.stride * bytes) {
        for (int64_t byte = 0; byte < extent.columns * bytes; byte += kCacheLine) __builtin_prefetch(row + byte, 0, 2);
      }
    }
  }

  void move_lanes(Interval rows, Interval columns, bool guarded) const {
    with_element_type(memory_.element_bytes, [&]<typename T>(T) {
      const Offsets offsets = offsets_;
      const auto elements = static_cast<std::uint64_t>(memory_.elements);
      auto* const buffer = reinterpret_cast<T*>(memory_.data);
      auto* const lanes = reinterpret_cast<std::conditional_t<Stores, const T*, T*>>(lanes_);
      const auto move_one = [=](int64_t element, int64_t lane) {
        require_sound(static_cast<std::uint64_t>(element) < elements, "reaches outside its buffer");
        if constexpr (Stores) {
          buffer[element] = lanes[lane];
        } else {
          lanes[lane] = buffer[element];
        }
      };
      guarded = guarded && !access_.guards.empty();
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const int64_t start = offsets.row_start(row);
        const int64_t first_lane = row * access_.extent.columns;
        if (!guarded && offsets.by_lane != nullptr && offsets.column_stride == 0) {
          const int64_t* const table = offsets.by_lane + row * offsets.by_lane_stride;
#pragma GCC unroll 4
          for (int64_t i = columns.begin; i < columns.end; ++i)
            move_one(multiply_add(table[i], 1, start), first_lane + i);
          continue;
        }
        for (int64_t column = columns.begin; column < columns.end; ++column) {
          if (guarded && !access_.allows(row, column)) continue;
          move_one(multiply_add(offsets.within_row(row, column), 1, start), first_lane + column);
        }
      }
    });
  }

  const Access& access_;
  const Offsets& offsets_;
  const Memory& memory_;
  Register lanes_;
};

bool is_affine(const Offsets& offsets, Extent extent) {
  return offsets.by_lane == nullptr && (offsets.by_row.data == nullptr || extent.rows == 1);
}

}  // namespace

bool Access::allows_all() const {
  return std::all_of(guards.begin(), guards.end(), [&](const Offsets& guard) {
    return is_affine(guard, extent) &&
           guard.at(guard.row_stride < 0 ? extent.rows - 1 : 0, guard.column_stride < 0 ? extent.columns - 1 : 0) >= 0;
  });
}

std::byte* rows_in_place(const Access& access, const Memory& memory) {
  const Extent extent = access.extent;
  const Offsets& offsets = access.offsets;
  if (extent.lanes() == 0 || !is_affine(offsets, extent) || (extent.columns > 1 && offsets.column_stride != 1) ||
      !access.allows_all()) {
    return nullptr;
  }
  return memory.region(offsets.row_start(0), {{extent.rows, offsets.row_stride}, {extent.columns, 1}});
}

const std::byte* load(const Access& access, const Memory& memory, bool may_lend, std::byte* out) {
  if (may_lend && access.extent.lanes() % kChunk == 0 && access.is_dense()) {
    if (const std::byte* lanes = rows_in_place(access, memory)) return lanes;
  }
  Mover<false>(access, memory, out).move();
  return out;
}

void store(const Access& access, const std::byte* lanes, const Memory& memory) {
  Mover<true>(access, memory, lanes).move();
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
