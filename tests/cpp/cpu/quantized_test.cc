// Products that read quantised weights as they are stored, against plain loops.

#include <cmath>
#include <limits>

#include "cpu/harness.h"
#include "ops/elementwise.h"
#include "ops/quantize.h"
#include "ops/values.h"
#include "ops/views.h"

namespace snugrt::testing {
namespace {

using ir::Value;

/// Any values of the type, or with `extreme` only its least and its greatest.
Tensor codes(Case& test, DType dtype, const Extents& shape, bool extreme = false) {
  const Tensor tensor = Tensor::allocate(dtype, shape);
  const std::int64_t least = is_signed_integer(dtype) ? -(1 << (bit_width(dtype) - 1)) : 0;
  const std::int64_t greatest = least + (1 << bit_width(dtype)) - 1;
  for (std::int64_t i = 0; i < tensor.elements(); ++i) {
    const std::int64_t value = extreme ? (test.between(0, 20) == 0 ? least : greatest) : test.between(least, greatest);
    Case::set(tensor, i, ir::Number::of_integer(value));
  }
  return tensor;
}

/// `stored` as a weight, which the kernels read quantised, and as an input, which they see only as floats.
std::array<Value, 2> both_ways(Case& test, const Tensor& stored) { return {test.weight(stored), test.input(stored)}; }

TEST(CpuQuantized, IntegerMatMulIsExact) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    Case test(seed);
    const std::int64_t rows = test.one_of({1, 4, 7, 20, 40});
    const std::int64_t columns = test.one_of({1, 16, 50, 140});
    const std::int64_t depth = test.one_of({2, 7, 64, 130, 1500, 1501});
    const bool extreme = test.coin();
    const Tensor a = codes(test, test.one_of({DType::U8, DType::I8}), {rows, depth}, extreme);
    const Tensor b = codes(test, test.one_of({DType::U8, DType::I8}), {depth, columns}, extreme);
    const Tensor a_zero = codes(test, a.dtype(), {});
    const Tensor b_zero = codes(test, b.dtype(), {columns});
    const bool shifts = test.coin();
    const Tensor sums = test.run({ops::integer_matmul(test.input(a, true), test.input(a_zero), test.weight(b),
                                                      shifts ? test.weight(b_zero) : Value())})[0];
    for (std::int64_t i = 0; i < sums.elements(); ++i) {
      std::int64_t expected = 0;
      for (std::int64_t k = 0; k < depth; ++k) {
        expected += (Case::get(a, i / columns * depth + k).integer() - Case::get(a_zero, 0).integer()) *
                    (Case::get(b, k * columns + i % columns).integer() -
                     (shifts ? Case::get(b_zero, i % columns).integer() : 0));
      }
      ASSERT_EQ(Case::get(sums, i).integer(), expected) << "element " << i;
    }
  }
}

/// Codes from `low` to `high`, but one in `rarity` is the least or the greatest of its type.
Tensor mostly_between(Case& test, DType dtype, const Extents& shape, int low, int high, int rarity) {
  const Tensor tensor = codes(test, dtype, shape, true);
  for (std::int64_t i = 0; i < tensor.elements(); ++i) {
    if (test.between(1, rarity) > 1) Case::set(tensor, i, ir::Number::of_integer(test.between(low, high)));
  }
  return tensor;
}

