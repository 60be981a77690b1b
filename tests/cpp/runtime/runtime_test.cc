// The ledger and the executor against a simulated GPU. tests/python covers them with real models.

#include <gtest/gtest.h>

#include <algorithm>

#include "engine/program_codec.h"
#include "runtime/constants.h"
#include "runtime/simulated_gpu.h"

namespace snugrt::testing {
namespace {

using engine::BufferKind;
using Words = std::vector<std::int32_t>;

constexpr DeviceId kGpu{DeviceId::Kind::Cuda};
constexpr int kLayers = 12;
constexpr int kWidth = 20000;

Tensor on_host(Words& words) { return {words.data(), DType::I32, {std::ssize(words)}}; }
Words words_of(const Tensor& tensor) { return {tensor.as<int>(), tensor.as<int>() + tensor.elements()}; }

/// x[n] goes through kLayers kernels, each with a weight of its own, by way of two scratch buffers.
engine::Program chain_program() {
  const sym::Expr n = sym::size_symbol(0);
  engine::Program program{.symbols = {"n"},
                          .inputs = {{"x", DType::I32, {n}, 0}},
                          .outputs = {{"y", DType::I32, {n}, 1}},
                          .buffers = {{BufferKind::Input, 0, n * 4},
                                      {BufferKind::Output, 0, n * 4},
                                      {BufferKind::Scratch, 0, n * 4},
                                      {BufferKind::Scratch, 0, n * 4, "", {2}}},
                          .scratch_order = {2, 3},
                          .faults = {"a negative index"}};
  for (int layer = 0, from = 0; layer < kLayers; ++layer) {
    const int to = layer + 1 == kLayers ? 1 : 2 + layer % 2;
    program.buffers.push_back({BufferKind::Constant, layer, (kWidth + 3000 * (layer % 4)) * 4});
    program.constants.push_back({.weights = {layer}});
    program.steps.push_back({engine::Launch{.buffers = {{from}, {4 + layer}, {to, true}}, .parameters = {n}}});
    from = to;
  }
  return engine::decode_program(engine::encode(program).span(), program.constants.size());
}

struct Chain {
  explicit Chain(unsigned seed) : gpu(seed) {
    for (const std::int64_t bytes : runtime::constant_sizes(*program)) {
      weights.push_back({.bytes = Bytes::own(Words(bytes / 4, 1 + static_cast<int>(weights.size())))});
    }
    engine::seal(weights, false);
  }

  void load(const runtime::StreamingPlan& streaming = {}) {
    constants.emplace(*program, weights, streaming, device, device.ledger().open_account("chain", "weights"));
    constants->wake(weights, cpu);
    executor.emplace(program, device, host, runtime::Executor::Options{"chain", true, !streaming.transfers.empty()});
  }
  Tensor run(const Tensor& x, const RunOptions& options = {}) {
    return executor->run({&x, 1}, options, constants->addresses())[0];
  }
  Tensor on_gpu(int count, int value) {
    const auto account = device.ledger().open_account("test", "inputs");
    Tensor tensor = runtime::tensor_on(device.allocate_temporary(4L * count, account), DType::I32, {count}, kGpu);
    std::fill_n(tensor.as<int>(), count, value);
    return tensor;
  }
  static Words expected(int count, int value) {
    for (int layer = 0; layer < kLayers; ++layer) value = 3 * value + 1 + layer;
    return Words(count, value);
  }

