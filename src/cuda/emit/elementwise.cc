#include <algorithm>

#include "cuda/emit/emitters.h"
#include "cuda/emit/schedule.h"
#include "cuda/emit/tiled_loop.h"
#include "ir/dependence.h"
#include "sym/shape.h"

namespace snugrt::cuda {
namespace {

/// An axis along which some access is contiguous that is not so along the last; -1 unless the loop transposes.
int find_cross_axis(const ir::Body& body, int last) {
  const std::vector<bool> moves_with_last =
      derived_from(body, [&](const ir::Instruction& step) { return ir::mentions_loop(step.index, last); });
  const std::vector<ir::Reg> along_last = contiguous_accesses(body, last);
  for (int axis = last - 1; axis >= 0; --axis) {
    for (const ir::Reg reg : contiguous_accesses(body, axis)) {
      if (moves_with_last[reg] && std::ranges::find(along_last, reg) == along_last.end()) return axis;
    }
  }
  return -1;
}

}  // namespace

Steps emit_elementwise(Context& context, const Kernel& kernel, const compiler::LoopKernel& work) {
  const ir::Body& body = work.body;
  const Shape extents = work.outer.empty() ? Shape{1} : work.outer;
  const int last = static_cast<int>(extents.size()) - 1;
  const std::int64_t points = context.emission.hinted(sym::product(extents));
  const std::int64_t multiprocessors = context.gpu.multiprocessors;
  const std::int64_t enough_threads = multiprocessors * 128;
  TiledLoop loop{vector_width(body, last, extents[last]), find_cross_axis(body, last)};

  // A small tensor under a long body is bound by one thread's latency.
  while (loop.width > 2 && body.size() > 24 && points / loop.width < enough_threads / 2) loop.width /= 2;
  if (loop.cross_axis >= 0) {
    // A thread that holds the whole last axis is contiguous with its neighbours only if it takes little else.
    const std::int64_t most = extents[last] == loop.width ? 2 : 8;
    const std::int64_t affordable =
        std::min<std::int64_t>(points / enough_threads, kMostWork / (body.size() + 1)) / loop.width;
    loop.cross_width = largest_divisor(extents[loop.cross_axis], std::clamp<std::int64_t>(affordable, 1, most));
    if (extents[last] != loop.width) loop.patch = {{loop.cross_axis, 8}, {last, loop.width >= 4 ? 8 : 32}};
  }

  const int tile = loop.width * loop.cross_width;
  const std::int64_t waves = points / tile / (multiprocessors * context.gpu.threads_per_multiprocessor);
  if (body.size() <= 64) loop.tiles_per_thread = std::max(std::min(16 / tile, power_of_two_from(waves, 4)), 1);
  if (points / tile < 4 * enough_threads) loop.threads = 128;
  return {{emit_tiled_loop(context, loop.cross_axis >= 0 ? "transpose" : "elementwise", kernel.arguments, extents, body,
                           loop)}};
}

}  // namespace snugrt::cuda