/// The kernels choose their method by the values: these lie on both sides of where bytes would saturate, and of where
/// Winograd's sums would wrap. The scales are one, so each result is the exact sum, rounded as a float.
TEST(CpuQuantized, IntegerConvIsExactOnEachSideOfItsShortcuts) {
  for (unsigned seed = 0; seed < 48; ++seed) {
    SCOPED_TRACE(seed);
    Case test(seed);
    const std::int64_t channels = test.one_of({32, 44, 96, 256});
    const std::int64_t filters = test.one_of({32, 56, 136});
    const std::int64_t taps = test.one_of({1, 3});
    const std::int64_t side = test.one_of({7, 11, 12});
    const auto [low, high] =
        test.one_of<std::pair<int, int>>({{0, 20}, {0, 128}, {128, 128}, {127, 129}, {0, 255}, {255, 255}});
    const auto [least, greatest] =
        test.one_of<std::pair<int, int>>({{-64, 64}, {63, 65}, {-128, 127}, {-128, -128}, {127, 127}});
    const int rarity = test.one_of({100, 2000, 1 << 30});
    const int zero = test.one_of({0, 0, 3, 255});
    const Tensor image = mostly_between(test, DType::U8, {1, channels, side, side}, low, high, rarity);
    const Tensor weight = mostly_between(test, DType::I8, {filters, channels, taps, taps}, least, greatest, rarity);
    const Value one = ops::full(test.graph, DType::F32, {}, 1);
    const Value x = ops::dequantize(test.input(image), {one, ops::full(test.graph, DType::U8, {}, zero)}, DType::F32);
    const Value w = ops::dequantize(test.weight(weight), {one}, DType::F32);
    const std::int64_t pad = taps / 2;
    const Tensor sums = test.run({ops::conv(x, w, {}, {.pads_before = {pad, pad}, .pads_after = {pad, pad}})})[0];

    for (std::int64_t i = seed % 7; i < sums.elements(); i += 7) {
      std::int64_t expected = 0;
      for (std::int64_t tap = 0; tap < taps * taps; ++tap) {
        const std::int64_t row = i / side % side + tap / taps - pad;
        const std::int64_t column = i % side + tap % taps - pad;
        if (std::min(row, column) < 0 || std::max(row, column) >= side) continue;
        const std::uint8_t* pixel = image.as<std::uint8_t>() + row * side + column;
        const std::int8_t* filter = weight.as<std::int8_t>() + i / (side * side) * channels * taps * taps + tap;
        for (std::int64_t c = 0; c < channels; ++c) {
          expected += std::int64_t{pixel[c * side * side] - zero} * filter[c * taps * taps];
        }
      }
      const double rounding = std::abs(expected) < (1 << 24) ? 0 : 2e-7 * static_cast<double>(std::abs(expected));
      ASSERT_NEAR(Case::get(sums, i).real(), static_cast<double>(expected), rounding) << "element " << i;
    }
  }
}

/// Rows are listed without their zeros and less their columns' least codes. These lie on both sides of where the
/// products of a group fit I16, under the weights that come nearest to overflowing it.
TEST(CpuQuantized, ListedRowsAreExact) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Case test(seed);
    const std::int64_t rows = test.one_of({24, 49, 131});
    const std::int64_t columns = test.one_of({128, 200, 256});
    const std::int64_t depth = test.one_of({64, 288, 512});
    const auto [low, high] = test.one_of<std::pair<int, int>>({{0, 0}, {0, 3}, {32, 32}, {31, 33}, {200, 255}});
    const auto [least, greatest] = test.one_of<std::pair<int, int>>({{-128, 127}, {-128, -128}, {127, 127}});
    const Tensor a = mostly_between(test, DType::U8, {rows, depth}, low, high, test.one_of({30, 500, 1 << 30}));
    if (low < 200) std::fill_n(a.as<std::uint8_t>() + depth, depth, 0);
    const Tensor b = mostly_between(test, DType::I8, {depth, columns}, least, greatest, 1 << 30);
    const Tensor sums = test.run({ops::integer_matmul(test.input(a, true), {}, test.weight(b), {})})[0];
    for (std::int64_t i = seed % 7; i < sums.elements(); i += 7) {
      std::int64_t expected = 0;
      for (std::int64_t k = 0; k < depth; ++k)
        expected += std::int64_t{a.as<std::uint8_t>()[i / columns * depth + k]} *
                    b.as<std::int8_t>()[k * columns + i % columns];
      ASSERT_EQ(Case::get(sums, i).integer(), expected) << "element " << i;
    }
  }
}

TEST(CpuQuantized, ConvOfDequantisedOperandsMatchesFloats) {
  for (unsigned seed = 0; seed < 24; ++seed) {
    SCOPED_TRACE(seed);
    Case test(seed);
    const std::int64_t groups = test.one_of({1, 1, 2});
    const std::int64_t channels = test.one_of({1, 3, 8, 36, 150});
    const std::int64_t filters = groups * test.one_of({5, 16, 36});
    const std::int64_t taps = test.one_of({1, 3});
    const std::int64_t pad = test.between(0, 1);
    const Tensor image =
        codes(test, DType::U8, {test.between(1, 2), groups * channels, test.between(3, 9), test.between(3, 14)});
    const Value zero = test.coin() ? test.weight(codes(test, DType::U8, {})) : Value();
    const Value x = ops::dequantize(test.input(image), {test.input(DType::F32, {}), zero}, DType::F32);
    const ops::Quantization by_filter{test.weight(DType::F32, {filters}), {}, 0};
    const ops::ConvOptions options{
        .strides = {1, test.between(1, 2)}, .pads_before = {pad, pad}, .pads_after = {pad, 0}, .groups = groups};
    std::vector<Value> outputs;
    for (const Value stored : both_ways(test, codes(test, DType::I8, {filters, channels, taps, taps}))) {
      outputs.push_back(ops::conv(x, ops::dequantize(stored, by_filter, DType::F32), {}, options));
    }
    const auto results = test.run(outputs);
    expect_close(results[0], results[1]);
  }
}

