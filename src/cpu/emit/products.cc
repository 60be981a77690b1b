#include <utility>

#include "base/error.h"
#include "compiler/packable.h"
#include "cpu/emit/epilogue.h"
#include "cpu/emit/kernels.h"
#include "cpu/emit/lower_body.h"
#include "cpu/emit/quantized.h"
#include "ir/body_builder.h"
#include "ops/map.h"
#include "ops/views.h"
#include "sym/shape.h"

namespace snugrt::cpu {
namespace {

using compiler::View;
using sym::Shape;

/// Recipes have constant shapes.
bool can_repack(const View& view, const LaunchBuilder& launch) {
  return is_packable(launch.argument(view.argument), view) && sym::product(view.shape) != 0;
}

/// [groups, depth, columns] as [groups, panels, depth, kPanelWidth], with zeros after the last column.
ir::Value pack_panels(ir::Value b) {
  const Shape shape{b.dim(0), sym::ceil_div(b.dim(2), kPanelWidth), b.dim(1), kPanelWidth};
  return ops::map(b.graph(), b.dtype(), shape, [&](ops::Point& point) {
    const ops::Index& at = point.at();
    return point.load_or(b, {at[0], at[2], at[1] * kPanelWidth + at[3]}, 0);
  });
}

/// `b` is [groups, depth, columns].
ProductCode lower_product(View b, const Expr& rows, const ir::Body& epilogue, LaunchBuilder& launch) {
  ProductCode code{.groups = launch.parameter(b.shape[0]),
                   .rows = launch.parameter(rows),
                   .columns = launch.parameter(b.shape[2]),
                   .depth = launch.parameter(b.shape[1]),
                   .epilogue = lower_epilogue(epilogue, launch)};
  const bool shared = b.strides[0] == 0;
  if (shared) b.shape[0] = 1;
  code.packed = can_repack(b, launch);
  if (code.packed) {
    const Expr group_stride = shared ? 0 : b.shape[1] * sym::round_up(b.shape[2], kPanelWidth);
    code.b =
        launch.view<3>(launch.emission().derive_constant(launch.kernel(), b, pack_panels), 0, {group_stride, 0, 0});
  } else {
    code.b = launch.view<3>(b);
  }
  return code;
}

/// `b` is [blocks, words, columns]. Its panels are laid out as those of any matrix.
ProductCode lower_block_product(const View& b, const View& a, const ir::Body& epilogue, LaunchBuilder& launch) {
  invariant(can_repack(b, launch), "quantised blocks are constant");
  const compiler::Argument panels = launch.emission().derive_constant(launch.kernel(), b, [](ir::Value words) {
    return pack_panels(ops::reshape(words, {1, words.dim(0) * words.dim(1), words.dim(2)}));
  });
  return {.groups = launch.parameter(1),
          .rows = launch.parameter(a.shape[1]),
          .columns = launch.parameter(b.shape[2]),
          .depth = launch.parameter(a.shape[2]),
          .b = launch.view<3>(panels, 0, {0, 0, 0}),
          .packed = true,
          .blocks = block_format(*a.shape[2].constant(), *b.shape[0].constant(), *b.shape[1].constant()),
          .epilogue = lower_epilogue(epilogue, launch)};
}

/// With `pairs`, the image is I16, and the kernel moves each pair of channels as if it were one float.
ImageCode lower_image(const compiler::ConvKernel& kernel, const Expr& channels, LaunchBuilder& launch,
                      bool pairs = false) {
  const View& input = kernel.input;
  const int missing = 5 - static_cast<int>(input.shape.size());
  ImageCode code{.batch = launch.parameter(input.shape[0]), .channels = launch.parameter(channels)};
  Shape strides{input.strides[0], 0, 0, 0};
  for (int i = 0; i < 3; ++i) {
    WindowAxis<Expr> axis{1, 1, 1, 1, 1, 0};
    if (const int own = i - missing; own >= 0) {
      axis = {input.shape[own + 1],       kernel.output[own + 1],       kernel.weight.shape[own + 1],
              kernel.window.strides[own], kernel.window.dilations[own], kernel.window.pads_before[own]};
      strides[i + 1] = input.strides[own + 1];
    }
    code.axes[i] = {launch.parameter(axis.input),  launch.parameter(axis.output),   launch.parameter(axis.taps),
                    launch.parameter(axis.stride), launch.parameter(axis.dilation), launch.parameter(axis.pad)};
  }
  compiler::Argument source = launch.argument(input.argument);
  strides.push_back(input.offset);
  if (pairs) {
    source.dtype = DType::F32;
    for (Expr& stride : strides) {
      invariant(stride % 2 == 0, "the pixels of an integer convolution are whole pairs");
      stride = stride / 2;
    }
  }
  code.pixels = launch.view<4>(source, strides.back(), strides);
  return code;
}

/// weight[O, taps..., C / groups] as the panels of [groups, taps x channels, O / groups], in which each column keeps
/// `together` channels side by side.
ir::Value pack_filters(ir::Value weight, std::int64_t groups, std::int64_t together) {
  const Expr columns = weight.dim(0) / groups;
  Shape shape = weight.shape();
  shape[0] = sym::ceil_div(columns, kPanelWidth);
  shape.back() = shape.back() / together;
  shape.insert(shape.begin(), groups);
  shape.insert(shape.end(), {kPanelWidth, together});
  return ops::map(weight.graph(), weight.dtype(), shape, [&](ops::Point& point) {
    const ops::Index& at = point.at();
    const Expr column = at[1] * kPanelWidth + at.end()[-2];
    ops::Index source(at.begin() + 1, at.end() - 2);
    source[0] = at[0] * columns + column;
    source.back() = source.back() * together + at.back();
    const std::vector<Expr> guards{columns - 1 - column};
    return ir::select(point.holds(guards), point.load(weight, source, guards), 0);
  });
}

/// weight[C, taps..., 1] as F32 [taps..., C].
ir::Value pack_depthwise(ir::Value weight) {
  Shape shape(weight.shape().begin() + 1, weight.shape().end());
  shape.back() = weight.dim(0);
  return ops::map(weight.graph(), DType::F32, shape, [&](ops::Point& point) {
    ops::Index source = point.at();
    source.insert(source.begin(), std::exchange(source.back(), 0));
    return convert(point.load(weight, source), DType::F32);
  });
}

/// The stride of the taps and channels as one axis.
Expr merged_depth_stride(const View& weight) {
  std::optional<Expr> stride;
  Expr covered = 1;
  for (std::size_t axis = weight.shape.size() - 1; axis > 0; --axis) {
    if (weight.shape[axis] == 1) continue;
    if (!stride) stride = weight.strides[axis];
    invariant(weight.strides[axis] == *stride * covered, "a convolution's weight is constant or dense");
    covered *= weight.shape[axis];
  }
  return stride.value_or(1);
}

}  // namespace

Code lower(const compiler::MatMulKernel& kernel, LaunchBuilder& launch) {
  View b = kernel.b;
  if (launch.argument(b.argument).dtype == DType::I32) {
    return MatMulCode{launch.view<3>(kernel.a), lower_block_product(b, kernel.a, kernel.epilogue, launch)};
  }
  b.shape[0] = kernel.a.shape[0];
  return MatMulCode{launch.view<3>(kernel.a), lower_product(b, kernel.a.shape[1], kernel.epilogue, launch)};
}

Code lower(const compiler::ConvKernel& kernel, LaunchBuilder& launch) {
  const View& weight = kernel.weight;
  const Expr& channels = weight.shape.back();
  const Expr columns = weight.shape[0] / kernel.groups;
  const bool repacks = can_repack(weight, launch);
  const bool pairs = launch.argument(weight.argument).dtype == DType::I8;
  invariant(repacks || !pairs, "integer filters are constant");
  const std::int64_t together = pairs ? 2 : 1;
  const auto derive = [&](const std::function<ir::Value(ir::Value)>& pack) {
    return launch.emission().derive_constant(launch.kernel(), weight, pack);
  };
  if (repacks && channels == 1 && columns == 1) {
    return DepthwiseCode{lower_image(kernel, kernel.groups, launch), launch.buffer(derive(pack_depthwise)),
                         lower_epilogue(kernel.epilogue, launch)};
  }

  const Expr pixels = sym::product(std::span(kernel.output).first(kernel.output.size() - 1));
  const Expr depth = sym::product(std::span(weight.shape).subspan(1));
  ProductCode product{.groups = launch.parameter(kernel.groups),
                      .rows = launch.parameter(pixels),
                      .columns = launch.parameter(columns),
                      .depth = launch.parameter(depth / together),
                      .packed = repacks,
                      .epilogue = lower_epilogue(kernel.epilogue, launch)};
  if (repacks) {
    const compiler::Argument panels =
        derive([&](ir::Value source) { return pack_filters(source, kernel.groups, together); });
    product.b = launch.view<3>(panels, 0, {depth * sym::round_up(columns, kPanelWidth), 0, 0});
  } else {
    product.b = launch.view<3>(launch.argument(weight.argument), weight.offset,
                               {weight.strides[0] * columns, merged_depth_stride(weight), weight.strides[0]});
  }
  const bool strict = launch.emission().precision() == compiler::Precision::Fp32;
  const bool may_use_winograd = repacks && kernel.groups == 1 && (pairs || (!strict && product.b.type() == DType::F32));
  const bool shorts = launch.argument(kernel.input.argument).dtype == DType::I16;
  return ConvCode{lower_image(kernel, shorts ? channels / 2 : channels, launch, shorts), std::move(product),
                  may_use_winograd};
}

Code lower(const compiler::AttentionKernel& kernel, LaunchBuilder& launch) {
  const auto size = [&](const View& view, int axis) { return launch.parameter(view.shape[axis]); };
  if (kernel.table_kind == ir::KeyTable::Rows) {
    return PagedAttentionCode{.sizes = {size(kernel.q, 0), size(kernel.q, 1), size(kernel.table, 1), size(kernel.k, 2),
                                        size(kernel.q, 3), size(kernel.v, 3)},
                              .q = launch.view<3>(kernel.q),
                              .k = launch.view<3>(kernel.k),
                              .v = launch.view<3>(kernel.v),
                              .table = launch.view<1>(kernel.table),
                              .score = lower_resident(kernel.score, {1, 3}, kNoInner, launch),
                              .epilogue = lower_resident(kernel.epilogue, {1, 3}, kNoInner, launch)};
  }
  ir::BodyBuilder key_end;
  return AttentionCode{
      .sizes = {size(kernel.q, 0), size(kernel.q, 1), size(kernel.k, 1), size(kernel.q, 2), size(kernel.k, 2),
                size(kernel.q, 3), size(kernel.v, 3)},
      .q = launch.view<3>(kernel.q),
      .k = launch.view<3>(kernel.k),
      .v = launch.view<3>(kernel.v),
      .spans = kernel.table_kind == ir::KeyTable::Spans ? launch.view<1>(kernel.table) : ViewCode<1>(),
      .zero_empty_rows = kernel.zero_empty_rows,
      .key_end = lower_resident(key_end.finish(key_end.index(kernel.key_end)), {2, kNone}, kNoInner, launch),
      .score = lower_resident(kernel.score, {2, 3}, kNoInner, launch),
      .epilogue = lower_resident(kernel.epilogue, {2, 3}, kNoInner, launch)};
}

}  // namespace snugrt::cpu
