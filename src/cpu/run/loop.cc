#include <algorithm>

#include "cpu/run/machine.h"
#include "cpu/run/thread_pool.h"

namespace snugrt::cpu {
namespace {

constexpr int64_t kTransposeSide = 64;
/// A reduction over columns wants several rows in a block, to spread the cost of updating its totals.
constexpr int64_t kMaxReducedColumns = 1024;
constexpr int64_t kMinReducedRows = 4;
/// With fewer rows for each thread, threads take columns instead.
constexpr int64_t kMinSharedRows = 32;
constexpr int64_t kTasksPerThread = 8;

/// The iteration space of one run, cut into blocks.
class Grid {
 public:
  Grid(const LoopCode& code, const Invocation& call, Arena& arena)
      : code_(code),
        rank_(static_cast<int>(code.extents.size())),
        extents_(arena.take<int64_t>(rank_)),
        steps_(arena.take<int64_t>(rank_)) {
    for (int axis = 0; axis < rank_; ++axis) {
      extents_[axis] = call[code.extents[axis]];
      steps_[axis] = 1;
    }
    require_extents(std::span(extents_, rank_));
  }

  int rank() const { return rank_; }
  int64_t outer_points() const { return points(0, code_.outer_count); }
  int64_t inner_points() const { return points(code_.outer_count, rank_); }
  int64_t capacity() const { return step(code_.row_variable) * step(code_.column_variable); }

  /// Whether each block but the last of a column is followed by the rows below it.
  bool walks_down() const { return code_.row_variable == rank_ - 1; }

  void cut(int64_t lanes, bool resident, int threads) {
    const int64_t all_rows = extent(code_.row_variable);
    const int64_t all_columns = extent(code_.column_variable);
    int64_t max_columns = lanes;
    if (is_inner(code_.column_variable)) {
      if (resident) max_columns = LoopCode::kMaxResidentRow;
    } else if (is_inner(code_.row_variable)) {
      const int64_t others = outer_points() / all_columns;
      const int64_t pieces = inner_points() < kMinSharedRows * threads ? ceil_div(threads, others) : 1;
      max_columns = std::min(kMaxReducedColumns, ceil_div(all_columns, pieces));
      lanes = std::max(lanes, kMinReducedRows * std::min(max_columns, lanes));
    } else if (code_.transposes) {
      lanes = kTransposeSide * kTransposeSide;
      max_columns = std::max(kTransposeSide, lanes / all_rows);
    }
    const int64_t columns =
        std::clamp<int64_t>(all_columns, 1, even_piece(all_columns, max_columns, code_.column_unit));
    int64_t rows = std::max<int64_t>(lanes / columns, 1);
    if (rows > kChunk) rows -= rows % kChunk;
    if (code_.column_variable != kNone) steps_[code_.column_variable] = columns;
    if (code_.row_variable != kNone) steps_[code_.row_variable] = std::clamp<int64_t>(all_rows, 1, rows);
  }

  int64_t outer_blocks() const { return blocks(0, code_.outer_count); }
  int64_t inner_blocks() const { return blocks(code_.outer_count, rank_); }

  void seek(int64_t outer_block, int64_t inner_block, int64_t* origin) const {
    place(0, code_.outer_count, outer_block, origin);
    place(code_.outer_count, rank_, inner_block, origin);
  }

  /// Both return false after the last block, with their axes back at zero.
  bool next_outer(int64_t* origin) const { return advance(0, code_.outer_count, origin); }
  bool next_inner(int64_t* origin) const { return advance(code_.outer_count, rank_, origin); }

  void run(Machine& machine, const int64_t* origin, int section) const {
    machine.run(origin, size_at(code_.row_variable, origin), size_at(code_.column_variable, origin), section);
  }

 private:
  bool is_inner(int axis) const { return axis >= code_.outer_count; }
  int64_t extent(int axis) const { return axis == kNone ? 1 : extents_[axis]; }
  int64_t step(int axis) const { return axis == kNone ? 1 : steps_[axis]; }
  int64_t size_at(int axis, const int64_t* origin) const {
    return axis == kNone ? 1 : std::min(steps_[axis], extents_[axis] - origin[axis]);
  }

  int64_t points(int begin, int end) const {
    int64_t count = 1;
    for (int axis = begin; axis < end; ++axis) count *= extents_[axis];
    return count;
  }

  int64_t blocks(int begin, int end) const {
    int64_t count = 1;
    for (int axis = begin; axis < end; ++axis) count *= ceil_div(extents_[axis], steps_[axis]);
    return count;
  }

  void place(int begin, int end, int64_t block, int64_t* origin) const {
    std::fill(origin + begin, origin + end, 0);
    for (int axis = end - 1; axis >= begin && block > 0; --axis) {
      const int64_t count = ceil_div(extents_[axis], steps_[axis]);
      origin[axis] = block % count * steps_[axis];
      block /= count;
    }
  }

