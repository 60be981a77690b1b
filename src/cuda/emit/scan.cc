#include <algorithm>

#include "cuda/emit/emitters.h"
#include "cuda/emit/schedule.h"

namespace snugrt::cuda {
namespace {

constexpr int kItems = 4;
/// Shorter rows are not worth a second launch.
constexpr std::int64_t kLeastSegment = 1 << 14;

}  // namespace

Steps emit_scan(Context& context, const Kernel& kernel, const compiler::ScanKernel& scan) {
  const Expr& rows = scan.input.shape[0];
  const Expr& length = scan.input.shape[1];
  const DType stored = kernel.arguments[scan.input.argument].dtype;
  const DType type = ir::register_type(stored);
  const int threads = std::max(power_of_two_from(length.constant().value_or(1024) / kItems, 512), 32);
  const Expr segments =
      sym::clamp(sym::min(length / kLeastSegment, 4 * context.gpu.multiprocessors / sym::max(rows, 1)), 1, 1024);
  const bool may_split = segments != 1;
  const Argument totals = may_split ? workspace(context, type, rows * segments) : Argument();

  const auto launch = [&](bool totals_only) -> engine::Step {
    KernelSource source(context, "scan");
    source.include("scan.cuh");
    const auto address = [&](const View& view) {
      return fmt::format("{} + {} + i", source.pointer(kernel.arguments[view.argument]), source.integer(view.offset));
    };
    source.line("const auto read = [&](i64 i) -> {} {{ return {}; }};", register_name(type),
                spell_loaded(fmt::format("snug::load<1>({})[0]", address(scan.input)), stored));
    source.line("const auto write = [&](i64 i, {} value) {{ snug::store({}, {{{}}}); }};", register_name(type),
                address(scan.output), spell_stored("value", stored));
    print_dependency_wait(source);
    source.line("snug::scan<{}, {}, {}>({{{}, {}, {}}}, {}, {}, read, write, {});", threads, kItems, totals_only,
                source.integer(length), source.integer(sym::ceil_div(length, segments)), source.int32(segments),
                may_split ? source.pointer(totals) : "static_cast<int*>(nullptr)",
                spell_number(ir::identity(scan.op, type), type), spell_combiner(scan.op, type));
    // The last segment's total is never needed.
    return {source.finish({.grid = {rows, totals_only ? segments - 1 : segments, 1}, .threads = threads})};
  };
  return may_split ? Steps{launch(true), launch(false)} : Steps{launch(false)};
}

}  // namespace snugrt::cuda
