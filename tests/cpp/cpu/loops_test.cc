// Loop kernels, scans and sorts against the scalar table's folder and plain loops.

#include <algorithm>
#include <limits>
#include <numeric>

#include "cpu/harness.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/views.h"

namespace snugrt::testing {
namespace {

using ir::Number;
using ir::Op;
using ir::Scalar;
using ir::Value;
using std::int64_t;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr int64_t kMin = std::numeric_limits<int64_t>::min();

/// The values where operations go wrong, then a sweep of magnitudes.
Tensor awkward(Case& test, DType dtype, const Extents& shape) {
  static const std::vector<double> reals{0,   -0.0,  1,      -1,     0.5,   -2.5,      1.5,        88.7, -80,  89,
                                         1e4, 65520, 0x1p31, 0x1p63, -1e30, kInfinity, -kInfinity, kNan, 1e-40};
  static const std::vector<int64_t> integers{
      0, 1, -1, 2, -7, 31, 32, 63, 64, 255, (1 << 24) + 1, INT32_MIN, kMin, ~kMin, (1LL << 53) + 1};
  const Tensor tensor = Tensor::allocate(dtype, shape);
  for (int64_t i = 0; i < tensor.elements(); ++i) {
    const double swept =
        std::ldexp(static_cast<double>(test.between(-999999, 999999)), static_cast<int>(test.between(-30, -13)));
    const Number number = is_float(dtype)
                              ? Number::of_real(i < reals.size() ? reals[i] : swept)
                              : Number::of_integer(i < integers.size() ? integers[i] : test.between(-300, 300));
    Case::set(tensor, i, ir::convert(number, is_float(dtype) ? DType::F64 : DType::I64, ir::register_type(dtype)));
  }
  return tensor;
}

bool agree(Number actual, Number expected, DType dtype, double relative) {
  if (!is_float(dtype)) return actual == expected;
  const double a = actual.real();
  const double b = expected.real();
  if (a == b || !std::isfinite(b)) return a == b || (std::isnan(a) && std::isnan(b));
  return relative > 0 && std::abs(a - b) <= relative * std::abs(b) + 0x1p-124;
}

TEST(CpuLoops, EveryOperationMatchesTheFolder) {
  constexpr int64_t kSide = 45;
  for (const DType dtype : {DType::Bool, DType::I32, DType::I64, DType::U64, DType::F32, DType::F64}) {
    Case test(1);
    const Tensor a = awkward(test, dtype, {kSide, 1});
    const Tensor b = awkward(test, dtype, {1, kSide});
    const Tensor c = test.noise(DType::Bool, {kSide, kSide});
    const std::vector<Value> operands{test.input(a), test.input(b), test.input(c)};
    std::vector<Op> tried;
    std::vector<Value> outputs;
    for (int code = 0; code < ir::kOpCount; ++code) {
      const auto op = static_cast<Op>(code);
      const ir::OpInfo& info = ir::info(op);
      if ((is_float(dtype) ? info.float_spelling : info.integer_spelling).empty()) continue;
      tried.push_back(op);
      outputs.push_back(ops::elementwise(info.returns_bool ? DType::Bool : dtype, operands, [&](ops::Scalars x) {
        return x[0].builder().apply(op, x.first(info.arity));
      }));
    }
    const std::vector<Tensor> results = test.run(outputs);
    for (std::size_t n = 0; n < tried.size(); ++n) {
      const bool approximate = dtype == DType::F32 && tried[n] >= Op::Exp && tried[n] <= Op::Tanh;
      for (int64_t i = 0; i < kSide * kSide; ++i) {
        const Number arguments[] = {Case::get(a, i / kSide), Case::get(b, i % kSide), Case::get(c, i)};
        const Number expected = ir::fold(tried[n], dtype, std::span(arguments).first(ir::info(tried[n]).arity));
        ASSERT_TRUE(agree(Case::get(results[n], i), expected, results[n].dtype(), approximate ? 5e-7 : 0))
            << ir::info(tried[n]).name << " of " << name_of(dtype) << " at " << i / kSide << ", " << i % kSide;
      }
    }
  }
}

TEST(CpuLoops, OwnFloatFunctionsAreAccurate) {
  Case test(2);
  const Tensor x = awkward(test, DType::F32, {100000});
  const Value input = test.input(x);
  const std::vector<Op> functions{Op::Exp, Op::Expm1, Op::Log, Op::Log1p, Op::Erf, Op::Tanh, Op::Sigmoid};
  std::vector<Value> outputs;
  for (const Op op : functions) outputs.push_back(ops::apply(op, input));
  const std::vector<Tensor> results = test.run(outputs);
  for (std::size_t n = 0; n < functions.size(); ++n) {
    for (int64_t i = 0; i < x.elements(); ++i) {
      const Number argument = Case::get(x, i);
      const Number exact = ir::convert(ir::fold(functions[n], DType::F64, {&argument, 1}), DType::F64, DType::F32);
      ASSERT_TRUE(agree(Case::get(results[n], i), exact, DType::F32, 5e-7))
          << ir::info(functions[n]).name << '(' << argument.real() << ") = " << Case::get(results[n], i).real();
    }
  }
}

TEST(CpuLoops, EveryConversionMatchesTheFolder) {
  std::vector<DType> types;
  for (int code = 0; code < kDTypeCount; ++code) {
    if (!is_minifloat(static_cast<DType>(code))) types.push_back(static_cast<DType>(code));
  }
  for (const DType from : types) {
    Case test(3);
    const Tensor x = awkward(test, from, {70});
    const Value input = test.input(x);
    std::vector<Value> outputs;
    for (const DType to : types)
      outputs.push_back(ops::map(test.graph, to, {70}, [&](ops::Point& p) { return p.load(input, p.at()); }));
    for (const Tensor& result : test.run(outputs)) {
      const DType to = result.dtype();
      for (int64_t i = 0; i < x.elements(); ++i) {
        const Number expected =
            ir::narrow(ir::convert(Case::get(x, i), ir::register_type(from), ir::register_type(to)), to);
        ASSERT_TRUE(agree(Case::get(result, i), expected, to, 0))
            << name_of(from) << " to " << name_of(to) << " at " << i;
      }
    }
  }
}

Extents any_shape(Case& test) {
  Extents shape(test.between(1, 4));
  int64_t room = 40000;
  for (int64_t& extent : shape)
    room /= extent = std::min<int64_t>(room, test.one_of({1, 2, 3, 7, 16, 33, 100, 1100, 9000}));
  for (int64_t& extent : shape) std::swap(extent, shape[test.between(0, static_cast<int64_t>(shape.size()) - 1)]);
  return shape;
}

Extents index_of(int64_t position, const Extents& shape) {
  Extents index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) index[axis] = position % shape[axis];
  return index;
}

TEST(CpuLoops, AccessesOfEveryFormReadTheRightElements) {
  for (unsigned seed = 0; seed < 250; ++seed) {
    SCOPED_TRACE(seed);
    Case test(seed);
    const DType dtype = test.one_of({DType::U8, DType::I16, DType::I32, DType::I64});
    const Extents shape = any_shape(test);
    const Tensor x = test.noise(dtype, test.coin() ? Extents(shape.rbegin(), shape.rend()) : any_shape(test));
    const Tensor jumps = test.noise(DType::I64, {9000});
    // Each source index is (scale * i[first] + shear * i[second] + shift + jumps[i[second]]) / divisor % period.
    struct Form {
      int64_t first, second, scale, shear, shift, divisor, period;
      bool jumps;
    };
    std::vector<Form> forms;
    const auto rank = static_cast<int64_t>(shape.size());
    for (const int64_t extent : x.shape()) {
      const int64_t reversed = std::max<int64_t>(rank - 1 - static_cast<int64_t>(forms.size()), 0);
      forms.push_back({test.coin() ? reversed : test.between(0, rank - 1), test.between(0, rank - 1),
                       test.one_of({1, 1, 1, 2, -1}), test.one_of({0, 0, 0, 1}),
                       test.one_of<int64_t>({0, 0, -1, extent / 2}), test.one_of({1, 1, 1, 1, 3}),
                       test.one_of<int64_t>({0, 0, 0, extent}), test.between(0, 5) == 0});
    }
    const auto source = [&](const auto& at, const auto& jump_at) {
      ops::Index index;
      for (const Form& form : forms) {
        sym::Expr e = form.scale * at[form.first] + form.shear * at[form.second] + form.shift;
        e = (form.jumps ? e + jump_at(at[form.second]) : e) / form.divisor;
        index.push_back(form.period == 0 ? e : e % form.period);
      }
      return index;
    };
    const Value input = test.input(x, test.coin());
    const Value table = test.input(jumps);
    const Tensor result = test.run({ops::map(test.graph, dtype, sym::to_shape(shape), [&](ops::Point& p) {
      return p.load_or(input,
                       source(p.at(), [&](const sym::Expr& i) { return p.clamped_index(p.load(table, {i}), 5); }), 77);
    })})[0];

    for (int64_t i = 0; i < result.elements(); i += test.between(1, 1 + result.elements() / 1500)) {
      const ops::Index index =
          source(index_of(i, shape), [&](int64_t j) { return std::clamp<int64_t>(jumps.as<int64_t>()[j], 0, 4); });
      int64_t position = 0;
      bool inside = true;
      for (std::size_t axis = 0; axis < index.size(); ++axis) {
        inside = inside && index[axis].offset() >= 0 && index[axis].offset() < x.shape()[axis];
        position = position * x.shape()[axis] + index[axis].offset();
      }
      ASSERT_EQ(Case::get(result, i).integer(), inside ? Case::get(x, position).integer() : 77) << "element " << i;
    }
  }
}

TEST(CpuLoops, ReductionsOverAnyAxesMatchPlainLoops) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    Case test(seed);
    const DType dtype = test.one_of({DType::I32, DType::I64, DType::F32, DType::F32, DType::F64, DType::Bool});
    const Op op = dtype == DType::Bool ? test.one_of({Op::And, Op::Or}) : test.one_of({Op::Add, Op::Min, Op::Max});
    Extents shape = any_shape(test);
    if (seed % 16 == 0) shape[0] = 0;
    const Tensor x = test.noise(dtype, shape);
    if (is_float(dtype) && x.elements() > 0 && test.coin())
      Case::set(x, test.between(0, x.elements() - 1), Number::of_real(kNan));
    ops::Axes axes;
    for (int64_t axis = 0; axis < shape.size(); ++axis) {
      if (test.coin() || (axes.empty() && axis + 1 == shape.size())) axes.push_back(axis);
    }
    const Tensor result = test.run({ops::reduce(op, test.input(x, test.coin()), axes, true)})[0];

