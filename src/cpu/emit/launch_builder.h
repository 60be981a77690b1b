#pragma once

#include <unordered_map>

#include "compiler/target.h"
#include "cpu/run/code.h"

namespace snugrt::cpu {

using sym::Expr;

struct ExprHash {
  std::size_t operator()(const Expr& e) const { return e.hash(); }
};

/// Collects the buffers and parameters that one kernel's code refers to.
class LaunchBuilder {
 public:
  LaunchBuilder(const compiler::Kernel& kernel, compiler::Emission& emission) : kernel_(kernel), emission_(emission) {}

  const compiler::Kernel& kernel() const { return kernel_; }
  compiler::Emission& emission() const { return emission_; }
  const compiler::Argument& argument(int position) const { return kernel_.arguments[position]; }

  /// `value` has no variables.
  Parameter parameter(const Expr& value);
  /// A position in Launch::buffers. Only the buffers asked for are listed, so a repacked weight's source can go.
  std::int32_t buffer(const compiler::Argument& argument);
  std::int32_t workspace(const Expr& bytes);

  /// It takes the first Rank strides.
  template <int Rank>
  ViewCode<Rank> view(const compiler::Argument& argument, const Expr& offset, const sym::Shape& strides) {
    ViewCode<Rank> code{buffer(argument), static_cast<std::int32_t>(argument.dtype), parameter(offset)};
    for (int axis = 0; axis < Rank; ++axis) code.strides[axis] = parameter(strides[axis]);
    return code;
  }
  template <int Rank>
  ViewCode<Rank> view(const compiler::View& source) {
    return view<Rank>(argument(source.argument), source.offset, source.strides);
  }

  engine::Step finish(const Code& code) &&;

 private:
  const compiler::Kernel& kernel_;
  compiler::Emission& emission_;
  engine::Launch launch_;
  std::unordered_map<Expr, Parameter, ExprHash> parameters_;
};

}  // namespace snugrt::cpu