/// The scales are one, so both ways give the exact sums.
TEST(CpuQuantized, DepthwiseConvOfCodesIsExact) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Case test(seed);
    const std::int64_t channels = test.one_of({3, 12, 16, 37, 144});
    const std::int64_t taps = test.one_of({2, 3, 3, 5, 7});
    const std::int64_t pad = test.between(0, taps);
    const DType type = test.one_of({DType::U8, DType::I8});
    const bool extreme = test.coin();
    const Tensor image = codes(test, type, {test.between(1, 2), channels, 8, test.between(13, 30)}, extreme);
    const Value one = ops::full(test.graph, DType::F32, {}, 1);
    const Value zero = ops::full(test.graph, type, {}, (type == DType::I8 ? -128 : 0) + test.one_of({0, 0, 0, 5}));
    const Value x = ops::dequantize(test.input(image), {one, zero}, DType::F32);
    const ops::ConvOptions options{.strides = {test.between(1, 2), test.between(1, 2)},
                                   .dilations = {1, test.one_of({1, 1, 2})},
                                   .pads_before = {pad, pad},
                                   .pads_after = {0, pad},
                                   .groups = channels};
    std::vector<Value> outputs;
    for (const Value stored : both_ways(test, codes(test, DType::I8, {channels, 1, taps, taps}, extreme))) {
      const Value sums = ops::conv(x, ops::dequantize(stored, {one}, DType::F32), {}, options);
      outputs.push_back(ops::convert(sums, DType::I32));
    }
    const auto results = test.run(outputs);
    for (std::int64_t i = 0; i < results[0].elements(); ++i)
      ASSERT_EQ(results[0].as<std::int32_t>()[i], results[1].as<std::int32_t>()[i]) << "element " << i;
  }
}

/// The scales are powers of two, so no step before the last rounds, and many values are ties.
TEST(CpuQuantized, ProductsRequantiseExactly) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  for (unsigned seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Case test(seed);
    constexpr std::int64_t kDepth = 8;
    const std::int64_t rows = test.one_of({1, 2, 7, 230});
    const std::int64_t columns = test.one_of({3, 16, 24, 61, 144});
    const DType type = test.one_of({DType::U8, DType::I8});
    const double least = type == DType::I8 ? -128 : 0;
    const double zero = least + test.one_of({0, 7, 128, 255});
    const int a_zero = test.one_of({0, 3});
    const Tensor a = mostly_between(test, DType::U8, {rows, kDepth}, 0, 9, 100);
    const Tensor b = test.noise(DType::I8, {kDepth, columns});
    const Tensor scales = Tensor::allocate(DType::F32, {columns});
    const Tensor bias = Tensor::allocate(DType::F32, {columns});
    for (std::int64_t i = 0; i < columns; ++i) {
      const auto near = static_cast<double>(test.between(-50, 50));
      Case::set(scales, i, ir::Number::of_real(test.one_of({0.25, 0.5, 2.0})));
      Case::set(bias, i, ir::Number::of_real(i % 4 != 2 ? near : test.one_of({kInfinity, -kInfinity, std::nan("")})));
    }
    const auto full = [&](DType dtype, double value) { return ops::full(test.graph, dtype, {}, value); };
    const Value product =
        ops::matmul(ops::dequantize(test.input(a), {full(DType::F32, 1), full(DType::U8, a_zero)}, DType::F32),
                    ops::dequantize(test.weight(b), {test.weight(scales)}, DType::F32));
    const Tensor result = test.run({ops::quantize(ops::operator+(product, test.weight(bias)),
                                                  {full(DType::F32, 0.5), full(type, zero)}, type)})[0];
    for (std::int64_t i = 0; i < result.elements(); ++i) {
      const std::int64_t column = i % columns;
      int sum = 0;
      for (std::int64_t k = 0; k < kDepth; ++k)
        sum += (a.as<std::uint8_t>()[i / columns * kDepth + k] - a_zero) * b.as<std::int8_t>()[k * columns + column];
      const double code =
          std::nearbyint((sum * Case::get(scales, column).real() + Case::get(bias, column).real()) * 2) + zero;
      ASSERT_EQ(Case::get(result, i).integer(), std::isnan(code) ? 0 : std::clamp(code, least, least + 255)) << i;
    }
  }
}

