#include <algorithm>
#include <numeric>

#include "cpu/emit/kernels.h"
#include "cpu/emit/lower_body.h"
#include "cpu/emit/reorder.h"
#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::cpu {
namespace {

/// Blocks with fewer lanes spend more time on dispatch than on work.
constexpr std::int64_t kSmallBlock = 128;
constexpr std::int64_t kGoodBlock = 512;
/// A reduction this short, such as a pooling window, is best walked a point at a time over blocks of outputs.
constexpr std::int64_t kShortRow = 4;
constexpr std::int64_t kSmallWindow = 32;

/// Picks the two variables that span a block, from the strides of the accesses and the extents to tune for.
class AxisChooser {
 public:
  AxisChooser(const compiler::LoopKernel& kernel, const compiler::Emission& emission)
      : body_(kernel.body), outer_(static_cast<int>(kernel.outer.size())) {
    for (const Expr& extent : kernel.outer) extents_.push_back(emission.hinted(extent));
    for (const Expr& extent : kernel.inner) extents_.push_back(emission.hinted(extent));
    // A size that is 1 only by the hint may well be large in another run.
    for (int axis = 0; axis < rank(); ++axis) {
      const Expr& extent = axis < outer_ ? kernel.outer[axis] : kernel.inner[axis - outer_];
      if (!extent.is_constant()) extents_[axis] = std::max<std::int64_t>(extents_[axis], 2 * kShortRow);
    }
  }

  BlockAxes choose() const {
    if (rank() == outer_) return among_outer();
    const int last_inner = rank() - 1;
    if (outer_ == 0) return {last_inner > 0 ? last_inner - 1 : kNone, last_inner};
    std::int64_t window = 1;
    for (int axis = outer_; axis < rank(); ++axis) window *= extents_[axis];
    const bool along_rows = unit_loads(last_inner, last_inner) > 0 || unit_loads(outer_ - 1, last_inner) == 0;
    if (along_rows && extents_[last_inner] > kShortRow) return {outer_ - 1, last_inner};
    if (along_rows || (window <= kSmallWindow && outer_ > 1)) return among_outer();
    return {last_inner, outer_ - 1};
  }

  /// Some access runs along `axis` and strides along `column`.
  bool runs_along(int axis, int column) const {
    return std::any_of(body_.instructions.begin(), body_.instructions.end(), [&](const ir::Instruction& access) {
      if (access.code != ir::Code::Load && access.code != ir::Code::Store) return false;
      const std::optional<Expr> across = sym::stride_of(access.index[0], column);
      return sym::stride_of(access.index[0], axis) == Expr(1) && across && *across != 0 && *across != 1;
    });
  }

 private:
  int rank() const { return static_cast<int>(extents_.size()); }

  /// How many of the loads that depend on `varying` have a unit stride along `axis`.
  std::ptrdiff_t unit_loads(int axis, int varying) const {
    return std::count_if(body_.instructions.begin(), body_.instructions.end(), [&](const ir::Instruction& load) {
      return load.code == ir::Code::Load && sym::depends_on_loop(load.index[0], varying) &&
             sym::stride_of(load.index[0], axis) == Expr(1);
    });
  }

  BlockAxes among_outer() const {
    if (outer_ < 2) return {kNone, outer_ - 1};
    const int column = outer_ - 1;
    // Interleaving into another layout, as a transposed convolution does, is a transposition for each phase.
    for (int axis = column - 2; axis >= 0 && extents_[column] <= kShortRow; --axis) {
      if (runs_along(axis, column - 1) && extents_[axis] * extents_[column - 1] >= kSmallBlock)
        return {axis, column - 1};
    }
    for (int axis = column - 1; axis >= 0; --axis) {
      if (runs_along(axis, column) && extents_[axis] * extents_[column] >= kSmallBlock) return {axis, column};
    }
    // Likewise a shuffle of a few groups of channels is a strided copy for each group.
    if (column > 1 && extents_[column] <= kShortRow && runs_along(column - 1, column) &&
        extents_[column - 1] > 2 * kShortRow) {
      return {column - 2, column - 1};
    }
    for (const std::int64_t lanes : {kGoodBlock, kSmallBlock}) {
      for (int axis = column - 1; axis >= 0; --axis) {
        if (extents_[axis] * extents_[column] >= lanes) return {axis, column};
      }
    }
    return {static_cast<int>(std::max_element(extents_.begin(), extents_.begin() + column) - extents_.begin()), column};
  }

