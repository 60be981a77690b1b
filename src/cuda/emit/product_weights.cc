#include "cuda/emit/product_weights.h"

#include <algorithm>

#include "compiler/fusion/loops.h"
#include "cuda/emit/body_printer.h"
#include "ir/body_builder.h"
#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::cuda {
namespace {

/// The strides at which an elementwise kernel's one store fills its buffer from start to end.
std::optional<Shape> filling_strides(const Kernel& kernel) {
  const auto* loop = std::get_if<compiler::LoopKernel>(&kernel.work);
  if (loop == nullptr || !loop->inner.empty() || !sym::constants(loop->outer)) return std::nullopt;
  const std::vector<ir::Reg> stores = registers_with(loop->body, ir::Code::Store);
  if (stores.size() != 1 || !registers_with(loop->body, ir::Code::Reduce).empty()) return std::nullopt;
  const ir::Instruction& store = loop->body[stores[0]];
  const auto affine = compiler::as_affine(store.index[0], static_cast<int>(loop->outer.size()));
  const bool fills = affine && affine->base == Expr(0) && store.guards.empty() && !store.combines &&
                     sym::product(loop->outer) == kernel.arguments[store.slot].elements;
  return fills ? std::optional(affine->strides) : std::nullopt;
}

}  // namespace

std::optional<std::size_t> weight_maker(std::span<const Kernel> kernels, const Kernel& product) {
  const auto* matmul = std::get_if<compiler::MatMulKernel>(&product.work);
  if (matmul == nullptr) return std::nullopt;
  const int slot = matmul->b.argument;
  const Argument& weights = product.arguments[slot];
  const auto loads_weights = [&](const ir::Instruction& step) {
    return step.code == ir::Code::Load && step.slot == slot;
  };
  if (!weights.internal || weights.written || slot == matmul->a.argument ||
      std::ranges::any_of(matmul->epilogue.instructions, loads_weights)) {
    return std::nullopt;
  }
  std::vector<std::size_t> others;
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    if (&kernels[i] != &product && std::ranges::count(kernels[i].arguments, weights.buffer, &Argument::buffer) > 0)
      others.push_back(i);
  }
  if (others.size() != 1) return std::nullopt;
  const Kernel& maker = kernels[others[0]];
  const bool from_constants = std::ranges::all_of(
      maker.arguments, [](const Argument& argument) { return argument.constant || !argument.read; });
  return from_constants && filling_strides(maker) ? std::optional(others[0]) : std::nullopt;
}

ComputedWeights computed_weights(Context& context, const Kernel& maker, const Kernel& product, std::int64_t most_rows) {
  const auto& loop = std::get<compiler::LoopKernel>(maker.work);
  ComputedWeights result{.filling = maker, .product = product};
  auto& matmul = std::get<compiler::MatMulKernel>(result.product.work);
  const Shape extents{matmul.b.shape[2], matmul.b.shape[1]};
  const std::vector<Expr> at = sym::loop_variables(extents);
  const Expr position = sym::flatten(at, extents);

  const Expr offset = matmul.b.offset + at[0] * matmul.b.strides[2] + at[1] * matmul.b.strides[1];
  Shape point = filling_strides(maker).value();  // NOLINT(bugprone-unchecked-optional-access)
  for (std::size_t axis = 0; axis < point.size(); ++axis)
    point[axis] = offset / sym::max(point[axis], 1) % loop.outer[axis];

  ir::BodyBuilder builder;
  ir::Instruction store;
  builder.splice(loop.body, point, {}, [&](ir::Instruction& step) -> std::optional<ir::Scalar> {
    if (step.code == ir::Code::Store) {
      store = step;
      return ir::Scalar(builder, step.args[0]);
    }
    if (step.code != ir::Code::Load || !step.guards.empty() || sym::has_kind(step.index[0], sym::AtomKind::Data))
      return std::nullopt;
    const auto affine = compiler::as_affine(step.index[0], 2);
    if (affine && affine->base.is_constant() && affine->strides[0] == Expr(1) && affine->strides[1].constant() > 1) {
      const View across{step.slot, affine->base, extents, affine->strides};
      step.slot = static_cast<int>(result.filling.arguments.size());
      step.index = {position};
      result.filling.arguments.push_back(context.emission.derive_constant(maker, across, std::identity()));
    }
    return std::nullopt;
  });
  result.body = builder.finish(ir::Scalar(builder, store.args[0]));
  store.index = {position};
  builder.add(store);
  result.filling.work = compiler::LoopKernel{extents, {}, builder.finish()};

  const Expr elements = sym::product(extents);
  const Expr bytes =
      elements * static_cast<std::int64_t>(size_of(store.stored)) * sym::less(most_rows, matmul.a.shape[1]);
  const engine::BufferId workspace = context.emission.workspace(bytes);
  for (Argument* argument : {&result.filling.arguments[store.slot], &result.product.arguments[matmul.b.argument]}) {
    argument->buffer = workspace;
    argument->elements = elements;
  }
  matmul.b.offset = 0;
  matmul.b.strides = {0, 1, extents[1]};
  return result;
}

}  // namespace snugrt::cuda