  SimulatedGpu gpu;
  SimulatedGpu cpu{0};
  runtime::ManagedDevice host{cpu, {}};
  runtime::ManagedDevice device{gpu, kGpu};
  std::shared_ptr<const engine::Program> program = std::make_shared<engine::Program>(chain_program());
  std::vector<engine::Weight> weights;
  std::optional<runtime::Constants> constants;
  std::optional<runtime::Executor> executor;
};

TEST(Heap, KeepsContentsAndTheBudgetUnderRandomUse) {
  SimulatedGpu gpu(0);
  memory::Ledger ledger(gpu, "gpu");
  constexpr std::int64_t kBudget = 4 << 20;
  ledger.set_budget(kBudget);
  memory::Heap weights(ledger, memory::Heap::Use::Weights);
  memory::Heap tensors(ledger, memory::Heap::Use::Tensors);
  const memory::Account account = ledger.open_account("test", "anything");
  std::vector<memory::Block> blocks(48);
  std::mt19937 random(1);
  int refusals = 0;
  for (int round = 0; round < 3000; ++round) {
    const auto slot = random() % blocks.size();
    memory::Block& block = blocks[slot];
    ASSERT_EQ(std::count(block.data(), block.data() + block.bytes(), static_cast<std::byte>(slot)), block.bytes());
    block = {};
    try {
      block = (random() % 2 == 0 ? weights : tensors).allocate(random() % (1 << (8 + random() % 13)), account);
      std::fill_n(block.data(), block.bytes(), static_cast<std::byte>(slot));
    } catch (const OutOfBudget&) {
      ++refusals;
    }
    ASSERT_LE(gpu.process_bytes(), kBudget);
    if (round % 50 == 0) {
      ASSERT_EQ(ledger.report().used_bytes, gpu.process_bytes());
    }
  }
  EXPECT_GT(refusals, 0);
  blocks.clear();
  ledger.trim();
  EXPECT_EQ(gpu.process_bytes(), 0);
  EXPECT_TRUE(weights.is_unused() && tensors.is_unused());
}

TEST(Executor, AFailureAtEachAllocationLeavesNothingBehind) {
  Words x(kWidth, 2);
  int failures = 0;
  for (;; ++failures) {
    Chain chain(failures);
    chain.gpu.maps_until_full = failures;
    try {
      chain.load();
      ASSERT_EQ(words_of(chain.run(on_host(x))), Chain::expected(kWidth, 2));
      break;
    } catch (const OutOfBudget& error) {
      EXPECT_NE(std::string(error.what()).find("'chain' needs"), std::string::npos) << error.what();
    }
    if (chain.executor) chain.constants->sleep();
    chain.device.trim();
    ASSERT_EQ(chain.gpu.process_bytes(), 0);
    ASSERT_TRUE(chain.device.ledger().report().rows.empty());

    chain.gpu.maps_until_full = -1;
    chain.load();
    ASSERT_EQ(words_of(chain.run(on_host(x))), Chain::expected(kWidth, 2));
  }
  EXPECT_GT(failures, kLayers);
}

/// Two kernels make y = 3a + b and z = 3y + a.
engine::Program two_by_two_program() {
  const sym::Expr n = sym::size_symbol(0);
  const engine::Program program{.symbols = {"n"},
                                .inputs = {{"a", DType::I32, {n}, 0}, {"b", DType::I32, {n}, 1}},
                                .outputs = {{"y", DType::I32, {n}, 2}, {"z", DType::I32, {n}, 3}},
                                .buffers = {{BufferKind::Input, 0, n * 4},
                                            {BufferKind::Input, 1, n * 4},
                                            {BufferKind::Output, 0, n * 4},
                                            {BufferKind::Output, 1, n * 4}},
                                .steps = {{engine::Launch{.buffers = {{0}, {1}, {2, true}}, .parameters = {n}}},
                                          {engine::Launch{.buffers = {{2}, {0}, {3, true}}, .parameters = {n}}}}};
  return engine::decode_program(engine::encode(program).span(), program.constants.size());
}

TEST(Executor, SmallHostTensorsGoInOneCopyEachWay) {
  Chain chain(0);
  runtime::Executor executor(std::make_shared<engine::Program>(two_by_two_program()), chain.device, chain.host,
                             {"two"});
  const auto copies_for = [&](int count) {
    Words a(count, count);
    Words b(count, 7);
    chain.gpu.copies = chain.gpu.waits = 0;
    const std::vector<Tensor> results = executor.run(std::vector{on_host(a), on_host(b)}, {}, {});
    EXPECT_EQ(words_of(results[0]), Words(count, 3 * count + 7));
    EXPECT_EQ(words_of(results[1]), Words(count, 10 * count + 21));
    EXPECT_EQ(chain.gpu.waits, 1);
    return chain.gpu.copies;
  };
  constexpr int kFull = runtime::Staging::kBytes / 4;
  for (const int count : {1, 1000, kFull / 4}) EXPECT_EQ(copies_for(count), 2);
  EXPECT_EQ(copies_for(kFull / 2), 3);
  for (const int count : {kFull, kFull + 1}) EXPECT_EQ(copies_for(count), 4);

  chain.host.trim();
  EXPECT_EQ(chain.host.ledger().report().used_bytes, runtime::Staging::kBytes);
  chain.device.trim();
  EXPECT_EQ(chain.host.ledger().report().used_bytes, 0);
  chain.host.ledger().set_budget(runtime::Staging::kBytes / 2);
  EXPECT_EQ(copies_for(1000), 4);
}

TEST(Executor, RecordingsSurviveFreshBuffersTrimAndSleep) {
  Chain chain(0);
  chain.load();
  std::vector<Tensor> kept;
  for (int call = 0; call < 20; ++call) {
    kept.push_back(chain.run(chain.on_gpu(call % 2 == 0 ? 100 : kWidth, call)));
    if (call == 10) chain.constants->sleep();
    if (call % 5 == 0) chain.device.trim();
    chain.constants->wake(chain.weights, chain.cpu);
  }
  for (int call = 0; call < 20; ++call) EXPECT_EQ(words_of(kept[call]), Chain::expected(kept[call].elements(), call));
  EXPECT_EQ(chain.gpu.recordings, 2);
  EXPECT_EQ(chain.gpu.replays, 18);
  EXPECT_LE(chain.gpu.updates, 2 * 16) << "only the first and last kernels touch the caller's tensors";
}

TEST(Executor, RunsOnCallersStreamsTakeTurnsWithTheScratch) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    Chain chain(seed);
    chain.load();
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
    for (int call = 0; call < 6; ++call) {
      const Tensor& x = inputs.emplace_back(chain.on_gpu(64, 99));
      // The last has no stream, so its input is written on the default one.
      const auto stream = call < 5 ? std::optional(chain.gpu.create_stream()) : std::nullopt;
      chain.gpu.queue(stream.value_or(nullptr), [x, call] { std::fill_n(x.as<int>(), 64, call); });
      outputs.push_back(chain.run(x, {.stream = stream}));
      if (stream) {
        ASSERT_EQ(x.as<int>()[0], 99) << "the run waited";
      }
    }
    chain.executor->synchronize();
    for (int call = 0; call < 6; ++call) ASSERT_EQ(words_of(outputs[call]), Chain::expected(64, call));
  }
}

