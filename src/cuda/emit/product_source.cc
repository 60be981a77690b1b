#include "cuda/emit/product_source.h"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "cuda/emit/hook.h"
#include "cuda/emit/kernel_source.h"
#include "cuda/emit/product_cost.h"
#include "cuda/emit/product_thin.h"

namespace snugrt::cuda {
namespace {

class ProductWriter {
 public:
  ProductWriter(Context& context, const Product& product, const Tactic& tactic)
      : product_(product),
        problem_(product.problem),
        tactic_(tactic),
        layout_(shared_layout(tactic, problem_)),
        element_(bytes_of(problem_.type)),
        source_(context, fmt::format("{}_{}_{}x{}{}", problem_.rank > 0 ? "conv" : "matmul",
                                     tactic.patches != 0 ? "patch"
                                     : tactic.wgmma != 0 ? "wgmma"
                                                         : "mma",
                                     tactic.tile_m, tactic.tile_n,
                                     tactic.split > 1 ? fmt::format("_split{}", tactic.split) : "")) {}

  engine::Launch write() {
    constants_ = fmt::format("static constexpr ptx::Operand kType = {};\n", to_source(problem_.type));
    define({{"kTileM", tactic_.tile_m},
            {"kTileN", tactic_.tile_n},
            {"kTileK", tactic_.tile_k},
            {"kStages", tactic_.stages},
            {"kSplit", tactic_.split},
            {"kRank", problem_.rank},
            {"kAAlongK", problem_.a.along_k},
            {"kBAlongK", problem_.b.along_k},
            {"kAEarly", problem_.a.early},
            {"kBEarly", problem_.b.early},
            {"kSkipsTaps", problem_.rank > 0 && tactic_.patches == 0 && product_.axes[0].dilation > 1},
            {"kRunBatch", tactic_.run_batch},
            {"kRowConstants", product_.row_constants}});
    const std::string_view family = tactic_.wgmma != 0 ? "wgmma" : "mma";
    const std::string operands = tactic_.wgmma != 0 ? prepare_wgmma() + ", prefetch" : prepare_mma();
    source_.include(fmt::format("product_{}.cuh", family));
    source_.declare(fmt::format("struct Constants {{\n{}}};\n", constants_));

    // As a parameter, the direction leaves equal layers one module.
    const std::int64_t a_bytes = problem_.groups * problem_.m * problem_.k * element_;
    const bool large = a_bytes > source_.context().gpu.l2_bytes / 8;
    std::string sizes = integers({product_.groups, rows(), product_.n, product_.k});
    sizes += large ? source_.opaque_int32(product_.backwards ? 1 : 0) : "0";
    std::string axes;
    for (const ConvAxis& axis : product_.axes) {
      axes += "{" + integers({axis.input, axis.output, axis.taps, axis.stride, axis.dilation, axis.pad}) + "}, ";
    }
    const std::string geometry = fmt::format("{{{}}}, {{{{{}}}}}", sizes, axes);
    std::string hook = print_hook(source_, product_.kernel->arguments, *product_.epilogue, product_.epilogue_extents,
                                  {.axis = 2, .width = problem_.run});
    if (product_.has_gaps) {
      source_.include("product_gaps.cuh");
      hook = fmt::format("product::GapMender<Constants, decltype({0})>{{{1}, {0}, {2}}}", hook, geometry,
                         strided_operands());
    }
    source_.line("product::run_{}<Constants>({}, {}, {});", family, geometry, hook, operands);
    return source_.finish({.grid = {clusters() * tactic_.cluster(), 1, 1},
                           .threads = tactic_.threads(),
                           .min_blocks_per_multiprocessor = tactic_.residents,
                           .cluster = {tactic_.cluster(), 1, 1},
                           .shared_bytes = layout_.total,
                           .places_prefetch = tactic_.wgmma != 0});
  }

 private:
  void define(std::initializer_list<std::pair<std::string_view, int>> values) {
    for (const auto& [name, value] : values) constants_ += fmt::format("static constexpr int {} = {};\n", name, value);
  }

  std::string integers(const Shape& values) {
    std::string text;
    for (const Expr& value : values) text += source_.int32(value) + ", ";
    return text;
  }

  /// See product::PatchPlace.
  Expr rows() const {
    if (tactic_.patches == 0) return product_.m;
    return product_.images * sym::round_up(product_.axes[0].output, tactic_.tile_m / kPatchWidth) *
           sym::round_up(product_.axes[1].output, kPatchWidth);
  }

  Expr clusters() const {
    const Expr tiles = product_.groups * sym::ceil_div(rows(), tactic_.tile_m * tactic_.cluster_m) *
                       sym::ceil_div(product_.n, tactic_.tile_n * tactic_.cluster_n);
    return tactic_.persistent != 0 ? sym::min(tiles, concurrent_clusters(tactic_, source_.context().gpu)) : tiles;
  }

  std::string prepare_mma() {
    define({{"kWarpsM", tactic_.warps_m},
            {"kWarpsN", tactic_.warps_n},
            {"kAVector", problem_.a.vector},
            {"kBVector", problem_.b.vector},
            {"kDenseTaps", product_.has_dense_taps()}});
    return strided_operands();
  }