    const DType exact = is_float(dtype) ? DType::F64 : dtype;
    std::vector<Number> expected(result.elements(), ir::identity(op, exact));
    for (int64_t i = 0; i < x.elements(); ++i) {
      const Extents index = index_of(i, shape);
      int64_t position = 0;
      for (std::size_t axis = 0; axis < shape.size(); ++axis)
        position = position * result.shape()[axis] + index[axis] % result.shape()[axis];
      const Number pair[] = {expected[position], Case::get(x, i)};
      expected[position] = ir::fold(op, exact, pair);
    }
    for (int64_t i = 0; i < result.elements(); ++i) {
      const Number actual = Case::get(result, i);
      const double rounding = op == Op::Add && is_float(dtype)
                                  ? 2e-7 * static_cast<double>(x.elements()) / static_cast<double>(result.elements())
                                  : 0;
      ASSERT_TRUE(agree(actual, expected[i], dtype, 0) || std::abs(actual.real() - expected[i].real()) < rounding) << i;
    }
  }
}

TEST(CpuLoops, SoftmaxOverAnyAxisMatchesPlainLoops) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Case test(seed);
    const Tensor x = test.noise(DType::F32, any_shape(test));
    const int64_t axis = test.between(0, static_cast<int64_t>(x.shape().size()) - 1);
    const Tensor result = test.run({ops::softmax(test.input(x, test.coin()), axis)})[0];
    const int64_t length = x.shape()[axis];
    const int64_t stride =
        std::accumulate(x.shape().begin() + axis + 1, x.shape().end(), int64_t{1}, std::multiplies());
    for (int64_t row = 0; row < x.elements() / length; ++row) {
      const int64_t first = row / stride * stride * length + row % stride;
      double sum = 0;
      for (int64_t i = 0; i < length; ++i) sum += std::exp(x.as<float>()[first + i * stride]);
      for (int64_t i = first; i < first + length * stride; i += stride) {
        ASSERT_NEAR(result.as<float>()[i] * sum / std::exp(x.as<float>()[i]), 1, 1e-5);
      }
    }
  }
}