  const ir::Body& body_;
  int outer_;
  std::vector<std::int64_t> extents_;
};

RowsCode lower_rows(const compiler::View& input, const compiler::View& output, LaunchBuilder& launch) {
  return {launch.view<1>(input), launch.view<1>(output), launch.parameter(input.shape[0]),
          launch.parameter(input.shape[1]),
          static_cast<std::int32_t>(ir::register_type(launch.argument(input.argument).dtype))};
}

LoopCode lower_loops(const compiler::LoopKernel& kernel, BlockAxes axes, std::int64_t fold, LaunchBuilder& launch) {
  const int outer = static_cast<int>(kernel.outer.size());
  LoopCode code{.outer_count = outer, .row_variable = axes.row, .column_variable = axes.column};
  for (const Expr& extent : kernel.outer) code.extents.push_back(launch.parameter(extent));
  for (const Expr& extent : kernel.inner) code.extents.push_back(launch.parameter(extent));
  code.serial = std::ranges::any_of(kernel.body.instructions, &ir::Instruction::combines);

  const sym::Range row = sym::product(kernel.inner).range();
  const bool may_fit = kernel.inner.empty() || (kernel.inner.size() == 1 && axes.column == outer);
  if (may_fit && row.min <= LoopCode::kMaxResidentRow) code.resident = lower_resident(kernel.body, axes, outer, launch);
  if (!may_fit || row.min < 1 || row.max > LoopCode::kMaxResidentRow) {
    code.streamed = lower_streamed(kernel.body, axes, outer, fold, launch);
  }
  return code;
}

LoopCode lower_regrouped(const Regrouped& regrouped, LaunchBuilder& launch) {
  const compiler::LoopKernel& kernel = regrouped.kernel;
  const int column = static_cast<int>(kernel.outer.size()) - 1;
  const int row = kernel.inner.empty() ? column - 1 : column + static_cast<int>(kernel.inner.size());
  LoopCode code = lower_loops(kernel, {row, column}, regrouped.fold, launch);
  // What is gathered for the columns stays good only while the columns stay the same.
  code.column_unit =
      static_cast<std::int32_t>(kernel.inner.empty() ? *kernel.outer.back().constant() : std::lcm(regrouped.fold, 16));
  return code;
}

}  // namespace

Code lower(const compiler::LoopKernel& kernel, LaunchBuilder& launch) {
  if (const std::optional<Regrouped> regrouped = join_groups(kernel)) return lower_regrouped(*regrouped, launch);
  const AxisChooser chooser(kernel, launch.emission());
  const BlockAxes axes = chooser.choose();
  if (const auto reordered = reuse_row_indices(kernel, axes.row))
    return lower_loops(*reordered, {kNone, axes.column}, 1, launch);
  LoopCode code = lower_loops(kernel, axes, 1, launch);
  code.transposes = axes.row != kNone && chooser.runs_along(axes.row, axes.column);
  return code;
}

Code lower(const compiler::ScanKernel& kernel, LaunchBuilder& launch) {
  return ScanCode{lower_rows(kernel.input, kernel.output, launch), kernel.op};
}

Code lower(const compiler::SortKernel& kernel, LaunchBuilder& launch) {
  return SortCode{lower_rows(kernel.input, kernel.indices, launch), kernel.descending,
                  launch.workspace(sym::product(kernel.input.shape) * 8)};
}

}  // namespace snugrt::cpu
