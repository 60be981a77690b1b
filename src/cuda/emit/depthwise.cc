// A depthwise convolution is a stencil, bound by memory. It runs as a tiled loop whose body spells out every tap: a
// thread takes a few channels of a few pixels in a row, and the printer shares the loads that their windows overlap in.
#include <algorithm>

#include "cuda/emit/emitters.h"
#include "cuda/emit/schedule.h"
#include "cuda/emit/tiled_loop.h"
#include "ir/body_builder.h"
#include "ops/views.h"
#include "sym/shape.h"

namespace snugrt::cuda {
namespace {

constexpr std::int64_t kMostTaps = 81;

/// The iteration space: [N, (steps, phases) for each spatial axis, C]. Pixels that are a dilation apart share their
/// inputs, so each spatial axis is split into that many phases.
struct Space {
  Shape extents;
  std::vector<Expr> pixel;  ///< [N, spatial...]
  Expr channel;
  std::vector<Expr> guards;  ///< For the pixels that rounding up adds.
};

Space make_space(const compiler::ConvKernel& conv, int run) {
  const std::size_t rank = conv.window.strides.size();
  Space space{{conv.output[0]}};
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const std::int64_t phases =
        conv.window.strides[axis] == 1 ? std::min<std::int64_t>(conv.window.dilations[axis], 8) : 1;
    space.extents.push_back(sym::round_up(sym::ceil_div(conv.output[1 + axis], phases), axis + 1 == rank ? run : 1));
    space.extents.emplace_back(phases);
  }
  space.extents.push_back(conv.output.back());

  const std::vector<Expr> at = sym::loop_variables(space.extents);
  space.pixel = {at[0]};
  for (std::size_t axis = 0; axis < rank; ++axis) {
    space.pixel.push_back(at[1 + 2 * axis] * space.extents[2 + 2 * axis] + at[2 + 2 * axis]);
    const Expr in_range = conv.output[1 + axis] - 1 - space.pixel.back();
    if (!sym::proves_non_negative(in_range)) space.guards.push_back(in_range);
  }
  space.channel = at.back();
  return space;
}

/// The weight with channels adjacent, if it can be repacked.
View pack_weight(Context& context, const Kernel& kernel, const View& weight, std::vector<Argument>& arguments) {
  if (!arguments[weight.argument].constant) return weight;
  arguments.push_back(
      context.emission.derive_constant(kernel, weight, [](ir::Value w) { return ops::move_axis(w, 0, -1); }));
  Shape shape = weight.shape;
  std::ranges::rotate(shape, shape.begin() + 1);
  Shape strides = sym::dense_strides(shape);
  std::ranges::rotate(strides, strides.end() - 1);
  return {static_cast<int>(arguments.size()) - 1, 0, weight.shape, strides};
}

ir::Body make_body(const compiler::ConvKernel& conv, const View& weight, DType dtype, const Space& space) {
  const ir::Window& window = conv.window;
  const Shape taps(weight.shape.begin() + 1, weight.shape.end() - 1);
  ir::BodyBuilder body;
  ir::Scalar sum = body.constant(ir::Number::of_real(0), DType::F32);
  for (std::int64_t position = 0; position < sym::product(taps).offset(); ++position) {
    const std::vector<Expr> tap = sym::unflatten(position, taps);
    Expr input_offset =
        conv.input.offset + space.pixel[0] * conv.input.strides[0] + space.channel * conv.input.strides.back();
    Expr weight_offset = weight.offset + space.channel * weight.strides[0];
    std::vector<Expr> guards;
    for (std::size_t axis = 0; axis < tap.size(); ++axis) {
      const Expr at =
          space.pixel[1 + axis] * window.strides[axis] + tap[axis] * window.dilations[axis] - window.pads_before[axis];
      input_offset += at * conv.input.strides[1 + axis];
      weight_offset += tap[axis] * weight.strides[1 + axis];
      guards.insert(guards.end(), {at, conv.input.shape[1 + axis] - 1 - at});
    }
    // This backend's guarded loads give zero, which is the padding.
    const ir::Scalar x = body.load(conv.input.argument, dtype, {input_offset}, std::move(guards));
    sum = sum + x * body.load(weight.argument, dtype, {weight_offset});
  }
  const Shape pixels(conv.output.begin(), conv.output.end() - 1);
  const std::vector<Expr> variables{0, sym::flatten(space.pixel, pixels), space.channel};
  body.splice(conv.epilogue, variables, space.guards, [&](ir::Instruction& instruction) {
    return instruction.code == ir::Code::Accumulator ? std::optional(sum) : std::nullopt;
  });
  return body.finish();
}

}  // namespace

bool is_depthwise(std::int64_t groups, const Shape& weight_shape) {
  const Expr taps = sym::product(std::span(weight_shape).subspan(1));
  return groups > 1 && weight_shape.front() == groups && weight_shape.back() == 1 && taps.is_constant() &&
         taps.offset() <= kMostTaps;
}

Steps emit_depthwise(Context& context, const Kernel& kernel, const compiler::ConvKernel& conv) {
  const int rank = static_cast<int>(conv.window.strides.size());
  const DType dtype = kernel.arguments[conv.input.argument].dtype;
  const std::int64_t taps = sym::product(std::span(conv.weight.shape).subspan(1)).offset();
  const std::int64_t points = context.emission.hinted(sym::product(conv.output));
  const std::int64_t row = context.emission.hinted(conv.output[rank]) / conv.window.dilations.back();

  // Large windows share more along a row, and leave fewer registers for channels.
  TiledLoop loop{.width = alignment_of(conv.groups, (taps > 9 ? 4 : 8) / static_cast<int>(size_of(dtype))),
                 .cross_axis = 2 * rank - 1,
                 .min_blocks_per_multiprocessor = 2,
                 .loads_first = taps <= 25};
  const std::int64_t affordable = points / loop.width / (std::int64_t{context.gpu.multiprocessors} * 192);
  const int longest = (taps > 9 ? 8 : 4) / (conv.window.strides.back() > 1 ? 2 : 1);
  loop.cross_width = std::min(power_of_two_from(std::min(affordable / 2 + 1, row), 8), longest);
  // A block's threads lie across channels, then across rows, whose windows overlap in its cache.
  const std::int64_t lanes = std::min<std::int64_t>(conv.groups / loop.width, 32);
  if (rank > 1) loop.patch = {{2 * rank - 3, 8}, {loop.cross_axis, 32 / lanes}, {2 * rank + 1, lanes}};

  std::vector<Argument> arguments = kernel.arguments;
  const View weight = pack_weight(context, kernel, conv.weight, arguments);
  const Space space = make_space(conv, loop.cross_width);
  return {
      {emit_tiled_loop(context, "depthwise", arguments, space.extents, make_body(conv, weight, dtype, space), loop)}};
}

}  // namespace snugrt::cuda