TEST(CpuLoops, ChannelsLastGroupNormMatchesPlainLoops) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    Case test(seed);
    const int64_t pixels = test.one_of({2, 37, 700});
    const int64_t groups = test.one_of({2, 5, 32});
    const int64_t members = test.one_of({2, 3, 10, 40});
    const Tensor x = test.noise(DType::F32, {test.between(1, 2), pixels, groups, members});
    const Tensor scale = test.noise(DType::F32, {groups, members});
    const ops::Normalized norm = ops::layer_norm(test.input(x, test.coin()), {1, 3}, 0.5);
    const auto results = test.run({ops::apply(Op::Mul, norm.value, test.input(scale)), norm.mean});
    for (int64_t group = 0; group < results[1].elements(); ++group) {
      std::vector<int64_t> places;
      for (int64_t i = 0; i < pixels * members; ++i) {
        places.push_back(((group / groups * pixels + i / members) * groups + group % groups) * members + i % members);
      }
      double mean = 0;
      double variance = 0;
      for (const int64_t i : places) mean += x.as<float>()[i] / static_cast<double>(places.size());
      for (const int64_t i : places)
        variance += std::pow(x.as<float>()[i] - mean, 2) / static_cast<double>(places.size());
      ASSERT_NEAR(results[1].as<float>()[group], mean, 1e-6);
      for (const int64_t i : places) {
        const double expected = (x.as<float>()[i] - mean) / std::sqrt(variance + 0.5);
        ASSERT_NEAR(results[0].as<float>()[i], expected * scale.as<float>()[i % scale.elements()], 1e-5);
      }
    }
  }
}