TEST(Executor, AFaultIsReportedOnceAndLeavesItUsable) {
  Chain chain(0);
  chain.load();
  const Tensor bad = chain.on_gpu(8, -1);
  const Tensor good = chain.on_gpu(8, 1);
  EXPECT_THROW(chain.run(bad), Error);
  const Tensor queued = chain.run(bad, {.stream = nullptr});
  EXPECT_THROW(chain.executor->synchronize(), Error);
  chain.run(bad, {.stream = nullptr});
  chain.gpu.drain();
  EXPECT_THROW(chain.run(good), Error);
  EXPECT_EQ(words_of(chain.run(good)), Chain::expected(8, 1));
}

TEST(Executor, ACallersScratchAndOutputsReplaceItsOwn) {
  Chain chain(0);
  chain.load();
  const Tensor x = chain.on_gpu(kWidth, 4);
  const Tensor y = chain.on_gpu(kWidth, 0);
  const Tensor scratch = chain.on_gpu(3 * kWidth, 0);
  chain.gpu.maps_until_full = 0;
  EXPECT_EQ(chain.run(x, {.outputs = {&y, 1}, .scratch = scratch}).data(), y.data());
  EXPECT_EQ(words_of(y), Chain::expected(kWidth, 4));
  const auto allocate = [&](std::size_t, DType, const Extents&, DeviceId) -> const Tensor& { return y; };
  EXPECT_EQ(chain.run(x, {.allocate_output = allocate, .scratch = scratch}).data(), y.data());
  EXPECT_THROW(chain.run(x, {.outputs = {&x, 1}, .scratch = scratch}), Error);
  EXPECT_THROW(chain.run(x, {.outputs = {&scratch, 1}}), Error);
  EXPECT_THROW(chain.run(x, {.outputs = {&y, 1}, .scratch = x}), Error);
}

TEST(Executor, StreamedWeightsArriveInTimeAndStayUntilUsed) {
  Words x(kWidth, 5);
  for (unsigned seed = 0; seed < 40; ++seed) {
    Chain chain(seed);
    const std::int64_t allowance = 120000 + 25000 * seed;
    const auto plan = runtime::plan_streaming(*chain.program, allowance);
    ASSERT_TRUE(plan && !plan->transfers.empty());
    chain.load(*plan);
    ASSERT_LE(chain.constants->bytes(), allowance);
    for (int call = 0; call < 2; ++call) ASSERT_EQ(words_of(chain.run(on_host(x))), Chain::expected(kWidth, 5));
  }
  EXPECT_FALSE(runtime::plan_streaming(chain_program(), 100000));
}

}  // namespace
}  // namespace snugrt::testing
