#pragma once

#include <algorithm>
#include <cstring>

#include "cpu/run/kernel.h"
#include "cpu/run/simd/lanes.h"
#include "cpu/run/thread_pool.h"

// What scans and sorts share.
namespace snugrt::cpu {

/// Calls visit(row) for each row, on as many threads as pay.
template <typename Visit>
void for_each_row(const RowsCode& code, const Invocation& call, double cycles_per_element, const Visit& visit) {
  const int64_t rows = call[code.rows];
  const int64_t length = call[code.length];
  call.require(code.input, {rows, length});
  call.require(code.output, {rows, length});
  if (rows == 0 || length == 0) return;
  const int threads = useful_threads(static_cast<double>(rows * length) * cycles_per_element);
  const int64_t share = ceil_div(rows, int64_t{4} * threads);
  parallel(ceil_div(rows, share), threads, [&](Tasks& tasks) {
    for (int64_t task = 0; tasks.next(task);) {
      for (int64_t row = task * share; row < std::min((task + 1) * share, rows); ++row) visit(row);
    }
  });
}

/// Reads a row a piece at a time, as lanes of T: visit(first, lanes, count) may change the lanes.
template <typename T, typename Visit>
void for_each_piece(const RowsCode& code, const Invocation& call, int64_t row, LaneFunction widen, const Visit& visit) {
  constexpr int64_t kPiece = 256;
  const int64_t length = call[code.length];
  const auto bytes = static_cast<int64_t>(size_of(code.input.type()));
  alignas(64) std::byte stored[kPiece * sizeof(T)];
  alignas(64) T lanes[kPiece];
  for (int64_t first = 0; first < length; first += kPiece) {
    const int64_t count = std::min(kPiece, length - first);
    std::memcpy(stored, call.at(code.input, row) + first * bytes, count * bytes);
    widen({stored}, {}, {}, reinterpret_cast<std::byte*>(lanes), count);
    visit(first, lanes, count);
  }
}

}  // namespace snugrt::cpu
