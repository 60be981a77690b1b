#include "ops/indexing.h"

#include <array>

#include "import/onnx/operators.h"
#include "ops/elementwise.h"
#include "ops/rearrange.h"
#include "ops/search.h"
#include "ops/values.h"

namespace snugrt::onnx {
namespace {

std::optional<Op> reduction(Call& c) {
  constexpr std::array<std::optional<Op>, 5> kOps{std::nullopt, Op::Add, Op::Mul, Op::Max, Op::Min};
  return kOps[c.choice<int>("reduction", {"none", "add", "mul", "max", "min"})];
}

Results scatter_elements(Call& c) {
  return ops::scatter_elements(c[0], c[1], c[2], c.integer("axis", 0), reduction(c));
}

Results tensor_scatter(Call& c) {
  return ops::write_at(c[0], c[1], c.optional(2), c.integer("axis", -2),
                       c.choice<bool>("mode", {"linear", "circular"}));
}

Results one_hot(Call& c) {
  ops::require_shape(c[2], {2}, "the values");
  const Expr depth = ops::to_size(ops::convert(c[1], DType::I64));
  return ops::one_hot(c[0], depth, ops::pick(c[2], 0, 0), ops::pick(c[2], 0, 1), c.integer("axis", -1));
}

Results top_k(Call& c) {
  c.ignore("sorted");
  const Expr k = c.has("k") ? c.integer("k") : ops::to_size(c[1]);
  const auto [values, indices] = ops::top_k(c[0], k, c.integer("axis", -1), c.flag("largest", true));
  return {values, indices};
}

Value flat_unless_axis(Call& c) { return c.has("axis") ? c[0] : ops::flatten(c[0]); }

Results unique(Call& c) {
  const ops::Unique found = ops::unique(flat_unless_axis(c), c.integer("axis", 0), c.flag("sorted", true));
  return {found.values, found.first_indices, found.inverse, found.counts};
}

}  // namespace

Operators indexing_operators() {
  return {
      {"Compress", SNUGRT_BUILD(ops::compress(flat_unless_axis(c), c[1], c.integer("axis", 0)))},
      {"Gather", SNUGRT_BUILD(ops::gather(c[0], c[1], c.integer("axis", 0)))},
      {"GatherElements", SNUGRT_BUILD(ops::gather_elements(c[0], c[1], c.integer("axis", 0)))},
      {"GatherND", SNUGRT_BUILD(ops::gather_nd(c[0], c[1], c.integer("batch_dims", 0)))},
      {"NonZero", SNUGRT_BUILD(ops::nonzero(c[0]))},
      {"OneHot", one_hot},
      {"Scatter", scatter_elements},
      {"ScatterElements", scatter_elements},
      {"ScatterND", SNUGRT_BUILD(ops::scatter_nd(c[0], c[1], c[2], reduction(c)))},
      {"TensorScatter", tensor_scatter},
      {"TopK", top_k},
      {"Unique", unique},
  };
}

}  // namespace snugrt::onnx
