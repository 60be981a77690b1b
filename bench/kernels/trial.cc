#include "trial.h"

#include <algorithm>

#include "base/error.h"
#include "cuda/emit/product_source.h"
#include "cuda/run/launch_spec.h"
#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::bench {
namespace {

/// Stands in for the compiler. A case's weights are laid out as their packing would be, so that is a mere reshape.
class LayerEmission final : public compiler::Emission {
 public:
  explicit LayerEmission(const Layer& layer) : layer_(layer) {}

  compiler::Precision precision() const override {
    const bool strict = layer_.description.type == static_cast<int>(cuda::Operand::F32);
    return strict ? compiler::Precision::Fp32 : compiler::Precision::Model;
  }
  std::int64_t hinted(const sym::Expr& e) const override { return sym::evaluate(e, layer_.instance.symbols); }
  compiler::Argument derive_constant(const compiler::Kernel& kernel, const compiler::View& view,
                                     const std::function<ir::Value(ir::Value)>& pack) override {
    const compiler::Argument& argument = kernel.arguments[view.argument];
    ir::GraphBuilder graph;
    const ir::Value packed = pack(graph.input("weight", {argument.dtype, view.shape}));
    check(packed.size() == argument.elements && layer_.description.b_transposed == 0,
          "the weights of {} would need packing: set b_variable=1", to_string(layer_.description));
    return argument;
  }
  engine::BufferId workspace(const sym::Expr& /*bytes*/) override { fail("products use no workspace"); }
  int add_module(Bytes /*code*/) override { fail("only a Target adds modules"); }
  void dump(const std::string& /*file_name*/, const std::string& /*text*/) override {}

 private:
  const Layer& layer_;
};

int module_of(const Trial& trial) { return cuda::decode_launch(trial.launch.code).module; }

}  // namespace

const Layer& Trials::add_layer(std::string model, const Case& description) {
  Layer& layer = layers_.emplace_back(Layer{std::move(model), description, instantiate(description)});
  LayerEmission emission(layer);
  cuda::Context context{gpu_, emission, modules_};
  layer.problem = cuda::analyze_product(context, layer.instance.kernel).problem;
  layer.problem.alone = description.alone != 0;
  return layer;
}

void Trials::add_trial(const Layer& layer, const cuda::Tactic& tactic) {
  LayerEmission emission(layer);
  cuda::Context context{gpu_, emission, modules_};
  trials_.push_back(
      {&layer, tactic, cuda::product_launch(context, cuda::analyze_product(context, layer.instance.kernel), tactic)});
}

int Trials::compile() {
  const auto compiles = [&](std::span<const Trial> some) {
    std::vector<int> numbers;
    std::ranges::transform(some, std::back_inserter(numbers), module_of);
    try {
      modules_.compile(numbers);
    } catch (const Error& error) {
      if (some.size() > 1) return false;
      fmt::print(stderr, "{} {}: {}\n", to_string(some[0].layer->description), to_string(some[0].tactic), error.what());
      return false;
    }
    return true;
  };
  // Each failure stops one of the compiler's threads, so go in batches.
  constexpr std::size_t kBatch = 256;
  for (std::size_t i = 0; i < trials_.size(); i += kBatch) {
    compiles(std::span(trials_).subspan(i, std::min(kBatch, trials_.size() - i)));
  }
  return static_cast<int>(std::erase_if(trials_, [&](const Trial& trial) { return !compiles({&trial, 1}); }));
}

}  // namespace snugrt::bench
