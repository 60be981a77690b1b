#include "ops/random.h"

#include <bit>

#include "import/onnx/operators.h"
#include "ops/elementwise.h"
#include "sym/shape.h"

namespace snugrt::onnx {
namespace {

ops::Seed seed(Call& c) {
  if (!c.has("seed")) return std::nullopt;
  return c.context().seed_for_turn(std::bit_cast<std::int32_t>(static_cast<float>(c.real("seed"))));
}

// The ops named "...Like" take their shape and default type from an input.
Shape result_shape(Call& c) { return c.optional(0) ? c[0].shape() : sym::to_shape(c.integers("shape")); }
DType result_type(Call& c) { return c.dtype("dtype", c.optional(0) ? c[0].dtype() : DType::F32); }

Value stretched(Call& c, Value draws, double scale, double offset) {
  return ops::elementwise(result_type(c), {draws}, [&](ops::Scalars s) { return s[0] * scale + offset; });
}

Results uniform(Call& c) {
  const double low = c.real("low", 0);
  return stretched(c, ops::random_uniform(c.graph(), result_shape(c), seed(c)), c.real("high", 1) - low, low);
}

Results normal(Call& c) {
  return stretched(c, ops::random_normal(c.graph(), result_shape(c), seed(c)), c.real("scale", 1), c.real("mean", 0));
}

Results bernoulli(Call& c) {
  const Value draws = ops::random_uniform(c.graph(), c[0].shape(), seed(c));
  return ops::convert(ops::apply(Op::Less, draws, ops::convert(c[0], DType::F32)), result_type(c));
}

Results multinomial(Call& c) {
  return ops::convert(ops::random_classes(c[0], c.positive("sample_size", 1), seed(c)), c.dtype("dtype", DType::I32));
}

}  // namespace

Operators random_operators() {
  return {
      {"Bernoulli", bernoulli},     {"Multinomial", multinomial}, {"RandomNormal", normal},
      {"RandomNormalLike", normal}, {"RandomUniform", uniform},   {"RandomUniformLike", uniform},
  };
}

}  // namespace snugrt::onnx
