#pragma once

// What the indices and guards of a body mention. Values that flow in through registers do not count.

#include <algorithm>
#include <span>

#include "ir/body.h"
#include "sym/transform.h"

namespace snugrt::ir {

inline bool mentions_loop(std::span<const Expr> exprs, int variable) {
  return std::ranges::any_of(exprs, [&](const Expr& e) { return sym::depends_on_loop(e, variable); });
}

inline bool mentions_loop(const Instruction& instruction, int variable) {
  return mentions_loop(instruction.index, variable) || mentions_loop(instruction.guards, variable);
}

inline bool mentions_loop(const Body& body, int variable) {
  return std::ranges::any_of(body.instructions, [&](const Instruction& step) { return mentions_loop(step, variable); });
}

inline bool mentions_symbols(std::span<const Expr> exprs) {
  return std::ranges::any_of(exprs, [](const Expr& e) {
    return sym::has_kind(e, sym::AtomKind::Size) || sym::has_kind(e, sym::AtomKind::Integer);
  });
}

inline bool mentions_symbols(const Body& body) {
  return std::ranges::any_of(body.instructions, [](const Instruction& step) {
    return mentions_symbols(step.index) || mentions_symbols(step.guards);
  });
}

}  // namespace snugrt::ir
