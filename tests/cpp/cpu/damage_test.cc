// Code that was damaged before its checksum was taken may give any answer or an Error, but must stay in its buffers.

#include <sys/mman.h>

#include <cstring>

#include "base/arithmetic.h"
#include "compiler/compile.h"
#include "cpu/emit/target.h"
#include "cpu/harness.h"
#include "cpu/run/device.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/norms.h"
#include "ops/quantize.h"
#include "ops/reduce.h"
#include "ops/views.h"
#include "sym/transform.h"

namespace snugrt::testing {
namespace {

using ir::Value;
using ops::operator+;

/// Zeros that start or end at a stretch of addresses that may not be touched.
class Fenced {
 public:
  explicit Fenced(std::int64_t bytes)
      : bytes_(bytes),
        pages_(round_up(bytes, kPage)),
        start_(static_cast<std::byte*>(
            mmap(nullptr, pages_ + 2 * kFence, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
    mprotect(start_ + kFence, pages_, PROT_READ | PROT_WRITE);
  }
  Fenced(const Fenced&) = delete;
  ~Fenced() { munmap(start_, pages_ + 2 * kFence); }

  std::byte* data(bool at_end) const { return start_ + kFence + (at_end ? pages_ - bytes_ : 0); }

 private:
  static constexpr std::int64_t kPage = 4096;
  static constexpr std::int64_t kFence = 1 << 26;

  std::int64_t bytes_;
  std::int64_t pages_;
  std::byte* start_;
};

/// It has a kernel of each kind.
engine::Program varied_program(Case& test) {
  const auto floats = [&](const Extents& shape) { return test.input(DType::F32, shape); };
  const auto weight = [&](const Extents& shape) { return test.weight(DType::F32, shape); };
  const auto dequantized = [&](Value codes) { return ops::dequantize(codes, {weight({})}, DType::F32); };
  const ops::ConvOptions padded{.pads_before = {1, 1}, .pads_after = {1, 1}};
  const ops::ConvOptions depthwise{.pads_before = {1, 1}, .pads_after = {1, 1}, .groups = 32};
  const Value image = floats({1, 32, 12, 12});
  const Value rows = floats({9, 64});
  const Value heads = floats({1, 2, 7, 16});
  const Value bytes = dequantized(test.weight(DType::I8, {64, 20}));
  const std::vector<Value> outputs{
      ops::apply(ir::Op::Tanh, ops::conv(image, weight({32, 32, 3, 3}), weight({32}), padded)),
      ops::conv(floats({1, 3, 8, 8}), weight({5, 3, 3, 3}), {}, padded),
      ops::conv(image, weight({32, 1, 3, 3}), weight({32}), depthwise),
      ops::matmul(rows, weight({64, 40})) + weight({40}),
      ops::matmul(floats({2, 3, 5}), floats({2, 5, 7})),
      ops::matmul(floats({2, 64}), bytes),
      ops::matmul(dequantized(test.input(DType::U8, {14, 64})), bytes),
      ops::quantize(
          ops::matmul(dequantized(test.input(DType::U8, {30, 64})), dequantized(test.weight(DType::I8, {64, 130}))),
          {weight({})}, DType::U8),
      ops::quantize(ops::conv(dequantized(test.input(DType::U8, {1, 32, 9, 9})),
                              dequantized(test.weight(DType::I8, {32, 1, 3, 3})), weight({32}), depthwise),
                    {weight({})}, DType::U8),
      ops::conv(image, weight({24, 4, 3, 3}), {}, {.groups = 8}),
      ops::attention(heads, heads, heads, {.causal_offset = 0}),
      ops::softmax(rows, 1),
      ops::softmax(floats({40, 20}), 0),
      ops::reduce(ir::Op::Add, floats({30, 8, 3}), {0, 2}, false),
      ops::softmax(floats({40000}), 0),
      ops::pad(rows, {1, 2}, {0, 3}),
      ops::gather(rows, test.input(DType::I64, {6}), 1),
      ops::convert(ops::transpose(rows, {1, 0}), DType::F16),
      test.graph.add(ir::Scan{}, {&rows, 1}, rows.type()),
      test.graph.add(ir::Sort{}, {&rows, 1}, {DType::I64, rows.shape()})};
  for (std::size_t i = 0; i < outputs.size(); ++i) test.graph.output("y" + std::to_string(i), outputs[i]);
  const auto target = cpu::make_target();
  return compiler::compile(std::move(test.graph).finish(), *target, *target, {});
}

void damage(Case& test, std::string& code, std::vector<std::int64_t>& parameters) {
  constexpr std::int64_t kHuge = std::numeric_limits<std::int64_t>::max();
  const std::int64_t place = test.between(0, std::ssize(code) - 4);
  std::int64_t& parameter = parameters[test.between(0, std::ssize(parameters) - 1)];
  switch (test.between(0, 4)) {
    case 0: code[place] = static_cast<char>(code[place] ^ (1 << test.between(0, 7))); break;
    case 1: code[place] = static_cast<char>(code[place] + test.between(-2, 2)); break;
    case 2: std::memset(&code[place], test.one_of({0, 0xff}), 4); break;
    case 3: parameter = test.between(-2, 70); break;
    default: parameter = test.one_of({kHuge, -kHuge - 1, kHuge / 4}); break;
  }
}

TEST(CpuDamage, DamagedKernelsStayInTheirBuffers) {
  const char* const longer = std::getenv("SNUGRT_DAMAGE_ROUNDS");
  const int rounds = longer != nullptr ? std::stoi(longer) : 1000;
  Case test(0);
  const engine::Program program = varied_program(test);
  const auto device = cpu::make_device();
  int refused = 0;
  int ran = 0;
  for (const engine::Step& step : program.steps) {
    const auto& sound = std::get<engine::Launch>(step.action);
    std::deque<Fenced> memory;
    std::vector<std::int64_t> sizes;
    for (const engine::BufferUse& use : sound.buffers) {
      memory.emplace_back(sizes.emplace_back(*program.buffers[use.buffer].bytes.constant()));
    }
    for (int round = 0; round < rounds; ++round) {
      engine::Launch launch = sound;
      std::vector<std::int64_t> parameters;
      for (const sym::Expr& parameter : launch.parameters) parameters.push_back(*parameter.constant());
      for (int i = round == 0 ? 0 : 1 + round % 2; i > 0; --i) damage(test, launch.code, parameters);
      std::vector<std::byte*> buffers;
      for (const Fenced& buffer : memory) buffers.push_back(buffer.data(round % 4 != 3));
      const engine::Launch* const launches[] = {&launch};
      const runtime::Call call{0, buffers, parameters, sizes};
      std::uint32_t fault = 0;
      try {
        device->load(program, launches)->run({&call, 1}, nullptr, &fault);
        ++ran;
      } catch (const Error& error) {
        ASSERT_GT(round, 0) << error.what();
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, ran / 4);
  EXPECT_GT(ran, refused / 10);
}

}  // namespace
}  // namespace snugrt::testing
