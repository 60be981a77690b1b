#include "cuda/emit/tiled_loop.h"

#include <algorithm>

#include "cuda/emit/schedule.h"
#include "sym/shape.h"

namespace snugrt::cuda {
namespace {

/// The order in which threads take tiles.
class TileOrder {
 public:
  TileOrder(const Shape& extents, const TiledLoop& loop) : loop_(loop), tiles_(extents), patch_(loop.patch) {
    tiles_.back() = tiles_.back() / loop.width;
    if (loop.cross_axis >= 0) tiles_[loop.cross_axis] = tiles_[loop.cross_axis] / loop.cross_width;
    order_ = tiles_;
    for (auto& [axis, side] : patch_) {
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
    for (std::size_t i = 0; i < patch_.size(); ++i) {
      const auto& [axis, side] = patch_[i];
      corner[axis] = corner[axis] * side + corner[tiles_.size() + i];
      if (!sym::exact_quotient(tiles_[axis], side)) guards.push_back(tiles_[axis] - 1 - corner[axis]);
    }
    corner.resize(tiles_.size());
    active = index.holds(guards, active);
    for (int across = 0; across < loop_.cross_width; ++across) {
      for (int along = 0; along < loop_.width; ++along) {
        std::vector<Expr> at = corner;
        at.back() = at.back() * loop_.width + along;
        if (const int cross = loop_.cross_axis; cross >= 0) at[cross] = at[cross] * loop_.cross_width + across;
        points.push_back({std::move(at), active});
      }
    }
  }

 private:
  const TiledLoop& loop_;
  Shape tiles_;
  std::vector<TiledLoop::Side> patch_;
  Shape order_;
};

}  // namespace

int largest_divisor(const Expr& extent, std::int64_t limit) {
  const int aligned = alignment_of(extent, static_cast<int>(std::bit_floor<std::uint64_t>(limit)));
  if (aligned > 1) return aligned;
  while (limit > 1 && !sym::exact_quotient(extent, limit)) --limit;
  return static_cast<int>(limit);
}

engine::Launch emit_tiled_loop(Context& context, std::string entry, std::span<const Argument> arguments,
                               const Shape& extents, const ir::Body& body, const TiledLoop& loop) {
  const TileOrder order(extents, loop);
  const Expr tiles = order.size();
  const int tiles_per_block = loop.threads * loop.tiles_per_thread;

  KernelSource source(context, std::move(entry));
  IndexPrinter index(source);
  const std::string_view type = IndexPrinter::type_below(tiles);
  std::vector<Point> points;
  for (int i = 0; i < loop.tiles_per_thread; ++i) {
    const std::string position = source.let(
        type, fmt::format("{}(blockIdx.x) * {} + {} + threadIdx.x", type, tiles_per_block, i * loop.threads));
    const std::string active = sym::exact_quotient(tiles, tiles_per_block)
                                   ? std::string()
                                   : source.let("bool", fmt::format("{} < {}", position, source.integer(tiles)));
    order.add_points(index, index.variable(position, tiles), active, points);
  }

  BodyPrinter printer(index, arguments, body, std::move(points));
  for (const bool constants : {true, false}) {
    for (const ir::Reg load : direct_loads(body, arguments, constants)) {
      if (loop.loads_first) printer.fetch(load);
    }
    if (!constants) break;
    printer.compute_addresses(direct_loads(body, arguments, false));
    printer.compute_addresses(registers_with(body, ir::Code::Store));
    print_dependency_wait(source);
  }
  printer.store(registers_with(body, ir::Code::Store));
  return source.finish({.grid = {sym::ceil_div(tiles, tiles_per_block), 1, 1},
                        .threads = loop.threads,
                        .min_blocks_per_multiprocessor = loop.min_blocks_per_multiprocessor});
}

}  // namespace snugrt::cuda