  bool advance(int begin, int end, int64_t* origin) const {
    for (int axis = end - 1; axis >= begin; --axis) {
      origin[axis] += steps_[axis];
      if (origin[axis] < extents_[axis]) return true;
      origin[axis] = 0;
    }
    return false;
  }

  const LoopCode& code_;
  int rank_;
  int64_t* extents_;
  int64_t* steps_;
};

/// What one thread needs to run blocks of a grid.
struct Walker {
  Walker(const Routine& routine, const Invocation& call, const Grid& grid)
      : machine(routine, call, grid.capacity(), arena), origin(arena.take<int64_t>(grid.rank())) {
    if (grid.walks_down()) machine.expect_rows_below();
  }

  Arena arena;
  Machine machine;
  int64_t* origin;
};

/// For reductions with fewer blocks of rows than threads. Each pass is a job of its own, cut along the inner variables.
void share_rows(const Routine& routine, const Invocation& call, const Grid& grid, int threads) {
  const int sections = static_cast<int>(routine.code().section_ends.size());
  const int64_t blocks = grid.outer_blocks();
  const int64_t share = ceil_div(grid.inner_blocks(), ceil_div(threads, blocks));
  const int64_t parts = ceil_div(grid.inner_blocks(), share);
  Walker last(routine, call, grid);
  auto** const saved = last.arena.take<std::byte*>(sections);
  for (int pass = 1; pass < sections; pass += 2)
    saved[pass] = last.arena.take<std::byte>(blocks * parts * last.machine.totals_bytes(pass));
  const auto totals_of = [&](int pass, int64_t block, int64_t part) {
    return saved[pass] + (block * parts + part) * last.machine.totals_bytes(pass);
  };
  // Runs the even sections before `end`, with the passes between them taken from what they saved.
  const auto catch_up = [&](Machine& machine, int64_t block, int end, int64_t* origin) {
    grid.seek(block, 0, origin);
    for (int section = 0; section < end; section += 2) {
      grid.run(machine, origin, section);
      for (int64_t part = 0; part < parts && section + 1 < end; ++part)
        machine.absorb_totals(section + 1, totals_of(section + 1, block, part));
    }
  };

  for (int pass = 1; pass < sections; pass += 2) {
    parallel(blocks * parts, threads, [&](Tasks& tasks) {
      auto [arena, machine, origin] = Walker(routine, call, grid);
      for (int64_t task = 0; tasks.next(task);) {
        const int64_t block = task / parts;
        const int64_t part = task % parts;
        catch_up(machine, block, pass, origin);
        grid.seek(block, part * share, origin);
        int64_t left = share;
        do {
          grid.run(machine, origin, pass);
        } while (--left > 0 && grid.next_inner(origin));
        machine.save_totals(pass, totals_of(pass, block, part));
      }
    });
  }
  for (int64_t block = 0; block < blocks; ++block) catch_up(last.machine, block, sections, last.origin);
}

class LoopKernel : public Kernel {
 public:
  explicit LoopKernel(LoopCode code)
      : resident_(std::move(code.resident)), streamed_(std::move(code.streamed)), code_(std::move(code)) {}

  void run(const Invocation& call) const override {
    Arena shared;
    Grid grid(code_, call, shared);
    if (grid.outer_points() == 0) return;
    const int64_t row_length = grid.inner_points();
    const bool resident = !resident_.code().empty() && row_length > 0 && row_length <= LoopCode::kMaxResidentRow;
    const Routine& routine = resident ? resident_ : streamed_;
    require_sound(!routine.code().empty(), "has no code for its shape");
    const double points = static_cast<double>(grid.outer_points()) * static_cast<double>(row_length);
    const int threads = code_.serial ? 1 : useful_threads(points * routine.cycles_per_lane());
    grid.cut(routine.block_lanes(), resident, threads);

    const int64_t blocks = grid.outer_blocks();
    const int sections = static_cast<int>(routine.code().section_ends.size());
    if (sections > 1 && blocks < threads && grid.inner_blocks() >= threads)
      return share_rows(routine, call, grid, threads);
    const int64_t share = ceil_div(blocks, threads == 1 ? 1 : threads * kTasksPerThread);
    parallel(ceil_div(blocks, share), threads, [&](Tasks& tasks) {
      auto [arena, machine, origin] = Walker(routine, call, grid);
      for (int64_t task = 0; tasks.next(task);) {
        grid.seek(task * share, 0, origin);
        int64_t left = share;
        do {
          for (int section = 0; section < sections; ++section) {
            const bool is_pass = section % 2 == 1;
            if (is_pass && row_length == 0) continue;
            do {
              grid.run(machine, origin, section);
            } while (is_pass && grid.next_inner(origin));
          }
        } while (--left > 0 && grid.next_outer(origin));
      }
    });
  }

 private:
  Routine resident_;
  Routine streamed_;
  LoopCode code_;
};

}  // namespace

std::unique_ptr<Kernel> load_kernel(LoopCode code) { return std::make_unique<LoopKernel>(std::move(code)); }

}  // namespace snugrt::cpu