TEST(CpuQuantized, MatMulByBlocksMatchesFloats) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Case test(seed);
    const DType real = test.one_of({DType::F32, DType::F32, DType::F16});
    const DType type = test.one_of({DType::U4, DType::I4, DType::U8, DType::I8});
    const std::int64_t columns = test.one_of({1, 16, 50, 150});
    const std::int64_t block = test.one_of({16, 32, 128, 512});
    const std::int64_t depth = block * test.one_of({1, 3, 9});
    const Extents blocks{columns, depth / block};
    const ops::Quantization quantization{test.weight(real, blocks),
                                         test.coin() ? test.weight(codes(test, type, blocks)) : Value(), 1, block};
    const Value a = test.input(real, {test.one_of({1, 2, 3, 6, 7, 20}), depth}, true);
    std::vector<Value> outputs;
    for (const Value stored : both_ways(test, codes(test, type, {columns, depth}))) {
      outputs.push_back(ops::matmul(a, ops::transpose(ops::dequantize(stored, quantization, real), {1, 0})));
    }
    const auto results = test.run(outputs);
    expect_close(results[0], results[1]);
  }
}

/// Chains have a way of their own to each type of code, for each length of row.
TEST(CpuQuantized, CodesSaturateAndRoundToEven) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  for (unsigned seed = 0; seed < 24; ++seed) {
    SCOPED_TRACE(seed);
    Case test(seed);
    const DType type = test.one_of({DType::U8, DType::I8, DType::U16, DType::I16});
    const double least = is_signed_integer(type) ? -(1 << (bit_width(type) - 1)) : 0;
    const double greatest = least + (1 << bit_width(type)) - 1;
    const Tensor x = Tensor::allocate(DType::F32, {3, test.one_of({5, 16, 80, 200})});
    for (std::int64_t i = 0; i < x.elements(); ++i) {
      const double near = static_cast<double>(test.between(-600, 600)) / 4;
      Case::set(x, i, ir::Number::of_real(test.one_of({near, near, near * 200, kInfinity, -kInfinity, std::nan("")})));
    }
    const ops::Quantization by_halves{ops::full(test.graph, DType::F32, {}, 0.5), ops::full(test.graph, type, {}, 7)};
    const Tensor stored = codes(test, type, x.shape());
    const auto results = test.run(
        {ops::quantize(test.input(x), by_halves, type), ops::dequantize(test.input(stored), by_halves, DType::F32)});
    for (std::int64_t i = 0; i < x.elements(); ++i) {
      const double code = std::nearbyint(Case::get(x, i).real() * 2) + 7;
      ASSERT_EQ(Case::get(results[0], i).integer(), std::isnan(code) ? 0 : std::clamp(code, least, greatest)) << i;
      ASSERT_EQ(Case::get(results[1], i).real(), static_cast<double>(Case::get(stored, i).integer() - 7) / 2) << i;
    }
  }
}

TEST(CpuQuantized, WeightsNeverExistAsFloats) {
  constexpr std::int64_t kSide = 512;
  for (const bool integers : {false, true}) {
    Case test(0);
    const Value scale = test.weight(DType::F32, {});
    const Value a = integers ? ops::dequantize(test.input(DType::U8, {1, kSide}), {scale}, DType::F32)
                             : test.input(DType::F32, {1, kSide});
    const Value b =
        ops::dequantize(test.weight(DType::I8, {kSide, kSide}), {test.weight(DType::F32, {kSide})}, DType::F32);
    const Plan plan = test.compile({ops::matmul(a, b)}).plan({});
    EXPECT_LT(plan.weights_bytes + plan.scratch_bytes, kSide * kSide * 5 / 4);
  }
}

}  // namespace
}  // namespace snugrt::testing
