#pragma once

#include <cstdint>

// Models past these limits are refused. docs/onnx.md states them.
namespace snugrt::onnx {

inline constexpr std::int64_t kNewestOpset = 28;

/// Subgraphs and function calls within one another.
inline constexpr int kMaxNesting = 32;
/// Nodes, tensors, attributes, functions, and graphs' inputs and outputs in a file.
inline constexpr std::int64_t kMaxRecords = 1'000'000;
/// Nodes' inputs and outputs, strings and declared extents in a file.
inline constexpr std::int64_t kMaxNames = 4'000'000;
/// Nodes, once functions are inlined and loops unrolled.
inline constexpr std::int64_t kMaxExpandedNodes = 500'000;
/// Copies of the rest of a graph, made for If nodes whose branches differ in rank.
inline constexpr int kMaxForks = 64;

}  // namespace snugrt::onnx
