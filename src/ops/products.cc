#include "ops/products.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "ops/definitions.h"
#include "ops/elementwise.h"
#include "ops/rearrange.h"
#include "ops/values.h"
#include "ops/views.h"
#include "sym/shape.h"

namespace snugrt::ops {
namespace {

Value product(ir::Primitive primitive, const std::vector<Value>& inputs, Shape shape) {
  const DType dtype = inputs[0].dtype();
  check(inputs[1].dtype() == dtype, "the operands are {} and {}, but must have one type", name_of(dtype),
        name_of(inputs[1].dtype()));
  ir::TensorType type{dtype, std::move(shape)};
  const bool empty = inputs[0].size() == 0 || inputs[1].size() == 0;
  if (ir::register_type(dtype) != DType::F32 || empty) return definition(primitive, inputs, type);
  return inputs[0].graph().add(std::move(primitive), inputs, std::move(type));
}

// The same elements under extents that are required to be equal to x's, and perhaps simpler.
Value retype(Value x, const Shape& shape) {
  return reindex(x, shape, [](const Index& at) { return at; });
}

void complete(ConvOptions& options, Value x, Value weight) {
  check(x.rank() >= 3 && weight.rank() == x.rank(),
        "the input has rank {} and the weight rank {}; they must be equal and at least 3", x.rank(), weight.rank());
  const std::size_t axes = x.rank() - 2;
  if (options.strides.empty()) options.strides.assign(axes, 1);
  if (options.dilations.empty()) options.dilations.assign(axes, 1);
  if (options.pads_before.empty()) options.pads_before.assign(axes, 0);
  if (options.pads_after.empty()) options.pads_after.assign(axes, 0);
  check(options.strides.size() == axes && options.dilations.size() == axes && options.pads_before.size() == axes &&
            options.pads_after.size() == axes,
        "strides, dilations and pads must each cover the {} spatial axes", axes);
  for (std::size_t axis = 0; axis < axes; ++axis) {
    check(options.strides[axis] > 0 && options.dilations[axis] > 0, "strides and dilations must be positive");
  }
  check(options.groups > 0, "the number of groups must be positive");
  x.graph().require(sym::equal(weight.dim(0) % options.groups, 0), "the groups do not divide the weight's first axis");
}

Value add_channel_bias(Value channels_last, Value bias) {
  if (!bias) return channels_last;
  check(bias.rank() == 1, "the bias has rank {}, not 1", bias.rank());
  require_equal(bias.graph(), bias.dim(0), channels_last.dim(-1), "the bias's length and the output channels");
  return channels_last + retype(bias, {channels_last.dim(-1)});
}

// Outputs of a transposed convolution that lie a stride apart share their taps, and make up a phase. These are
// neighbouring phases along one axis that have equally many taps.
struct Phases {
  std::int64_t first_tap;  // Of the first phase; each further phase starts one tap later.
  std::int64_t count;
  std::int64_t tap_step;
  Expr taps;
};

std::int64_t tap_step(const ConvOptions& options, int axis) {
  return options.strides[axis] / std::gcd(options.strides[axis], options.dilations[axis]);
}

// Padding all phases to one length with zero taps would carry a NaN or an infinity to outputs that it does not reach.
// The window is constant, unless the step is 1.
std::vector<Phases> phases_along(const Expr& window, std::int64_t step, std::int64_t dilation) {
  std::vector<Phases> all{{0, 1, step, sym::ceil_div(window, step)}};
  for (std::int64_t tap = 1; tap < std::min(step, window.constant().value_or(1)); ++tap) {
    const Expr taps = sym::ceil_div(window - tap, step);
    if (dilation == 1 && taps == all.back().taps) {
      ++all.back().count;
    } else {
      all.push_back({tap, 1, step, taps});
    }
  }
  return all;
}

// The outputs in the given phases of each axis, and zeros elsewhere, with channels last. Each phase is a plain
// convolution of the input, so one convolution computes them all as channels, which are then interleaved.
Value convolve_phases(Value x, Value weight, const ConvOptions& options, const std::vector<Phases>& phases,
                      const Shape& shape) {
  const int axes = x.rank() - 2;
  const Expr depth = weight.dim(0) / options.groups;
  const Expr& width = weight.dim(1);
  Shape counts;
  Shape taps;
  Shape offsets;  // Of the first output, among the interleaved phases.
  ConvOptions plain{.groups = options.groups};
  for (int axis = 0; axis < axes; ++axis) {
    const std::int64_t stride = options.strides[axis];
    const std::int64_t dilation = options.dilations[axis];
    const Expr crop = options.pads_before[axis] - Expr(phases[axis].first_tap) * dilation;
    counts.emplace_back(phases[axis].count);
    taps.push_back(phases[axis].taps);
    plain.dilations.push_back(dilation / std::gcd(stride, dilation));
    const Expr reach = (taps[axis] - 1) * plain.dilations[axis];
    const Expr skipped = sym::min(crop / stride, reach);
    offsets.push_back(crop - skipped * stride);
    plain.pads_before.push_back(reach - skipped);
    plain.pads_after.push_back(sym::max(sym::ceil_div(shape[axis + 1] + crop, stride) - x.dim(axis + 2), 0));
  }

  const Shape channels = joined({{options.groups}, counts, {width}});
  const Shape filters_shape = joined({{sym::product(channels), depth}, taps});
  const Value filters = map(x.graph(), weight.dtype(), filters_shape, [&](Point& point) {
    const Index channel = sym::unflatten(point.at()[0], channels);
    Index index{channel.front() * depth + point.at()[1], channel.back()};
    for (int axis = 0; axis < axes; ++axis) {
      const Expr tap = taps[axis] - 1 - point.at()[axis + 2];
      index.push_back(phases[axis].first_tap + channel[axis + 1] + tap * phases[axis].tap_step);
    }
    return point.load(weight, index);
  });
  const Value by_phase = conv(x, filters, {}, plain);

  const auto phase_at = [&](const Index& at, int axis) {
    return (at[axis + 1] + offsets[axis]) % options.strides[axis];
  };
  const auto source = [&](const Index& at) {
    Index channel{at.back() / width};
    Index index{at[0], 0};
    for (int axis = 0; axis < axes; ++axis) {
      channel.push_back(phase_at(at, axis));
      index.push_back((at[axis + 1] + offsets[axis]) / options.strides[axis]);
    }
    index[1] = sym::flatten(joined({channel, {at.back() % width}}), channels);
    return index;
  };
  if (counts == sym::to_shape(options.strides)) return reindex(by_phase, shape, source);
  return map(x.graph(), x.dtype(), shape, [&](Point& point) {
    std::vector<Expr> in_phase(axes);
    for (int axis = 0; axis < axes; ++axis) in_phase[axis] = counts[axis] - 1 - phase_at(point.at(), axis);
    return select(point.holds(in_phase), point.load(by_phase, source(point.at()), in_phase), 0);
  });
}

Value sum_of_phases(Value x, Value weight, const ConvOptions& options, const Shape& shape) {
  std::vector<std::vector<Phases>> combinations{{}};
  for (int axis = 0; axis < x.rank() - 2; ++axis) {
    std::vector<std::vector<Phases>> longer;
    for (const Phases& phases : phases_along(weight.dim(axis + 2), tap_step(options, axis), options.dilations[axis])) {
      for (const std::vector<Phases>& combination : combinations) longer.emplace_back(combination).push_back(phases);
    }
    combinations = std::move(longer);
  }
  Value result;
  for (const std::vector<Phases>& phases : combinations) {
    const Value part = convolve_phases(x, weight, options, phases, shape);
    result = result ? result + part : part;
  }
  return result;
}

// The same, for a window whose phases are not known. Each pixel is multiplied by every tap, and each output adds up the
// products that land on it.
Value sum_of_taps(Value x, Value weight, const ConvOptions& options, const Shape& shape) {
  const int axes = x.rank() - 2;
  const Shape window(weight.shape().begin() + 2, weight.shape().end());
  const Expr depth = weight.dim(0) / options.groups;
  const Expr columns = weight.dim(1) * sym::product(window);
  const Value filters = reshape(transpose(reshape(weight, {options.groups, depth, columns}), {0, 2, 1}),
                                joined({{columns * options.groups, depth}, Shape(axes, 1)}));
  const Value by_tap = conv(x, filters, {}, {.groups = options.groups});

  Shape reach;
  for (int axis = 0; axis < axes; ++axis) {
    reach.push_back(sym::max((window[axis] - 1) * options.dilations[axis] / options.strides[axis] + 1, 0));
  }
  return map_reduce(x.graph(), x.dtype(), shape, Op::Add, reach, [&](Point& point) {
    Index index{point.at().front(), point.at().back()};
    std::vector<Expr> lands;
    for (int axis = 0; axis < axes; ++axis) {
      const Expr position = point.at()[axis + 1] + options.pads_before[axis];
      const Expr pixel = position / options.strides[axis] - point.inner()[axis];
      const Expr distance = position % options.strides[axis] + point.inner()[axis] * options.strides[axis];
      const Expr tap = distance / options.dilations[axis];
      index[1] = index[1] * window[axis] + tap;
      index.push_back(pixel);
      lands.insert(lands.end(),
                   {pixel, x.dim(axis + 2) - 1 - pixel, window[axis] - 1 - tap, -(distance % options.dilations[axis])});
    }
    return select(point.holds(lands), point.load(by_tap, index, lands), 0);
  });
}

}  // namespace

Value matmul(Value a, Value b) {
  check(a.rank() > 0 && b.rank() > 0, "a matrix product cannot take a scalar");
  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, {1})), {-1});
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, {0}), b), {-2});
  GraphBuilder& graph = a.graph();
  const Expr depth = require_equal(graph, a.dim(-1), b.dim(-2), "the inner extents of a matrix product");
  const Shape a_batch(a.shape().begin(), a.shape().end() - 2);
  const Shape b_batch(b.shape().begin(), b.shape().end() - 2);
  const Shape batch = broadcast_shapes(graph, a_batch, b_batch);
  a = retype(a, joined({a_batch, {a.dim(-2), depth}}));
  b = retype(b, joined({b_batch, {depth, b.dim(-1)}}));
  const Shape shape = joined({batch, {a.dim(-2), b.dim(-1)}});
  // Rotary and timestep embeddings are outer products, of positions that tensor cores would round.
  if (depth == 1 && a.dtype() == b.dtype() && is_float(a.dtype())) return a * b;
  if (sym::product(b_batch) == 1 && (b.rank() == 2 || sym::product(a_batch) != 1)) {
    const Expr rows = sym::product(a_batch) * a.dim(-2);
    return reshape(
        product(ir::MatMul{}, {reshape(a, {rows, depth}), reshape(b, {depth, b.dim(-1)})}, {rows, b.dim(-1)}), shape);
  }
  return product(
      ir::MatMul{},
      {broadcast_to(a, joined({batch, {a.dim(-2), depth}})), broadcast_to(b, joined({batch, {depth, b.dim(-1)}}))},
      shape);
}

