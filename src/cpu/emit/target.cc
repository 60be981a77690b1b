#include "cpu/emit/target.h"

#include "cpu/emit/kernels.h"
#include "cpu/emit/quantized.h"
#include "ops/definitions.h"
#include "snugrt/progress.h"

namespace snugrt::cpu {
namespace {

class Target : public compiler::Target {
 public:
  std::string name() const override { return "cpu"; }

  /// The kernels take every product that the IR allows, and have faster forms for quantised ones.
  std::optional<ir::Value> legalize(const ir::Primitive& primitive, std::span<const ir::Value> inputs,
                                    const ir::TensorType& type, compiler::Precision /*precision*/) const override {
    if (is_minifloat(inputs[0].dtype())) return ops::widened_fp8_product(inputs, type);
    return quantized_product(primitive, inputs, type);
  }

  std::vector<std::vector<engine::Step>> emit(std::span<const compiler::Kernel> kernels,
                                              compiler::Emission& emission) override {
    std::vector<std::vector<engine::Step>> steps;
    for (const compiler::Kernel& kernel : kernels) {
      ProgressScope::report("generating code", static_cast<double>(steps.size()) / static_cast<double>(kernels.size()));
      LaunchBuilder launch(kernel, emission);
      const Code code = std::visit([&](const auto& work) { return lower(work, launch); }, kernel.work);
      steps.emplace_back().push_back(std::move(launch).finish(code));
    }
    return steps;
  }
};

}  // namespace

std::unique_ptr<compiler::Target> make_target() { return std::make_unique<Target>(); }

}  // namespace snugrt::cpu
