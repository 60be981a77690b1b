// A thread takes a small tile of points: a vector along the last axis and, where some access runs along another axis
// (a transpose), a second vector along that one. The transpose then happens in registers.
#include <algorithm>

#include "cuda/emit/emitters.h"
#include "cuda/emit/schedule.h"
#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::cuda {
namespace {

/// Points times instructions: it bounds a kernel's registers and its time to compile.
constexpr int kMostWork = 4096;

struct Schedule {
  int width = 1;        ///< Points of a tile along the last axis.
  int cross_axis = -1;  ///< The other axis of a transpose.
  int cross_width = 1;
  int tiles_per_thread = 1;
  int threads = 256;
};

/// For each register, whether it depends on loop variable `axis`.
std::vector<bool> dependence(const ir::Body& body, int axis) {
  std::vector<bool> depends(body.size());
  for (ir::Reg reg = 0; reg < body.size(); ++reg) {
    bool found = std::ranges::any_of(body[reg].index, [&](const Expr& e) { return sym::depends_on_loop(e, axis); });
    ir::for_each_operand(body[reg], [&](ir::Reg operand) { found = found || depends[operand]; });
    depends[reg] = found;
  }
  return depends;
}

int find_cross_axis(const ir::Body& body, int last) {
  const std::vector<bool> moves_with_last = dependence(body, last);
  const std::vector<ir::Reg> along_last = contiguous_accesses(body, last);
  for (int axis = last - 1; axis >= 0; --axis) {
    for (const ir::Reg reg : contiguous_accesses(body, axis)) {
      if (moves_with_last[reg] && std::ranges::find(along_last, reg) == along_last.end()) return axis;
    }
  }
  return -1;
}

int largest_divisor(const Expr& extent, std::int64_t limit) {
  const int aligned = alignment_of(extent, static_cast<int>(std::bit_floor<std::uint64_t>(limit)));
  if (aligned > 1) return aligned;
  while (limit > 1 && !sym::exact_quotient(extent, limit)) --limit;
  return static_cast<int>(limit);
}

Schedule choose_schedule(const Context& context, const Shape& extents, const ir::Body& body) {
  const int last = static_cast<int>(extents.size()) - 1;
  const std::int64_t points = context.emission.hinted(sym::product(extents));
  const std::int64_t enough_threads = std::int64_t{context.gpu.multiprocessors} * 128;
  Schedule schedule{vector_width(body, last, extents[last]), find_cross_axis(body, last)};

  // A small tensor under a long body is bound by one thread's latency.
  while (schedule.width > 2 && body.size() > 24 && points / schedule.width < enough_threads / 2) schedule.width /= 2;
  if (schedule.cross_axis >= 0) {
    // A thread that holds the whole last axis is contiguous with its neighbours only if it takes little else.
    const std::int64_t most = extents[last] == schedule.width ? 2 : 8;
    const std::int64_t affordable = std::min<std::int64_t>(points / enough_threads, kMostWork / (body.size() + 1)) / schedule.width;
    schedule.cross_width = largest_divisor(extents[schedule.cross_axis], std::clamp<std::int64_t>(affordable, 1, most));
  }

  const int tile = schedule.width * schedule.cross_width;
  const std::int64_t waves = points / tile / (context.gpu.multiprocessors * context.gpu.threads_per_multiprocessor);
  if (body.size() <= 64) schedule.tiles_per_thread = static_cast<int>(std::clamp<std::int64_t>(std::min<std::int64_t>(16 / tile, waves / 2), 1, 4));
  if (points / tile < 4 * enough_threads) schedule.threads = 128;
  return schedule;
}

/// The order in which threads take tiles. For a transpose, a warp takes a patch that is long enough in both
/// directions to use whole cache lines.
class TileOrder {
 public:
  TileOrder(const Shape& extents, const Schedule& schedule) : schedule_(schedule), tiles_(extents) {
    tiles_.back() = tiles_.back() / schedule.width;
    const int cross = schedule.cross_axis;
    if (cross >= 0) tiles_[cross] = tiles_[cross] / schedule.cross_width;
    order_ = tiles_;
    if (cross < 0) return;
    patched_ = {{cross, 8}, {static_cast<int>(extents.size()) - 1, schedule.width >= 4 ? 8 : 32}};
    for (auto& [axis, side] : patched_) {
      // Patches of equal size leave few threads idle at the edge.
      const std::int64_t count = std::max<std::int64_t>(tiles_[axis].constant().value_or(side), 1);
      if (count < 4 * side) side = ceil_div(count, ceil_div(count, side));
      order_[axis] = sym::ceil_div(tiles_[axis], side);
      order_.emplace_back(side);
    }
  }

  Expr size() const { return sym::product(order_); }

  void add_points(IndexPrinter& index, const Expr& position, std::string active, std::vector<Point>& points) const {
    std::vector<Expr> corner = sym::unflatten(position, order_);
    std::vector<Expr> guards;
    for (std::size_t i = 0; i < patched_.size(); ++i) {
      const auto& [axis, side] = patched_[i];
      corner[axis] = corner[axis] * side + corner[tiles_.size() + i];
      if (!sym::exact_quotient(tiles_[axis], side)) guards.push_back(tiles_[axis] - 1 - corner[axis]);
    }
    corner.resize(tiles_.size());
    active = index.holds(guards, active);
    for (int across = 0; across < schedule_.cross_width; ++across) {
      for (int along = 0; along < schedule_.width; ++along) {
        std::vector<Expr> at = corner;
        at.back() = at.back() * schedule_.width + along;
        if (const int cross = schedule_.cross_axis; cross >= 0) at[cross] = at[cross] * schedule_.cross_width + across;
        points.push_back({std::move(at), active});
      }
    }
  }

 private:
  Schedule schedule_;
  Shape tiles_;
  Shape order_;
  std::vector<std::pair<int, std::int64_t>> patched_;  ///< Axes, each with the patch's side in tiles.
};

}  // namespace

Steps emit_elementwise(Context& context, const Kernel& kernel, const compiler::LoopKernel& loop) {
  const Shape extents = loop.outer.empty() ? Shape{1} : loop.outer;
  const Schedule schedule = choose_schedule(context, extents, loop.body);
  const TileOrder order(extents, schedule);
  const Expr tiles = order.size();
  const int tiles_per_block = schedule.threads * schedule.tiles_per_thread;

  KernelSource source(context, schedule.cross_axis >= 0 ? "transpose" : "elementwise");
  IndexPrinter index(source);
  const std::string_view type = IndexPrinter::type_below(tiles);
  std::vector<Point> points;
  for (int i = 0; i < schedule.tiles_per_thread; ++i) {
    const std::string position =
        source.let(type, fmt::format("{}(blockIdx.x) * {} + {} + threadIdx.x", type, tiles_per_block, i * schedule.threads));
    const std::string active = sym::exact_quotient(tiles, tiles_per_block)
                                   ? std::string()
                                   : source.let("bool", fmt::format("{} < {}", position, source.integer(tiles)));
    order.add_points(index, index.variable(position, tiles), active, points);
  }

  BodyPrinter printer(index, kernel.arguments, loop.body, std::move(points));
  for (const ir::Reg load : direct_loads(loop.body, kernel.arguments, true)) printer.fetch(load);
  print_dependency_wait(source);
  for (const ir::Reg load : direct_loads(loop.body, kernel.arguments, false)) printer.fetch(load);
  printer.store(registers_with(loop.body, ir::Code::Store));
  return {{source.finish({.grid = {sym::ceil_div(tiles, tiles_per_block), 1, 1}, .threads = schedule.threads})}};
}

}  // namespace snugrt::cuda