Value conv(Value x, Value weight, Value bias, ConvOptions options) {
  complete(options, x, weight);
  GraphBuilder& graph = x.graph();
  Shape input_shape = x.shape();
  input_shape[1] =
      require_equal(graph, weight.dim(1) * options.groups, x.dim(1), "the channels of the weight and of the input");
  Value input = move_axis(retype(x, input_shape), 1, -1);
  const Value filters = move_axis(weight, 1, -1);

  Shape shape{x.dim(0)};
  bool pointwise = options.groups == 1;
  for (int axis = 0; axis < x.rank() - 2; ++axis) {
    const Expr padded = x.dim(axis + 2) + options.pads_before[axis] + options.pads_after[axis];
    const Expr slack = padded - ((weight.dim(axis + 2) - 1) * options.dilations[axis] + 1);
    graph.require(1 - sym::less(slack, 0),
                  fmt::format("the input {} is smaller than the convolution's window", describe(graph, x.shape())));
    shape.push_back(sym::max(slack / options.strides[axis] + 1, 0));
    pointwise = pointwise && weight.dim(axis + 2) == 1 && options.strides[axis] == 1 &&
                options.pads_before[axis] == 0 && options.pads_after[axis] == 0;
  }
  shape.push_back(weight.dim(0));

  const ir::Conv node{{options.strides, options.dilations, options.pads_before}, options.groups};
  Value result;
  if (pointwise) {
    result = matmul(input, transpose(reshape(filters, {weight.dim(0), weight.dim(1)}), {1, 0}));
  } else if (x.rank() > 5) {
    result = definition(node, std::vector{input, filters}, {x.dtype(), shape});
  } else {
    result = product(node, {input, filters}, shape);
  }
  return move_axis(add_channel_bias(result, bias), -1, 1);
}

