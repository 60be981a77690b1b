#include "cuda/emit/target.h"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/overloaded.h"
#include "compiler/fusion/schedule.h"
#include "cuda/emit/channel_scales.h"
#include "cuda/emit/emitters.h"
#include "cuda/emit/product_forms.h"
#include "cuda/emit/product_integers.h"
#include "cuda/emit/products.h"
#include "cuda/run/launch_spec.h"
#include "ir/e4m3.h"
#include "ops/definitions.h"
#include "snugrt/progress.h"

namespace snugrt::cuda {
namespace {

void for_each_launch(Steps& steps, const std::function<void(engine::Launch&)>& visit) {
  for (engine::Step& step : steps) {
    if (auto* launch = std::get_if<engine::Launch>(&step.action)) visit(*launch);
    if (auto* choice = std::get_if<engine::If>(&step.action)) {
      for_each_launch(choice->then_steps, visit);
      for_each_launch(choice->else_steps, visit);
    }
  }
}

Steps emit_kernel(Context& context, const Kernel& kernel) {
  return std::visit(
      Overloaded{
          [&](const compiler::LoopKernel& loop) {
            const bool reduces =
                std::ranges::count(loop.body.instructions, ir::Code::Reduce, &ir::Instruction::code) > 0;
            return reduces || !loop.inner.empty() ? emit_reduction(context, kernel, loop)
                                                  : emit_elementwise(context, kernel, loop);
          },
          [&](const compiler::MatMulKernel&) -> Steps { fail("Products emits every MatMul"); },
          [&](const compiler::ConvKernel& conv) { return emit_depthwise(context, kernel, conv); },
          [&](const compiler::AttentionKernel& attention) { return emit_attention(context, kernel, attention); },
          [&](const compiler::ScanKernel& scan) { return emit_scan(context, kernel, scan); },
          [&](const compiler::SortKernel& sort) { return emit_sort(context, kernel, sort); },
      },
      kernel.work);
}

/// Has each kernel bring the largest constant of the next into L2, so that weights stream in while others compute.
void plan_prefetches(const Context& context, std::vector<Steps>& kernels) {
  // Anything larger would evict what is in use, and is likelier a table of which little is read.
  const std::int64_t most_bytes = context.gpu.l2_bytes / 4;
  engine::BufferId wanted = 0;
  std::int64_t wanted_bytes = 0;
  for (auto kernel = kernels.rbegin(); kernel != kernels.rend(); ++kernel) {
    if (kernel->empty()) continue;
    const engine::BufferId buffer = wanted;
    const std::int64_t bytes = std::exchange(wanted_bytes, 0);
    for_each_launch(*kernel, [&](engine::Launch& launch) {
      for (const engine::BufferUse& use : launch.buffers) {
        const auto constant = context.constant_bytes.find(use.buffer);
        const std::int64_t size =
            constant == context.constant_bytes.end() ? 0 : constant->second.constant().value_or(0);
        if (size > wanted_bytes && size <= most_bytes) std::tie(wanted, wanted_bytes) = std::pair(use.buffer, size);
      }
      if (bytes == 0 || std::ranges::count(launch.buffers, buffer, &engine::BufferUse::buffer) > 0) return;
      LaunchSpec spec = decode_launch(launch.code);
      spec.parameters.back().buffer = static_cast<int>(launch.buffers.size());
      launch.buffers.push_back({buffer});
      launch.parameters.back() = bytes;
      launch.code = encode(spec);
    });
  }
}

/// Compiles the modules that the launches use, and renumbers them as the program's.
void link(Context& context, std::vector<Steps>& kernels) {
  std::vector<int> used;
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    for_each_launch(kernels[i], [&](const engine::Launch& launch) {
      const LaunchSpec spec = decode_launch(launch.code);
      if (std::ranges::count(used, spec.module) > 0) return;
      context.emission.dump(fmt::format("kernel{}_{}{}.cu", i, spec.entry, used.size()),
                            context.modules.source(spec.module));
      used.push_back(spec.module);
    });
  }
  context.modules.compile(used);

  std::map<int, int> positions;
  for (const int number : used) positions[number] = context.emission.add_module(context.modules.cubin(number));
  for (Steps& steps : kernels) {
    for_each_launch(steps, [&](engine::Launch& launch) {
      LaunchSpec spec = decode_launch(launch.code);
      spec.module = positions.at(spec.module);
      launch.code = encode(spec);
    });
  }
}

class Target final : public compiler::Target {
 public:
  Target(Gpu gpu, Tuning tuning) : gpu_(std::move(gpu)), tuning_(std::move(tuning)) {}

  std::string name() const override { return gpu_.name; }

  std::optional<ir::Value> legalize(const ir::Primitive& primitive, std::span<const ir::Value> inputs,
                                    const ir::TensorType& type, compiler::Precision /*precision*/) const override {
    if (is_minifloat(inputs[0].dtype()) && gpu_.capability < 89) return ops::widened_fp8_product(inputs, type);
    if (const std::optional<ir::Value> product = integer_product(primitive, inputs, type)) return product;
    if (const auto* conv = std::get_if<ir::Conv>(&primitive)) {
      return is_depthwise(conv->groups, inputs[1].shape()) ? std::nullopt : legalize_conv(*conv, inputs, type);
    }
    if (std::holds_alternative<ir::Attention>(primitive) &&
        !has_attention_kernel(inputs[0].dtype(), inputs[0].dim(3), inputs[2].dim(3))) {
      return ops::definition(primitive, inputs, type);
    }
    return std::nullopt;
  }

  std::vector<Steps> emit(std::span<const Kernel> given, compiler::Emission& emission) override {
    Modules modules(gpu_);
    Context context{gpu_, emission, modules};
    std::vector<Kernel> kernels;
    std::vector<std::size_t> positions;  // In `given`.
    for (std::size_t i = 0; i < given.size(); ++i) {
      const std::optional<Kernel> joined = join_channel_scales(context, given, i);
      kernels.push_back(joined ? *joined : given[i]);
      positions.push_back(joined ? ++i : i);
      ir::Body* const body = compiler::storing_body(kernels.back());
      if (body != nullptr && gpu_.capability >= 89) *body = ir::with_rounding_e4m3_stores(std::move(*body));
    }
    Products products(context, kernels, tuning_);
    std::vector<Steps> steps(given.size());
    for (std::size_t i = 0; i < kernels.size(); ++i) {
      ProgressScope::report("generating code", static_cast<double>(i) / static_cast<double>(kernels.size()));
      steps[positions[i]] = products.covers(i) ? products.emit(i) : emit_kernel(context, kernels[i]);
    }
    if (gpu_.has_dependent_launch()) plan_prefetches(context, steps);
    link(context, steps);
    return steps;
  }

 private:
  Gpu gpu_;
  Tuning tuning_;
};

}  // namespace

std::unique_ptr<compiler::Target> make_target(Gpu gpu, Tuning tuning) {
  return std::make_unique<Target>(std::move(gpu), std::move(tuning));
}

}  // namespace snugrt::cuda
