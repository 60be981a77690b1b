// Ragged attention against its definition, on every device that is here, and the NCCL calls.
#include <algorithm>
#include <array>

#include "cpu/harness.h"
#include "cuda/run/device.h"
#include "cuda/run/nccl.h"
#include "ops/definitions.h"
#include "ops/ragged_attention.h"

namespace snugrt::testing {
namespace {

constexpr DeviceId kGpu{DeviceId::Kind::Cuda};

/// An attention of random sizes, with a bias by head and key, as a kernel (output 0) and by definition (output 1).
class Ragged : public Case {
 public:
  Ragged(unsigned seed, bool paged) : Case(seed) {
    const DType dtype = one_of({DType::F32, DType::BF16, DType::F16});
    const std::int64_t heads = between(1, 9);
    const std::int64_t depth = one_of({7, 24, 64, 128});
    const std::int64_t keys = between(1, 400);
    const std::int64_t queries = paged ? one_of({1, 5, 70}) : keys;
    const std::int64_t rows = paged ? between(1, 500) : keys;
    const ir::Value q = add(noise(dtype, {queries, heads, depth}));
    const ir::Value k = add(noise(dtype, {rows, heads, depth}));
    const ir::Value v = add(noise(dtype, {rows, heads, coin() ? depth : 16}));
    const ir::Value bias = add(noise(DType::F32, {heads, keys}));
    const auto score = [&](ops::Point& point, const ir::Scalar& product) {
      return product * 0.3 + point.load(bias, {point.at()[1], point.at()[3]});
    };
    const ir::Value table = add(paged ? random_rows(queries, keys, rows) : random_spans(keys));
    ir::Value result = (paged ? ops::paged_attention : ops::packed_attention)(q, k, v, table, score);
    while (graph.producer(result)->as<ir::Attention>() == nullptr) result = {graph, graph.producer(result)->inputs[0]};

    const ir::Node& node = *graph.producer(result);
    std::vector<ir::Value> operands;
    operands.reserve(node.inputs.size());
    for (const ir::ValueId id : node.inputs) operands.emplace_back(graph, id);
    graph.output("kernel", result);
    graph.output("definition", ops::definition(node.primitive, operands, result.type()));
  }

  Engine build(const std::string& device, const std::string& target = "") {
    CompileOptions options;
    options.device = device;
    options.target = target;
    options.precision = tensors[0].dtype() == DType::F32 ? "fp32" : "";
    options.cache = false;
    return api::compile_graph(std::move(graph).finish(), options);
  }

  std::vector<Tensor> tensors;

 private:
  ir::Value add(const Tensor& tensor) { return input(tensors.emplace_back(tensor)); }

  Tensor random_rows(std::int64_t batch, std::int64_t keys, std::int64_t rows) {
    const Tensor table = Tensor::allocate(DType::I32, {batch, keys});
    for (std::int64_t entry = 0; entry < batch; ++entry) {
      const std::int64_t length = one_of({std::int64_t{0}, keys, between(1, keys), between(1, keys)});
      for (std::int64_t key = 0; key < keys; ++key) {
        table.as<int>()[entry * keys + key] = key < length ? static_cast<int>(between(0, rows - 1)) : -1;
      }
    }
    return table;
  }

  Tensor random_spans(std::int64_t tokens) {
    const Tensor table = Tensor::allocate(DType::I32, {tokens, 2});
    std::array<int, 2> span{};
    for (std::int64_t token = 0; token < tokens; ++token) {
      if (token == span[1]) span = {span[1], static_cast<int>(std::min(token + one_of({1, 5, 40, 300}), tokens))};
      std::ranges::copy(span, table.as<int>() + 2 * token);
    }
    return table;
  }
};

void compare_on(const std::string& device, unsigned cases) {
  for (unsigned seed = 0; seed < cases; ++seed) {
    SCOPED_TRACE(seed);
    Ragged test(seed, /*paged=*/seed % 3 != 0);
    const std::vector<Tensor> outputs = test.build(device).run(test.tensors);
    expect_close(outputs[0], outputs[1]);
  }
}

TEST(RaggedAttention, MatchesItsDefinitionOnTheCpu) { compare_on("cpu", 45); }

TEST(RaggedAttention, MatchesItsDefinitionOnTheGpu) {
  if (cuda::device_count() == 0) GTEST_SKIP() << "no usable NVIDIA GPU";
  compare_on("cuda", 12);
}

TEST(RaggedAttention, CompilesWithoutAGpu) {
  for (const bool paged : {false, true}) {
    const std::vector<StepInfo> steps = Ragged(1, paged).build("auto", paged ? "sm_86" : "sm_90a").steps();
    EXPECT_GT(std::ranges::count(steps, paged ? "paged_attention" : "attention", &StepInfo::name), 0);
  }
}

TEST(Nccl, SumsOverOneRank) {
  if (cuda::device_count() == 0) GTEST_SKIP() << "no usable NVIDIA GPU";
  const Tensor parts = Case(0).noise(DType::F32, {1000});
  const Tensor on_gpu = parts.to(kGpu);
  const Tensor totals = Case(1).noise(DType::F32, {1000}).to(kGpu);
  const cuda::Nccl nccl(kGpu.ordinal, 0, 1, [](std::span<std::byte> /*id*/) {});
  nccl.sum(on_gpu.as<float>(), totals.as<float>(), parts.elements(), nullptr);
  expect_close(totals.to({}), parts);
}

}  // namespace
}  // namespace snugrt::testing