Value conv_transpose(Value x, Value weight, Value bias, ConvOptions options) {
  complete(options, x, weight);
  GraphBuilder& graph = x.graph();
  Shape weight_shape = weight.shape();
  weight_shape[0] = require_equal(graph, weight.dim(0), x.dim(1), "the channels of the weight and of the input");
  weight = retype(weight, weight_shape);

  Shape shape{x.dim(0)};
  bool knows_phases = true;
  for (int axis = 0; axis < x.rank() - 2; ++axis) {
    const Expr span = (weight.dim(axis + 2) - 1) * options.dilations[axis] + 1;
    const Expr extent =
        (x.dim(axis + 2) - 1) * options.strides[axis] + span - options.pads_before[axis] - options.pads_after[axis];
    graph.require(1 - sym::less(extent, 0), "the pads of a transposed convolution remove more than its whole output");
    shape.push_back(sym::max(extent, 0));
    knows_phases = knows_phases && (weight.dim(axis + 2).is_constant() || tap_step(options, axis) == 1);
  }
  shape.push_back(weight.dim(1) * options.groups);
  const Value result = (knows_phases ? sum_of_phases : sum_of_taps)(x, weight, options, shape);
  return move_axis(add_channel_bias(result, bias), -1, 1);
}

Value attention(Value q, Value k, Value v, const AttentionOptions& options) {
  check(q.rank() == 4 && k.rank() == 4 && v.rank() == 4, "attention needs queries, keys and values of rank 4");
  check(v.dtype() == q.dtype(), "the queries are {} but the values {}", name_of(q.dtype()), name_of(v.dtype()));
  GraphBuilder& graph = q.graph();
  const Expr batch = require_equal(graph, require_equal(graph, q.dim(0), k.dim(0), "the batches of queries and keys"),
                                   v.dim(0), "the batches of queries and values");
  const Expr key_heads = require_equal(graph, k.dim(1), v.dim(1), "the heads of keys and values");
  const Expr keys = require_equal(graph, k.dim(2), v.dim(2), "the lengths of keys and values");
  const Expr depth = require_equal(graph, q.dim(3), k.dim(3), "the head sizes of queries and keys");
  graph.require(sym::equal(q.dim(1) % key_heads, 0), "the key heads do not divide the query heads");

  // The empty values hold the slots of q, k and v, which the score may also load, or which may be one tensor.
  Point point({batch, q.dim(1), q.dim(2), keys}, {}, std::vector<Value>(3));
  const Scalar score = options.score ? options.score(point, point.accumulator()) : point.accumulator();
  ir::Attention node{point.finish(point.convert(score, DType::F32)), keys, options.zero_empty_rows};
  if (options.causal_offset) node.key_end = sym::clamp(point.at()[2] + *options.causal_offset + 1, 0, keys);
  std::vector<Value> inputs = point.inputs();
  inputs[0] = retype(q, {batch, q.dim(1), q.dim(2), depth});
  inputs[1] = retype(k, {batch, key_heads, keys, depth});
  inputs[2] = retype(v, {batch, key_heads, keys, v.dim(3)});
  return product(std::move(node), inputs, {batch, q.dim(1), q.dim(2), v.dim(3)});
}

}  // namespace snugrt::ops
