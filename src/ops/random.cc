#include "ops/random.h"

#include <numbers>
#include <string>

#include "ops/elementwise.h"
#include "ops/host_functions.h"
#include "ops/rearrange.h"
#include "ops/reduce.h"
#include "ops/values.h"
#include "sym/shape.h"

namespace snugrt::ops {
namespace {

constexpr int kFractionBits = 24;

/// The output function of Steele, Lea and Flood's SplitMix64.
Scalar mixed(Scalar z) {
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ULL;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebULL;
  return z ^ (z >> 31);
}

Scalar bits_at(const Scalar& key, const Scalar& position) {
  return mixed(mixed(convert(key, DType::U64)) + convert(position + 1, DType::U64) * 0x9e3779b97f4a7c15ULL);
}

Scalar fraction(const Scalar& low) {
  return convert(convert(low & ((1 << kFractionBits) - 1), DType::I32), DType::F32) * (1.0 / (1 << kFractionBits));
}

/// `function` gets two independent numbers in [0, 1).
Value draw(GraphBuilder& graph, const Shape& shape, Seed seed, Scalar (*function)(const Scalar&, const Scalar&)) {
  // The attributes keep two draws from being shared as one node.
  const ir::HostCall entropy{kEntropyFunction, std::to_string(graph.graph().types.size())};
  const Value key = seed ? from_expr(graph, *seed) : graph.add(entropy, {}, ir::TensorType{DType::I64, {}});
  return map(graph, DType::F32, shape, [&](Point& point) {
    const Scalar bits = bits_at(point.load(key, {}), point.index(sym::flatten(point.at(), shape)));
    return function(fraction(bits >> 32), fraction(bits));
  });
}

}  // namespace

Scalar uniform_at(const Scalar& key, const Scalar& position) { return fraction(bits_at(key, position) >> 32); }

Value random_uniform(GraphBuilder& graph, const Shape& shape, Seed seed) {
  return draw(graph, shape, seed, [](const Scalar& u, const Scalar&) { return u; });
}

// Box and Muller's transform.
Value random_normal(GraphBuilder& graph, const Shape& shape, Seed seed) {
  return draw(graph, shape, seed, [](const Scalar& u, const Scalar& v) {
    return sqrt(log(1 - u) * -2) * ir::apply(Op::Cos, {v * (2 * std::numbers::pi)});
  });
}

Value random_classes(Value logits, const Expr& samples, Seed seed) {
  expect_rank(logits, 2, "the logits");
  const Value running = scan(Op::Add, softmax(convert(logits, DType::F32), 1), 1);
  const Value draws = random_uniform(logits.graph(), {logits.dim(0), samples}, seed);
  const Expr last = logits.dim(1) - 1;
  logits.graph().require(sym::less_equal(0, last), "there are no classes");
  return map_reduce(logits.graph(), DType::I64, draws.shape(), Op::Add, {sym::max(last, 0)}, [&](Point& point) {
    const Scalar target = point.load(draws, point.at()) * point.load(running, {point.at()[0], last});
    return convert(point.load(running, {point.at()[0], point.inner()[0]}) <= target, DType::I64);
  });
}

}  // namespace snugrt::ops
