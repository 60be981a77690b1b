#include "compiler/compile.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "ops/elementwise.h"
#include "ops/products.h"
#include "ops/reduce.h"
#include "ops/views.h"

namespace snugrt::compiler {
namespace {

// Keeps the kernels that it is given, and emits steps that only name their buffers.
class RecordingTarget : public Target {
 public:
  std::vector<Kernel> seen;
  bool has_bug = false;

  std::string name() const override { return "recording"; }
  std::optional<ir::Value> legalize(const ir::Primitive& /*primitive*/, std::span<const ir::Value> /*inputs*/,
                                    const ir::TensorType& /*type*/, Precision /*precision*/) const override {
    return std::nullopt;
  }
  std::vector<std::vector<engine::Step>> emit(std::span<const Kernel> kernels, Emission& /*emission*/) override {
    seen.assign(kernels.begin(), kernels.end());
    std::vector<std::vector<engine::Step>> steps;
    for (const Kernel& kernel : kernels) {
      invariant(!has_bug || kernel.sources.size() <= 1, "a planted bug in fused kernels");
      engine::Launch launch;
      for (const Argument& argument : kernel.arguments) launch.buffers.push_back({argument.buffer, argument.written});
      steps.push_back({{launch}});
    }
    return steps;
  }
};

// A product with a residual, then a norm, over all but the first token.
ir::Graph layer() {
  ir::GraphBuilder graph;
  const sym::Expr length = graph.new_size("length");
  const ir::Value tokens = graph.input("tokens", {DType::F32, {graph.new_size("batch"), length, 64}});
  const ir::Value weight = graph.input("weight", {DType::F32, {64, 64}});
  graph.set_source("activation");
  const ir::Value x = ops::apply(ir::Op::Tanh, ops::slice(tokens, 1, 1, length));
  graph.set_source("product");
  const ir::Value product = ops::matmul(x, weight);
  graph.set_source("residual");
  const ir::Value sum = ops::apply(ir::Op::Add, x, product);
  graph.set_source("norm");
  graph.output("y", ops::layer_norm(sum, {-1}, 1e-5).value);
  return std::move(graph).finish();
}

TEST(Compile, FusesUnderSymbolicShapes) {
  RecordingTarget target;
  compile(layer(), target, target, {});
  ASSERT_EQ(target.seen.size(), 3);
  EXPECT_EQ(target.seen[1].sources, (std::vector<std::string>{"product", "residual"}));
  EXPECT_EQ(target.seen[2].sources, std::vector<std::string>{"norm"});
}

TEST(Compile, AFusionThatFailsRunsUnfusedAndSaysSo) {
  RecordingTarget target;
  target.has_bug = true;
  unsetenv("SNUGRT_FALLBACK");
  testing::internal::CaptureStderr();
  compile(layer(), target, target, {});
  EXPECT_NE(testing::internal::GetCapturedStderr().find("a planted bug"), std::string::npos);
  EXPECT_GT(target.seen.size(), 3);

  setenv("SNUGRT_FALLBACK", "0", 1);
  EXPECT_THROW(compile(layer(), target, target, {}), Error);
}

}  // namespace
}  // namespace snugrt::compiler
