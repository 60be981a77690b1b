// Each product kernel against its definition in primitives, which runs as a loop kernel.

#include <limits>

#include "cpu/harness.h"
#include "ops/definitions.h"
#include "ops/elementwise.h"
#include "ops/products.h"
#include "ops/views.h"

namespace snugrt::testing {
namespace {

using ir::Scalar;
using ir::Value;

DType any_float(Case& test) { return test.one_of({DType::F32, DType::F32, DType::F32, DType::F16, DType::BF16}); }

/// Runs `primitive` both ways, under one of the epilogues that kernels treat differently.
void compare(Case& test, const ir::Primitive& primitive, const std::vector<Value>& inputs, const ir::TensorType& type) {
  const Extents shape = *sym::constants(type.shape);
  const Value bias = test.weight(type.dtype, {shape.back()});
  const Value residual = test.input(type.dtype, shape);
  const std::int64_t kind = test.between(0, 4);
  const auto finish = [&](Value sums) {
    const Value result = ops::elementwise(type.dtype, {sums, bias, residual}, [kind](ops::Scalars x) -> Scalar {
      if (kind == 1) return ir::clamp(x[0] + x[1] + x[2], 0.0, 6.0);
      if (kind == 2) return (x[0] + x[1]) * ir::apply(ir::Op::Sigmoid, {x[0] + x[1]}) - x[2];
      return kind == 3 ? x[0] + x[1] : x[0];
    });
    return kind == 3 ? ops::move_axis(result, -1, 0) : result;
  };
  const auto results =
      test.run({finish(test.graph.add(primitive, inputs, type)), finish(ops::definition(primitive, inputs, type))});
  expect_close(results[0], results[1]);
}

TEST(CpuProducts, MatMulMatchesItsDefinition) {
  for (unsigned seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    Case test(seed);
    const DType dtype = any_float(test);
    const std::int64_t groups = test.one_of({1, 1, 3});
    const std::int64_t rows = test.one_of({1, 2, 3, 5, 6, 17, 49, 301});
    const std::int64_t columns = test.one_of({1, 2, 15, 16, 40, 64, 150});
    const std::int64_t depth = test.one_of({0, 1, 7, 64, 130, rows < 50 ? 1100 : 530});
    const auto operand = [&](std::int64_t height, std::int64_t width, bool constant) {
      const bool transposed = test.coin();
      const Extents shape{test.coin() ? groups : 1, transposed ? width : height, transposed ? height : width};
      const Value stored = constant ? test.weight(dtype, shape) : test.input(dtype, shape);
      return ops::broadcast_to(transposed ? ops::transpose(stored, {0, 2, 1}) : stored, {groups, height, width});
    };
    const Value a = operand(rows, depth, test.between(0, 5) == 0);
    const Value b = operand(depth, columns, test.coin());
    compare(test, ir::MatMul{}, {a, b}, {dtype, {groups, rows, columns}});
  }
}

struct ConvShape {
  std::int64_t groups, channels, filters;  ///< The last two for each group.
  Extents input, taps, strides, dilations, pads;
};

void compare_conv(Case& test, DType dtype, const ConvShape& conv, bool constant) {
  Extents input{test.between(1, 2)};
  Extents weight{conv.groups * conv.filters};
  sym::Shape output{input[0]};
  for (std::size_t i = 0; i < conv.input.size(); ++i) {
    const std::int64_t reach = (conv.taps[i] - 1) * conv.dilations[i] + 1;
    input.push_back(conv.input[i]);
    weight.push_back(conv.taps[i]);
    output.emplace_back(std::max<std::int64_t>(conv.input[i] + 2 * conv.pads[i] - reach, 0) / conv.strides[i] + 1);
  }
  input.push_back(conv.groups * conv.channels);
  weight.push_back(conv.channels);
  output.emplace_back(weight[0]);
  const Value x = test.input(dtype, input);
  const Value w = constant ? test.weight(dtype, weight) : test.input(dtype, weight);
  compare(test, ir::Conv{{conv.strides, conv.dilations, sym::to_shape(conv.pads)}, conv.groups}, {x, w},
          {dtype, output});
}

TEST(CpuProducts, ConvMatchesItsDefinition) {
  for (unsigned seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    Case test(seed);
    ConvShape conv{test.one_of({1, 1, 2}), test.one_of({1, 3, 8, 70}), test.one_of({1, 5, 16, 36})};
    if (seed % 3 == 0) conv = {test.one_of({3, 8, 20, 72, 300}), 1, 1};
    if (seed % 6 == 1) conv = {test.one_of({3, 11, 20}), test.one_of({1, 4, 8, 24}), test.one_of({2, 8, 17})};
    const int rank = test.one_of({1, 2, 2, 2, 3});
    for (int axis = 0; axis < rank; ++axis) {
      conv.input.push_back(test.between(1, rank == 3 ? 5 : 15));
      conv.taps.push_back(test.one_of({1, 1, 2, 3, rank == 3 ? 3 : 5}));
      conv.strides.push_back(test.one_of({1, 1, 2, 3}));
      conv.dilations.push_back(test.one_of({1, 1, 2, 6}));
      conv.pads.push_back(test.coin() ? 0 : test.between(0, conv.taps.back() * conv.dilations.back() / 2));
    }
    compare_conv(test, any_float(test), conv, test.between(0, 4) > 0);
  }
}

TEST(CpuProducts, DepthwiseConvOfSlidingShapesMatchesItsDefinition) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    Case test(seed);
    const std::int64_t taps = test.one_of({3, 5, 7});
    const std::int64_t stride = test.one_of({1, 1, 2});
    const std::int64_t dilation = stride == 1 ? test.between(1, 3) : 1;
    const ConvShape conv{test.one_of({16, 20, 136}),
                         1,
                         1,
                         {test.between(1, 4), test.between(5, 70)},
                         {3, taps},
                         {1, stride},
                         {1, dilation},
                         {1, test.between(0, taps * dilation)}};
    compare_conv(test, DType::F32, conv, true);
  }
}

