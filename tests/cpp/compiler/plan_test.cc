#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

#include "base/error.h"
#include "compiler/plan/planner.h"
#include "compiler/plan/verifier.h"
#include "engine/scratch_layout.h"
#include "sym/transform.h"

namespace snugrt::compiler {
namespace {

using engine::BufferId;

engine::Step launch(const std::vector<BufferId>& buffers) {
  engine::Launch step;
  for (const BufferId buffer : buffers) step.buffers.push_back({buffer});
  return {step};
}

// Each step makes a buffer from some recent ones. Sizes follow one symbol, in different ways.
engine::Program random_program(unsigned seed) {
  std::mt19937 random(seed);
  const sym::Expr length = sym::size_symbol(0);
  const std::array<sym::Expr, 3> shapes{4096, length * 256, length * length * 8};
  engine::Program program;
  for (BufferId made = 0; made < 40; ++made) {
    program.buffers.push_back({.bytes = shapes[random() % 3] * static_cast<std::int64_t>(1 + random() % 4)});
    std::vector<BufferId> touched{made};
    for (const unsigned reach : {2U, 8U}) touched.push_back(std::max(0, made - static_cast<int>(1 + random() % reach)));
    program.steps.push_back(launch(touched));
  }
  return program;
}

Hints hint_of(std::int64_t length) {
  ir::Graph graph{.main = {.parameters = {0}}, .symbols = {"length"}};
  graph.types.push_back({DType::F32, {sym::size_symbol(0)}});
  return {graph, {{0, length}}};
}

TEST(Plan, LiveBuffersNeverOverlapAtAnyShape) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    engine::Program program = random_program(seed);
    plan_scratch(program, hint_of(32));
    verify_plan(program);
    for (const std::int64_t length : {0, 1, 32, 777}) {
      const std::array symbols{length};
      const engine::ScratchLayout layout = engine::lay_out_scratch(program, symbols);
      const auto end = [&](BufferId id) {
        return layout.offsets[id] + sym::evaluate(program.buffers[id].bytes, symbols);
      };
      for (BufferId a = 0; a < std::ssize(program.buffers); ++a) {
        ASSERT_LE(end(a), layout.bytes);
        // Buffer b is made by step b.
        for (BufferId b = a + 1; b <= program.buffers[a].last_step; ++b)
          ASSERT_TRUE(end(a) <= layout.offsets[b] || end(b) <= layout.offsets[a]) << seed << " at " << length;
      }
    }
  }
}

TEST(Plan, StaysNearTheLowerBoundAtAnyShape) {
  for (const std::int64_t length : {1, 32, 777}) {
    double sum = 0;
    for (unsigned seed = 0; seed < 50; ++seed) {
      engine::Program program = random_program(seed);
      plan_scratch(program, hint_of(32));
      const std::array symbols{length};
      sum += static_cast<double>(engine::lay_out_scratch(program, symbols).bytes) /
             static_cast<double>(engine::scratch_lower_bound(program, symbols).bytes);
    }
    EXPECT_LT(sum / 50, 1.03) << length;
  }
}

TEST(Plan, TheVerifierFindsEveryMissingOrder) {
  engine::Program program = random_program(0);
  plan_scratch(program, hint_of(32));
  int removed = 0;
  for (engine::Buffer& buffer : program.buffers) {
    if (buffer.below.empty()) continue;
    const BufferId lower = buffer.below.back();
    buffer.below.pop_back();
    EXPECT_THROW(verify_plan(program), Error);
    buffer.below.push_back(lower);
    ++removed;
  }
  EXPECT_GT(removed, 10);
}

TEST(Plan, TheVerifierFindsALifetimeThatEndsEarly) {
  engine::Program program = random_program(0);
  plan_scratch(program, hint_of(32));
  for (engine::Buffer& buffer : program.buffers) {
    --buffer.last_step;
    EXPECT_THROW(verify_plan(program), Error);
    ++buffer.last_step;
  }
}

TEST(Plan, ThousandsAliveTogetherLieApartInAPlanOfLinearSize) {
  constexpr BufferId kCount = 6000;
  std::mt19937 random(0);
  engine::Program program;
  for (BufferId made = 0; made < kCount; ++made) {
    program.buffers.push_back({.bytes = 256 * static_cast<std::int64_t>(1 + random() % 8)});
    const auto recent = [&] { return std::max(0, made - static_cast<int>(random() % 3000)); };
    program.steps.push_back(launch({made, recent(), recent()}));
  }
  plan_scratch(program, hint_of(1));
  verify_plan(program);
  const engine::ScratchLayout layout = engine::lay_out_scratch(program, {});
  const auto end = [&](BufferId id) { return layout.offsets[id] + program.buffers[id].bytes.offset(); };
  std::size_t listed = 0;
  for (BufferId a = 0; a < kCount; ++a) {
    listed += program.buffers[a].below.size();
    for (BufferId b = a + 1; b <= program.buffers[a].last_step; ++b) {
      if (end(a) > layout.offsets[b] && end(b) > layout.offsets[a]) FAIL() << a << " overlaps " << b;
    }
  }
  EXPECT_LE(listed, 3 * kCount);
  EXPECT_LT(layout.bytes, engine::scratch_lower_bound(program, {}).bytes * 11 / 10);
}

TEST(Plan, WhatALoopReadsOutlivesEveryIteration) {
  engine::Program program;
  program.buffers.assign(3, {.bytes = 1024});
  program.steps = {launch({0}), {engine::While{1, {launch({0, 1}), launch({1, 2})}}}};
  plan_scratch(program, hint_of(1));
  verify_plan(program);
  EXPECT_EQ(engine::lay_out_scratch(program, {}).bytes, 3 * 1024);
  --program.buffers[0].last_step;
  EXPECT_THROW(verify_plan(program), Error);
}

}  // namespace
}  // namespace snugrt::compiler
