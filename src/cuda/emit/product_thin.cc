#include "cuda/emit/product_thin.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "cuda/emit/body_printer.h"
#include "cuda/emit/hook.h"
#include "cuda/emit/kernel_source.h"
#include "cuda/emit/product_tactic.h"
#include "ir/body_builder.h"
#include "sym/transform.h"

namespace snugrt::cuda {
namespace {

/// The weights that a lane takes in one go: as many as one load brings, as long as their floats fit in registers.
int run_of(const ProductProblem& problem, std::span<const Argument> arguments) {
  std::int64_t bytes = 1;
  for (const Argument& argument : arguments) {
    const Expr size = argument.elements * static_cast<std::int64_t>(size_of(argument.dtype));
    if (argument.read) bytes = std::max(bytes, size.constant().value_or(0));
  }
  int run = kVectorBytes / bytes_of(problem.type);
  while (run < 32 && problem.k % (2L * run) == 0 && 2 * bytes * run <= kVectorBytes * problem.n * problem.k) run *= 2;
  return run;
}

}  // namespace

engine::Launch thin_launch(Context& context, const Product& product, std::span<const Argument> arguments,
                           const ir::Body& weights) {
  const ProductProblem& problem = product.problem;
  const int run = run_of(problem, arguments);
  const std::int64_t chunks = ceil_div(problem.k, 4L * run);
  // A lane holds its runs of A as well as those of the weights.
  const std::int64_t deepest = std::clamp(128 / (run * bytes_of(problem.type)), 1, 4);
  const std::int64_t warps = std::clamp<std::int64_t>(ceil_div(chunks, deepest), 4, 16);
  const std::int64_t a_warp = ceil_div(chunks, warps);
  const std::int64_t depth = ceil_div(a_warp, ceil_div(a_warp, deepest));

  KernelSource source(context, "matmul_thin");
  source.include("product_thin.cuh");
  source.declare(
      fmt::format("struct Constants {{\nstatic constexpr ptx::Operand kType = {};\nstatic constexpr int kWarps = {}, "
                  "kDepth = {};\n}};\n",
                  to_source(problem.type), warps, depth));
  const std::string b = print_hook(source, arguments, weights, {product.n, product.k}, {.axis = 1, .width = run});
  const std::string epilogue =
      print_hook(source, product.kernel->arguments, *product.epilogue, product.epilogue_extents, {.axis = 2});
  const std::string m = source.int32(product.m);
  const std::string a = source.pointer(product.a.argument);
  const std::string offset = source.integer(product.a.offset);
  source.line("product::run_thin<Constants>({{1, {}, {}, {}}}, {}, {}, {} + {}, {});", m, problem.n, problem.k, b,
              epilogue, a, offset, source.integer(product.a.line * bytes_of(problem.type)));
  return source.finish({.grid = {sym::ceil_div(product.m, kThinRows) * sym::ceil_div(product.n, kThinColumns), 1, 1},
                        .threads = static_cast<int>(32 * warps)});
}

engine::Launch thin_launch(Context& context, const Product& product) {
  const ProductOperand& b = product.b;
  const std::vector<Expr> at = sym::loop_variables({product.n, product.k});
  ir::BodyBuilder body;
  return thin_launch(context, product, {&b.argument, 1},
                     body.finish(body.load(0, b.argument.dtype, {b.offset + at[0] * b.line + at[1]})));
}

}  // namespace snugrt::cuda
