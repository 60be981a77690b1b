#include "compiler/dequantized.h"

#include <algorithm>
#include <cmath>

#include "compiler/passes/access.h"
#include "ir/views.h"
#include "ops/elementwise.h"
#include "ops/quantize.h"
#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::compiler {
namespace {

using ir::Code;
using ir::Reg;
using ir::Scalar;
using ir::Value;

/// A dequantisation with its views is well under this; the limit keeps the search from wandering up the graph.
constexpr int kMaxInlinedMaps = 24;

bool is_plain(const ir::Instruction& instruction) {
  return instruction.code != Code::Bound && instruction.guards.empty();
}

/// An element, with the Maps of floats that make it written out. Roundings to halves on the way are left out.
Scalar inlined(ops::Point& point, Value value, const ops::Index& index, int& budget) {
  const ir::Node* node = value.graph().producer(value);
  const ir::Map* map = node != nullptr ? node->as<ir::Map>() : nullptr;
  if (map == nullptr || !is_float(value.dtype()) || --budget < 0 || ir::complexity(index) > ir::kMaxIndexComplexity ||
      !std::all_of(map->body.instructions.begin(), map->body.instructions.end(), is_plain)) {
    return point.load(value, index);
  }
  return *point.splice(map->body, index, {}, [&](ir::Instruction& load) -> std::optional<Scalar> {
    return inlined(point, Value(value.graph(), node->inputs[load.slot]), load.index, budget);
  });
}

class Matcher {
 public:
  explicit Matcher(ops::Point& point) : point_(point) {}

  std::optional<Dequantized> match(Reg reg) const {
    reg = before_rounding(point_, reg);
    if (point_[reg].code == Code::Apply && point_[reg].op == ir::Op::Mul) {
      const auto [a, b, unused] = point_[reg].args;
      if (auto found = match_difference(a, {point_, b})) return found;
      return match_difference(b, {point_, a});
    }
    return match_difference(reg, real(1));
  }

 private:
  Scalar real(double value) const { return point_.constant(ir::Number::of_real(value), DType::F32); }
  Formula formula(const Scalar& value) const { return {point_.finish(value), point_.inputs()}; }

  std::optional<Dequantized> match_difference(Reg reg, const Scalar& scale) const {
    const ir::Instruction step = point_[reg];
    const bool subtracts = step.code == Code::Apply && step.op == ir::Op::Sub;
    Dequantized found{formula({point_, subtracts ? step.args[0] : reg}),
                      formula(subtracts ? Scalar(point_, step.args[1]) : real(0)), formula(scale)};
    const std::optional<double> zero = found.zero_point.constant();
    const bool is_small =
        zero ? *zero == std::trunc(*zero) && std::abs(*zero) < 256 : found.zero_point.code_type().has_value();
    if (step.type != DType::F32 || !is_small || !found.code.code_type()) return std::nullopt;
    return found;
  }

  ops::Point& point_;
};

/// Whether the scale is the same along every axis but `except`.
bool scale_is_uniform(const Dequantized& x, const sym::Shape& shape, int except) {
  const ops::Index index = sym::loop_variables(shape);
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (axis != except && x.scale.depends_on(index, axis)) return false;
  }
  return true;
}

}  // namespace

Scalar Formula::at(ops::Point& point, const ops::Index& index) const {
  return *point.splice(body_, index, {}, [&](ir::Instruction& load) -> std::optional<Scalar> {
    return point.load(inputs_[load.slot], load.index);
  });
}

Scalar Formula::whole_at(ops::Point& point, const ops::Index& index) const {
  const Scalar real = at(point, index);
  const bool was_whole = point[real].code == Code::Convert;
  return convert(was_whole ? Scalar(point, point[real].args[0]) : real, DType::I32);
}

bool Formula::depends_on(const ops::Index& index, int variable) const {
  return std::any_of(body_.instructions.begin(), body_.instructions.end(), [&](const ir::Instruction& step) {
    return std::any_of(step.index.begin(), step.index.end(), [&](const sym::Expr& e) {
      return sym::depends_on_loop(sym::substitute_loops(e, index), variable);
    });
  });
}

std::optional<double> Formula::constant() const {
  const ir::Instruction& result = body_[body_.result];
  return result.code == Code::Constant ? std::optional(result.number.real()) : std::nullopt;
}

std::optional<DType> Formula::code_type() const {
  const ir::Instruction& result = body_[body_.result];
  if (result.code != Code::Convert) return std::nullopt;
  const ir::Instruction& source = body_[result.args[0]];
  const bool is_code = source.code == Code::Load && is_integer(source.stored) && bit_width(source.stored) <= 8;
  return is_code ? std::optional(source.stored) : std::nullopt;
}

std::optional<Dequantized> as_dequantized(Value value) {
  ops::Point point(value.shape());
  int budget = kMaxInlinedMaps;
  return Matcher(point).match(inlined(point, value, point.at(), budget).reg());
}

bool is_symmetric(const Dequantized& x) { return x.zero_point.constant() == ops::middle_of(*x.code.code_type()); }

bool scales_factor_out(const Dequantized& input, const Dequantized& weight, Value left, Value right, int column_axis) {
  return is_symmetric(weight) && scale_is_uniform(input, left.shape(), -1) &&
         scale_is_uniform(weight, right.shape(), column_axis);
}

Value scaled_sums(Value sums, const Dequantized& input, const Dequantized& weight, int column_axis, DType dtype) {
  const Value scales = ops::map(sums.graph(), DType::F32, {sums.dim(-1)}, [&](ops::Point& point) {
    // Both operands have the rank of their product.
    const ops::Index origin(sums.rank(), 0);
    ops::Index column = origin;
    column[column_axis] = point.at()[0];
    return input.scale.at(point, origin) * weight.scale.at(point, column);
  });
  return ops::elementwise(dtype, {sums, scales}, [](ops::Scalars x) { return x[0] * x[1]; });
}

}  // namespace snugrt::compiler
