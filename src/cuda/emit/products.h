#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "cuda/emit/context.h"
#include "cuda/emit/product_ladder.h"
#include "cuda/emit/product_weights.h"
#include "cuda/emit/tuner.h"

// MatMul and Conv on tensor cores.
namespace snugrt::cuda {

/// Whether it is a MatMulKernel, or a ConvKernel that is not depthwise.
bool is_product(const Kernel& kernel);

/// The products among a program's kernels, whose tactics depend on their neighbours and on tuning.
class Products {
 public:
  Products(Context& context, std::span<const Kernel> kernels, const Tuning& tuning);

  bool covers(std::size_t position) const { return products_.contains(position) || absorbed_.contains(position); }
  /// The steps of kernels[position], which it covers.
  Steps emit(std::size_t position);

 private:
  struct Choice {
    Tactic usual;
    std::vector<Rung> above;
    std::vector<Rung> below;
  };

  Steps from_memory(const Product& product);
  const Choice& choose(const Product& product);

  Context& context_;
  std::map<std::size_t, Product> products_;          ///< By position.
  std::map<std::size_t, ComputedWeights> computed_;  ///< Likewise.
  std::set<std::size_t> absorbed_;                   ///< The kernels that made those weights.
  TunedTactics tuned_;
  /// By problem, and its fewest and most rows.
  std::map<std::tuple<std::string, std::int64_t, std::int64_t>, Choice> choices_;
};

}  // namespace snugrt::cuda