  std::string strided_operands() {
    const std::string a = strided(product_.a);
    return a + ", " + strided(product_.b);
  }

  std::string strided(const ProductOperand& operand) {
    std::string text = source_.pointer(operand.argument);
    text += " + " + source_.integer(operand.offset);
    for (const Expr& stride : {operand.group, operand.line, operand.k}) text += ", " + source_.integer(stride);
    text += ", {";
    for (const Expr& stride : operand.spatial) text += source_.integer(stride) + ", ";
    return "{" + text + "}}";
  }

  std::string prepare_wgmma() {
    const auto [patch_rows, patch_columns] = patch_extents(tactic_, problem_);
    define({{"kConsumers", tactic_.warps_m / 4},
            {"kEpilogueWarps", tactic_.epilogue_warps},
            {"kLoaders", tactic_.loaders},
            {"kClusterM", tactic_.cluster_m},
            {"kClusterN", tactic_.cluster_n},
            {"kStreams", tactic_.streams()},
            {"kPersistent", tactic_.persistent},
            {"kPatches", tactic_.patches},
            {"kPatchRows", patch_rows},
            {"kPatchColumns", patch_columns},
            {"kStageTaps", tactic_.stage_taps},
            {"kStagingOffset", layout_.staging_offset},
            {"kBarrierOffset", layout_.barrier_offset},
            {"kHalfStaging", tactic_.half_staging},
            {"kABatched", product_.a.group != Expr(0)},
            {"kBBatched", product_.b.group != Expr(0)}});
    constants_ += wgmma_source("wgmma", {.type = problem_.type,
                                         .columns = tactic_.tile_n,
                                         .a_transposed = !problem_.a.along_k,
                                         .b_transposed = !problem_.b.along_k});
    const std::string a = source_.tensor_map(
        problem_.rank > 0 ? pixel_map()
                          : matrix_map(product_.a, problem_.a, product_.m, tactic_.tile_m, tactic_.cluster_n));
    return a + ", " +
           source_.tensor_map(problem_.rank > 0
                                  ? filter_map()
                                  : matrix_map(product_.b, problem_.b, product_.n, tactic_.tile_n, tactic_.cluster_m));
  }

  /// A map whose boxes are `rows` rows of `row` elements. Strides are in elements.
  TensorMap map_of(const ProductOperand& operand, Shape extents, Shape strides, int row, int rows) const {
    for (Expr& stride : strides) stride *= element_;
    return {.argument = operand.argument,
            .byte_offset = operand.offset * element_,
            .extents = std::move(extents),
            .byte_strides = std::move(strides),
            .format = {.element_bytes = element_,
                       .rounds_to_tf32 = problem_.type == Operand::TF32,
                       .swizzle_bytes = row * element_,
                       .box = {row, rows, 1}}};
  }

  /// See product::StagedOperand.
  TensorMap matrix_map(const ProductOperand& operand, const OperandAccess& access, const Expr& lines, int tile,
                       int sharers) const {
    const Expr planes = operand.group == Expr(0) ? 1 : product_.groups;
    if (access.along_k) {
      return map_of(operand, {product_.k, lines, planes}, {operand.line, operand.group}, tactic_.tile_k,
                    tile / sharers);
    }
    const int panel = std::min(tile & -tile, 64);
    return map_of(operand, {lines, product_.k, planes}, {operand.k, operand.group}, panel, tactic_.tile_k / sharers);
  }

  TensorMap filter_map() const {
    return map_of(product_.b, {product_.k, product_.groups * product_.n, product_.taps()},
                  {product_.b.line, product_.tap_step()}, tactic_.tile_k, tactic_.tile_n / tactic_.cluster_m);
  }

  TensorMap pixel_map() const {
    Shape strides(product_.a.spatial.rbegin(), product_.a.spatial.rend());
    strides.push_back(product_.a.line);
    TensorMap map =
        map_of(product_.a, {product_.groups * product_.k}, strides, tactic_.tile_k, tactic_.tile_m / tactic_.cluster_n);
    for (auto axis = product_.axes.rbegin(); axis != product_.axes.rend(); ++axis) {
      map.format.element_strides.at(map.extents.size()) = static_cast<int>(axis->stride);
      map.extents.push_back(axis->input);
      if (tactic_.patches != 0) continue;
      map.lower_corner.push_back(-axis->pad);
      map.upper_corner.emplace_back(axis->upper_corner);
    }
    map.extents.push_back(product_.images);
    if (const auto [rows, columns] = patch_extents(tactic_, problem_); rows > 0)
      map.format.box = {tactic_.tile_k, columns, rows, 1};
    return map;
  }

  const Product& product_;
  const ProductProblem& problem_;
  const Tactic& tactic_;
  SharedLayout layout_;
  int element_;
  KernelSource source_;
  std::string constants_;
};

}  // namespace

engine::Launch product_launch(Context& context, const Product& product, const Tactic& tactic) {
  if (tactic.thin != 0) return thin_launch(context, product);
  return ProductWriter(context, product, tactic).write();
}

}  // namespace snugrt::cuda
