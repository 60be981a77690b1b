#include "cuda/emit/products.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "cuda/emit/emitters.h"
#include "cuda/emit/product_cost.h"
#include "cuda/emit/product_source.h"
#include "ops/definitions.h"
#include "ops/products.h"
#include "ops/views.h"
#include "sym/shape.h"

namespace snugrt::cuda {
namespace {

using ir::Value;

/// Whether the windows tile the start of the input exactly, as a vision transformer's patches do.
bool takes_patches(const ir::Conv& conv, Value x, Value weight, const Shape& output) {
  for (int i = 0; i + 2 < x.rank(); ++i) {
    const Expr& taps = weight.dim(i + 1);
    if (taps != Expr(conv.window.strides[i]) || conv.window.dilations[i] != 1 ||
        conv.window.pads_before[i] != Expr(0) || !sym::proves_less_equal(output[i + 1] * taps, x.dim(i + 1))) {
      return false;
    }
  }
  return true;
}

/// One row for each patch, times the weights. Channels go first in a row, as they do in the usual input.
Value patch_product(Value x, Value weight, const Shape& output) {
  const int rank = x.rank() - 2;
  const Value filters = ops::move_axis(weight, -1, 1);
  Shape shape(output.begin(), output.end() - 1);
  const Expr rows = sym::product(shape);
  shape.insert(shape.end(), filters.shape().begin() + 1, filters.shape().end());
  const Value patches = ops::reindex(x, shape, [&](const ops::Index& at) {
    ops::Index source{at[0]};
    for (int i = 1; i <= rank; ++i) source.push_back(at[i] * weight.dim(i) + at[rank + 1 + i]);
    source.push_back(at[rank + 1]);
    return source;
  });
  const Expr depth = sym::product(std::span(filters.shape()).subspan(1));
  const Value columns = ops::transpose(ops::reshape(filters, {output.back(), depth}), {1, 0});
  return ops::reshape(ops::matmul(ops::reshape(patches, {rows, depth}), columns), output);
}

/// The same convolution with zero channels added so that windows start at multiples of 16 bytes. Narrow pixels also
/// get their last axis padded in memory, for analyze_product to fold.
std::optional<Value> with_aligned_windows(ir::Conv conv, Value x, Value weight, const ir::TensorType& type,
                                          std::int64_t channels) {
  const int last = x.rank() - 2;
  const std::int64_t element = bit_width(x.dtype()) / 8;
  const std::int64_t width = 16 / element;
  const std::int64_t stride = conv.window.strides.back();
  const bool folds = channels * element <= kNarrowPixelBytes && conv.window.dilations.back() == 1;
  const std::int64_t multiple = folds ? width / std::gcd(width, stride) : width;

  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  after.back() = (multiple - channels % multiple) % multiple;
  if (!folds && after.back() == Expr(0)) return std::nullopt;
  weight = ops::pad(weight, before, after);
  if (folds) {
    const Expr length = (type.shape[last] - 1 + sym::ceil_div(weight.dim(last), stride)) * stride;
    before[last] = std::exchange(conv.window.pads_before.back(), 0);
    after[last] = length - before[last] - x.dim(last);
  }
  const std::array inputs{ops::pad(x, before, after), weight};
  return x.graph().add(std::move(conv), inputs, type);
}

/// The launch of the best tactic at `m` rows, unless `usual` is nearly as good there.
std::optional<engine::Launch> launch_for_rows(Context& context, const Product& product, const Tactic& usual,
                                              std::int64_t m) {
  constexpr double kWorthAKernel = 1.25;
  ProductProblem problem = product.problem;
  problem.m = m;
  const Tactic best = ranked_tactics(problem, context.gpu).front();
  const auto time = [&](const Tactic& tactic) { return estimated_microseconds(problem, tactic, context.gpu); };
  if (time(usual) < kWorthAKernel * time(best)) return std::nullopt;
  return product_launch(context, product, best);
}

}  // namespace

std::optional<Value> legalize_conv(const ir::Conv& conv, std::span<const Value> inputs, const ir::TensorType& type) {
  const Value x = inputs[0];
  const Value weight = inputs[1];
  const std::optional<std::int64_t> channels = weight.dim(-1).constant();
  if (!channels) return std::nullopt;
  // Such thin groups would leave a tensor core all but idle.
  if (conv.groups > 1) return *channels < 4 ? std::optional(ops::definition(conv, inputs, type)) : std::nullopt;
  if (sym::product(weight.shape()) == weight.dim(0) * weight.dim(-1)) return std::nullopt;
  if (*channels * bit_width(x.dtype()) % 128 != 0 && takes_patches(conv, x, weight, type.shape)) {
    return patch_product(x, weight, type.shape);
  }
  return with_aligned_windows(conv, x, weight, type, *channels);
}

bool is_product(const Kernel& kernel) {
  const auto* conv = std::get_if<compiler::ConvKernel>(&kernel.work);
  return conv != nullptr ? !is_depthwise(conv->groups, conv->weight.shape)
                         : std::holds_alternative<compiler::MatMulKernel>(kernel.work);
}

Steps emit_product(Context& context, const Kernel& kernel, const TunedTactics& tuned, bool backwards) {
  Product product = analyze_product(context, kernel);
  product.backwards = backwards;
  const auto timed = tuned.find(to_string(product.problem));
  const Tactic usual = timed != tuned.end() ? timed->second : ranked_tactics(product.problem, context.gpu).front();
  Steps steps{{product_launch(context, product, usual)}};
  if (product.m.is_constant()) return steps;

  // Far from the hinted size, another tactic takes over.
  const std::int64_t hint = product.problem.m;
  if (auto launch = launch_for_rows(context, product, usual, std::max<std::int64_t>(16 * hint, 4096))) {
    steps = {{engine::If{sym::less(std::max<std::int64_t>(4 * hint, 512), product.m), {{std::move(*launch)}}, steps}}};
  }
  if (hint < 512) return steps;
  if (auto launch = launch_for_rows(context, product, usual, hint / 16)) {
    steps = {{engine::If{sym::less(product.m, hint / 4), {{std::move(*launch)}}, steps}}};
  }
  return steps;
}

}  // namespace snugrt::cuda