TEST(CpuProducts, ConvOfWinogradShapesMatchesItsDefinition) {
  for (unsigned seed = 0; seed < 16; ++seed) {
    SCOPED_TRACE(seed);
    Case test(seed);
    const std::int64_t dilation = test.one_of({1, 1, 2, 3});
    const Extents image{test.between(15, 33), test.between(15, 24)};
    const Extents pads{test.between(0, dilation), test.between(0, dilation + 1)};
    const ConvShape conv{
        1, test.one_of({32, 80}), test.one_of({24, 64, 136}), image, {3, 3}, {1, 1}, {dilation, dilation}, pads};
    compare_conv(test, DType::F32, conv, true);
  }
}

TEST(CpuProducts, AttentionMatchesItsDefinition) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Case test(seed);
    const DType dtype = any_float(test);
    const std::int64_t batch = test.between(1, 2);
    const std::int64_t key_heads = test.between(1, 2);
    const std::int64_t heads = key_heads * test.between(1, 3);
    const std::int64_t queries = test.one_of({1, 2, 5, 20, 300});
    const std::int64_t keys = test.one_of({1, 7, 32, 290});
    const std::int64_t depth = test.one_of({3, 16, 40});
    const std::int64_t value_depth = test.one_of({5, 32, 40});
    const Value q = ops::transpose(test.input(dtype, {batch, queries, heads, depth}), {0, 2, 1, 3});
    const Value k = test.input(dtype, {batch, key_heads, keys, depth});
    const Value v = ops::transpose(test.input(dtype, {batch, keys, key_heads, value_depth}), {0, 2, 1, 3});
    const Value mask = test.input(DType::Bool, {batch, 1, test.coin() ? queries : 1, keys});
    ops::AttentionOptions options{.zero_empty_rows = test.coin()};
    options.score = [&, masked = test.coin()](ops::Point& point, const Scalar& product) {
      const Scalar scaled = product * 0.7;
      if (!masked) return scaled;
      return ir::select(point.load_broadcast(mask, point.at()), scaled, -std::numeric_limits<double>::infinity());
    };
    if (test.coin()) options.causal_offset = test.coin() ? keys - queries : 0;
    const Value result = ops::attention(q, k, v, options);
    const ir::Node& node = *test.graph.producer(result);
    ASSERT_NE(node.as<ir::Attention>(), nullptr);
    std::vector<Value> inputs;
    for (const ir::ValueId id : node.inputs) inputs.emplace_back(test.graph, id);
    compare(test, node.primitive, inputs, result.type());
  }
}

}  // namespace
}  // namespace snugrt::testing
