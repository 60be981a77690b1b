#include "cuda/emit/products.h"

#include <algorithm>
#include <functional>
#include <iterator>

#include "cuda/emit/emitters.h"
#include "cuda/emit/product_cost.h"
#include "cuda/emit/product_source.h"
#include "cuda/emit/product_thin.h"

namespace snugrt::cuda {
namespace {

/// Each block of the thin kernel unpacks its weights anew. Beyond this, it pays to do so once, into memory.
constexpr std::int64_t kMostUnpackingRows = 4L * kThinRows;

Steps branch(const Expr& condition, const std::function<Steps()>& if_true, const std::function<Steps()>& if_false) {
  if (condition.is_constant()) return condition != Expr(0) ? if_true() : if_false();
  return {{engine::If{condition, if_true(), if_false()}}};
}

bool writes(const Kernel& kernel, engine::BufferId buffer) {
  return std::ranges::any_of(kernel.arguments,
                             [&](const Argument& argument) { return argument.written && argument.buffer == buffer; });
}

/// An empty product is not launched.
bool runs_whenever(const Product& first, const Product& second) {
  const auto implied = [](const Expr& a, const Expr& b) { return a == b || sym::proves_less(0, a); };
  return implied(first.groups, second.groups) && implied(first.m, second.m) && implied(first.n, second.n);
}

/// A product lets the next kernel start only after its own wait. By then all before it have ended, so siblings, such as
/// the branches of a pyramid, can multiply side by side. Only their epilogues wait for each other.
void overlap_with(const Product& previous, Product& product) {
  if (!runs_whenever(previous, product)) return;
  product.problem.a.early |= !writes(*previous.kernel, product.a.argument.buffer);
  product.problem.b.early |= !writes(*previous.kernel, product.b.argument.buffer);
}

}  // namespace

bool is_product(const Kernel& kernel) {
  const auto* conv = std::get_if<compiler::ConvKernel>(&kernel.work);
  return conv != nullptr ? !is_depthwise(conv->groups, conv->weight.shape)
                         : std::holds_alternative<compiler::MatMulKernel>(kernel.work);
}

Products::Products(Context& context, std::span<const Kernel> kernels, const Tuning& tuning) : context_(context) {
  std::set<engine::BufferId> written;
  for (const Kernel& kernel : kernels) {
    for (const Argument& argument : kernel.arguments) {
      if (argument.written) written.insert(argument.buffer);
    }
  }
  std::vector<const Product*> all;
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    if (!is_product(kernels[i])) continue;
    Product& product = products_[i] = analyze_product(context, kernels[i]);
    const bool follows = kernels[i].follows_previous && is_product(kernels[i - 1]);
    if (const auto maker = weight_maker(kernels, kernels[i]); maker && product.problem.fits_thin) {
      absorbed_.insert(*maker);
      computed_[i] = computed_weights(context, kernels[*maker], kernels[i], kMostUnpackingRows);
      product = analyze_product(context, computed_[i].product);
    } else {
      if (follows) overlap_with(*all.back(), product);
      // Weights may also come as inputs.
      product.problem.b.early |= !written.contains(product.b.argument.buffer);
    }
    // Going backwards after a kernel that went forwards, or the reverse, starts on rows that are still in L2.
    product.backwards = !follows || !all.back()->backwards;
    product.problem.alone = !follows && (i + 1 == kernels.size() || !is_product(kernels[i + 1]));
    all.push_back(&product);
  }
  tuned_ = tune_products(context, all, tuning);
}

Steps Products::emit(std::size_t position) {
  if (absorbed_.contains(position)) return {};
  const Product& product = products_.at(position);
  const auto computed = computed_.find(position);
  if (computed == computed_.end()) return from_memory(product);
  const Kernel& filling = computed->second.filling;
  const auto in_memory = [&] {
    Steps steps = emit_elementwise(context_, filling, std::get<compiler::LoopKernel>(filling.work));
    std::ranges::move(from_memory(product), std::back_inserter(steps));
    return steps;
  };
  const auto in_registers = [&] {
    return Steps{{thin_launch(context_, product, filling.arguments, computed->second.body)}};
  };
  return branch(sym::less(kMostUnpackingRows, product.m), in_memory, in_registers);
}

Steps Products::from_memory(const Product& product) {
  const Choice& choice = choose(product);
  Steps steps{{product_launch(context_, product, choice.usual)}};
  for (const Rung& rung : choice.above) {
    steps = {{engine::If{sym::less(rung.rows, product.m), {{product_launch(context_, product, rung.tactic)}}, steps}}};
  }
  for (const Rung& rung : choice.below) {
    steps = {{engine::If{sym::less(rung.rows, product.m), steps, {{product_launch(context_, product, rung.tactic)}}}}};
  }
  return steps;
}

const Products::Choice& Products::choose(const Product& product) {
  constexpr std::int64_t kFarthest = 64;
  constexpr std::int64_t kManyRows = 16384;
  constexpr std::int64_t kFewRows = 16;
  const ProductProblem& problem = product.problem;
  const std::int64_t hint = problem.m;
  const std::int64_t most = std::min(product.m.range().max, std::max(kFarthest * hint, kManyRows));
  // Rows that come in multiples of the hint, as those of one image do, are never fewer.
  const std::int64_t fewest = product.m % hint == Expr(0) ? hint : std::max(hint / kFarthest, kFewRows);

  const auto [entry, added] = choices_.try_emplace({to_string(problem), fewest, most});
  Choice& choice = entry->second;
  if (!added) return choice;
  const auto timed = tuned_.find(to_string(problem));
  choice.usual = timed != tuned_.end() ? timed->second : ranked_tactics(problem, context_.gpu).front();
  if (most > hint) choice.above = ladder(problem, choice.usual, most, context_.gpu);
  if (fewest < hint) choice.below = ladder(problem, choice.usual, fewest, context_.gpu);
  return choice;
}

}  // namespace snugrt::cuda
