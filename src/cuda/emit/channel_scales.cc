// The product's K terms and K of the pixels share one inner axis, so the pair becomes an ordinary reduction over
// columns. Each run of pixels computes its scales anew, which doubles the loads but saves a launch.
#include "cuda/emit/channel_scales.h"

#include <algorithm>
#include <functional>

#include "cuda/emit/body_printer.h"
#include "ir/body_builder.h"
#include "ir/dependence.h"
#include "sym/shape.h"

namespace snugrt::cuda {
namespace {

using ir::Code;

constexpr std::int64_t kMostTerms = 256;
/// A larger loop is bound by memory, not by its launch.
constexpr std::int64_t kMostPoints = 1 << 21;

bool touches(const Kernel& kernel, engine::BufferId buffer) {
  return std::ranges::count(kernel.arguments, buffer, &Argument::buffer) > 0;
}

/// The buffer that takes the product's result, dense, if only kernels need it, the next among them.
std::optional<engine::BufferId> private_result(std::span<const Kernel> kernels, std::size_t position) {
  const auto& product = std::get<compiler::MatMulKernel>(kernels[position].work);
  const std::vector<ir::Reg> stores = registers_with(product.epilogue, Code::Store);
  if (stores.size() != 1) return std::nullopt;
  const ir::Instruction& store = product.epilogue[stores[0]];
  const Argument& result = kernels[position].arguments[store.slot];
  const Shape space{1, product.a.shape[1], product.b.shape[2]};
  const bool is_private = result.internal && touches(kernels[position + 1], result.buffer);
  const bool is_dense = store.guards.empty() && store.index[0] == sym::flatten(sym::loop_variables(space), space);
  return is_private && is_dense && is_float(store.stored) && !is_minifloat(store.stored) && !store.combines
             ? std::optional(result.buffer)
             : std::nullopt;
}

/// Whether the loop runs over [rows, pixels, channels], and reads the scales at [rows, channels].
bool spreads_scales(const Kernel& kernel, engine::BufferId scales, const Expr& rows, const Expr& channels) {
  const auto* loop = std::get_if<compiler::LoopKernel>(&kernel.work);
  if (loop == nullptr || !loop->inner.empty() || loop->outer.size() != (rows == 1 ? 2 : 3) ||
      loop->outer.back() != channels || (rows != 1 && loop->outer[0] != rows))
    return false;
  const std::vector<Expr> at = sym::loop_variables(loop->outer);
  const Expr scale = (rows == 1 ? 0 : at[0] * channels) + at.back();
  const int pixel = static_cast<int>(at.size()) - 2;
  return std::ranges::all_of(loop->body.instructions, [&](const ir::Instruction& step) {
    if (step.code != Code::Load && step.code != Code::Store) return step.code != Code::Reduce;
    if (kernel.arguments[step.slot].buffer == scales) return step.code == Code::Load && step.index[0] == scale;
    return step.code == Code::Load || (!step.combines && ir::mentions_loop(step.index, pixel));
  });
}

}  // namespace

std::optional<Kernel> join_channel_scales(Context& context, std::span<const Kernel> kernels, std::size_t position) {
  const Kernel& first = kernels[position];
  const auto* product = std::get_if<compiler::MatMulKernel>(&first.work);
  if (product == nullptr || position + 1 == kernels.size() || !kernels[position + 1].follows_previous)
    return std::nullopt;
  const Kernel& second = kernels[position + 1];
  const DType dtype = first.arguments[product->a.argument].dtype;
  const Expr& rows = product->a.shape[1];
  const Expr& channels = product->b.shape[2];
  const std::int64_t terms = product->a.shape[2].constant().value_or(0);
  if (product->a.shape[0] != 1 || terms < 2 || terms > kMostTerms || !first.arguments[product->b.argument].constant ||
      (!is_half(dtype) && dtype != DType::F32) || !std::holds_alternative<compiler::LoopKernel>(second.work))
    return std::nullopt;
  const std::optional<engine::BufferId> scales = private_result(kernels, position);
  const auto overwrites = [&](const Argument& argument) { return argument.written && touches(first, argument.buffer); };
  if (!scales || !spreads_scales(second, *scales, rows, channels) || std::ranges::any_of(second.arguments, overwrites))
    return std::nullopt;
  const auto& loop = std::get<compiler::LoopKernel>(second.work);
  const Expr& pixels = loop.outer[loop.outer.size() - 2];
  if (context.extent(rows * sym::round_up(pixels, terms) * channels) > kMostPoints) return std::nullopt;
  // Last, since it looks at every kernel.
  if (std::ranges::count_if(kernels, [&](const Kernel& k) { return touches(k, *scales); }) != 2) return std::nullopt;

  Kernel joined{.arguments = first.arguments, .sources = second.sources, .follows_previous = first.follows_previous};
  joined.arguments.insert(joined.arguments.end(), second.arguments.begin(), second.arguments.end());
  const auto weights = static_cast<int>(joined.arguments.size());
  joined.arguments.push_back(context.emission.derive_constant(first, product->b, std::identity()));
  const Shape outer{rows, sym::ceil_div(pixels, terms), channels};
  const std::vector<Expr> at = sym::loop_variables(outer);
  const Expr term = sym::loop_variable(3, terms);

  ir::BodyBuilder body;
  const View& a = product->a;
  const ir::Scalar x = body.load(a.argument, dtype, {a.offset + at[0] * a.strides[1] + term * a.strides[2]});
  const ir::Scalar weighted = x * body.load(weights, dtype, {term * channels + at[2]});
  const ir::Scalar sum = body.add({.code = Code::Reduce, .op = ir::Op::Add, .args = {weighted.reg(), -1, -1}});
  std::optional<ir::Scalar> scale;
  body.splice(product->epilogue, Shape{0, at[0], at[2]}, {}, [&](ir::Instruction& step) -> std::optional<ir::Scalar> {
    if (step.code == Code::Accumulator) return sum;
    if (step.code == Code::Store) return scale = ir::Scalar(body, step.args[0]);
    return std::nullopt;
  });
  const Expr pixel = at[1] * terms + term;
  const Shape variables = rows == 1 ? Shape{pixel, at[2]} : Shape{at[0], pixel, at[2]};
  body.splice(loop.body, variables, Shape{pixels - 1 - pixel}, [&](ir::Instruction& step) -> std::optional<ir::Scalar> {
    if (step.code == Code::Bound) return std::nullopt;
    if (second.arguments[step.slot].buffer == *scales) return scale;
    step.slot += static_cast<int>(first.arguments.size());
    return std::nullopt;
  });
  joined.work = compiler::LoopKernel{outer, {terms}, body.finish()};
  return joined;
}

}  // namespace snugrt::cuda