TEST(CpuLoops, GatheredWideRowsAreTheRightOnes) {
  Case test(0);
  const Tensor x = test.noise(DType::F32, {5, 9, 240});
  const Tensor picks = test.noise(DType::I64, {30});
  const ir::Value rows =
      ops::map(test.graph, DType::F32, {5, 30, 240},
               [&, source = test.input(x), indices = test.input(picks)](ops::Point& point) {
                 const ops::Index& at = point.at();
                 return -point.load(source, {at[0], point.clamped_index(point.load(indices, {at[1]}), 9), at[2]});
               });
  const Tensor result = test.run({rows})[0];
  for (int64_t i = 0; i < result.elements(); ++i) {
    const Extents at = index_of(i, result.shape());
    const int64_t row = std::clamp<int64_t>(picks.as<int64_t>()[at[1]], 0, 8);
    ASSERT_EQ(result.as<float>()[i], -x.as<float>()[(at[0] * 9 + row) * 240 + at[2]]) << i;
  }
}

TEST(CpuLoops, AnIndexOutOfRangeFailsTheRunEvenInAnEmptyTensor) {
  for (const int64_t size : {0, 3}) {
    Case test(4);
    const Value table = test.input(DType::F32, {size}, true);
    const Value indices = test.input(DType::I64, {100});
    const Value gathered = ops::map(test.graph, DType::F32, {100}, [&](ops::Point& p) {
      return p.load(table, {p.checked_index(p.load(indices, p.at()), table.dim(0))});
    });
    EXPECT_THROW(test.run({gathered}), Error);
  }
}

TEST(CpuRows, ScansAndSortsMatchPlainLoops) {
  for (const DType dtype :
       {DType::I8, DType::I32, DType::U32, DType::I64, DType::U64, DType::F16, DType::F32, DType::F64}) {
    for (const int64_t length : {1, 50, 700}) {
      SCOPED_TRACE(std::string(name_of(dtype)) + " " + std::to_string(length));
      Case test(5);
      const DType wide = ir::register_type(dtype);
      const Tensor keys = awkward(test, dtype, {3, length});
      const Tensor terms = test.noise(dtype, {3, length});
      const Value input = test.input(keys);
      const auto results = test.run(
          {ops::argsort(input, 1, false), ops::argsort(input, 1, true), ops::scan(Op::Add, test.input(terms), 1)});
      for (int64_t first = 0; first < keys.elements(); first += length) {
        const auto less = [&](int64_t i, int64_t j) {
          const Number pair[] = {Case::get(keys, first + i), Case::get(keys, first + j)};
          if (is_float(dtype) && std::isnan(pair[1].real())) return !std::isnan(pair[0].real());
          return ir::fold(Op::Less, wide, pair).integer() != 0;
        };
        for (const int descending : {0, 1}) {
          Extents order(length);
          std::iota(order.begin(), order.end(), 0);
          std::stable_sort(order.begin(), order.end(),
                           [&](int64_t i, int64_t j) { return descending ? less(j, i) : less(i, j); });
          ASSERT_TRUE(std::equal(order.begin(), order.end(), results[descending].as<int64_t>() + first));
        }
        Number total = ir::identity(Op::Add, wide);
        for (int64_t i = first; i < first + length; ++i) {
          const Number pair[] = {total, Case::get(terms, i)};
          total = ir::fold(Op::Add, wide, pair);
          ASSERT_TRUE(agree(Case::get(results[2], i), ir::narrow(total, dtype), dtype, 0));
        }
      }
    }
  }
}

}  // namespace
}  // namespace snugrt::testing
