#include "cuda/emit/products.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "cuda/emit/emitters.h"
#include "cuda/emit/product_cost.h"
#include "cuda/emit/product_source.h"

namespace snugrt::cuda {
namespace {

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

bool is_product(const Kernel& kernel) {
  const auto* conv = std::get_if<compiler::ConvKernel>(&kernel.work);
  return conv != nullptr ? !is_depthwise(conv->groups, conv->weight.shape)
                         : std::holds_alternative<compiler::MatMulKernel>(kernel.work);
}

Products::Products(Context& context, std::span<const Kernel> kernels, const Tuning& tuning) : context_(context) {
  std::vector<const Product*> all;
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    if (!is_product(kernels[i])) continue;
    Product& product = products_[i] = analyze_product(context, kernels[i]);
    const bool follows = i > 0 && is_product(kernels[i - 1]);
    // Going backwards after a kernel that went forwards, or the reverse, starts on rows that are still in L2.
    product.backwards = !follows || !all.back()->backwards;
    product.problem.alone = !follows && (i + 1 == kernels.size() || !is_product(kernels[i + 1]));
    all.push_back(&product);
  }
  tuned_ = tune_products(context, all, tuning);
}

Steps Products::emit(std::size_t position) const {
  const Product& product = products_.at(position);
  const auto timed = tuned_.find(to_string(product.problem));
  const Tactic usual = timed != tuned_.end() ? timed->second : ranked_tactics(product.problem, context_.gpu).front();
  Steps steps{{product_launch(context_, product, usual)}};
  if (product.m.is_constant()) return steps;

  // Far from the hinted size, another tactic takes over.
  const std::int64_t hint = product.problem.m;
  if (auto launch = launch_for_rows(context_, product, usual, std::max<std::int64_t>(16 * hint, 4096))) {
    steps = {{engine::If{sym::less(std::max<std::int64_t>(4 * hint, 512), product.m), {{std::move(*launch)}}, steps}}};
  }
  if (hint < 512) return steps;
  if (auto launch = launch_for_rows(context_, product, usual, hint / 16)) {
    steps = {{engine::If{sym::less(product.m, hint / 4), {{std::move(*launch)}}, steps}}};
  }
  return steps;
}

}  // namespace snugrt::cuda
