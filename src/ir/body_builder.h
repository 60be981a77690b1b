#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "ir/body.h"

namespace snugrt::ir {

class BodyBuilder;

/// A register of a body being built, or a plain number that takes the type of the operand beside it.
class Scalar {
 public:
  Scalar(BodyBuilder& builder, Reg reg) : builder_(&builder), reg_(reg) {}
  template <std::integral T>
  Scalar(T value) : number_(Number::of_integer(value)) {}                 // NOLINT(google-explicit-constructor)
  Scalar(double value) : number_(Number::of_real(value)), real_(true) {}  // NOLINT(google-explicit-constructor)

  BodyBuilder& builder() const;
  Reg reg() const { return reg_; }
  /// The register type; I64 or F64 for a plain number.
  DType type() const;

 private:
  friend class BodyBuilder;
  BodyBuilder* builder_ = nullptr;
  Reg reg_ = -1;
  Number number_;
  bool real_ = false;
};

/// Appends instructions, folding constants, moving integer arithmetic into index expressions and sharing repeats.
class BodyBuilder {
 public:
  /// Simplifies `instruction` and returns a register that holds its result.
  Scalar add(Instruction instruction);

  Scalar constant(Number number, DType type);
  Scalar index(const Expr& value);
  /// Whether all guards are >= 0, as Bool.
  Scalar holds(std::span<const Expr> guards);
  Scalar load(int slot, DType stored, std::vector<Expr> index, std::vector<Expr> guards = {});
  Scalar accumulator();
  Scalar apply(Op op, std::span<const Scalar> operands);
  /// To register_type(dtype), without narrowing.
  Scalar convert(const Scalar& value, DType dtype);
  /// Converts, then rounds or wraps to what `stored` can hold.
  Scalar narrow(const Scalar& value, DType stored);
  Scalar bitcast(const Scalar& value, DType type);
  /// An integer as an index in [0, extent). Out of range it fails the run (checked_index) or clamps (clamped_index).
  Expr checked_index(const Scalar& value, const Expr& extent, std::vector<Expr> guards = {});
  Expr clamped_index(const Scalar& value, const Expr& extent);

  /// Called for each Load, Accumulator, Reduce, Store and checked Bound of a spliced body, with its operands already
  /// translated. An answer stands in for the instruction; otherwise the instruction, as the hook left it, is added.
  using Hook = std::function<std::optional<Scalar>(Instruction&)>;

  /// Appends a copy of `body` with loop variable i replaced by variables[i] and `guards` added to each access.
  /// Returns the copy of its result, if it has one.
  std::optional<Scalar> splice(const Body& body, std::span<const Expr> variables, std::span<const Expr> guards = {},
                               const Hook& hook = {});

  const Instruction& operator[](const Scalar& value) const { return body_[value.reg()]; }
  const Instruction& operator[](Reg reg) const { return body_[reg]; }
  int size() const { return body_.size(); }
  /// The value as an index expression, if it is an integer or Bool that depends on no data.
  std::optional<Expr> as_index(const Scalar& value) const;

  /// The body so far, less its dead code.
  Body finish(std::optional<Scalar> result = std::nullopt) const;

 private:
  Scalar append(Instruction instruction);
  Expr bound(const Scalar& value, const Expr& extent, int slot, std::vector<Expr> guards);
  Expr bound_as_index(Reg reg) const;

  Body body_;
  std::unordered_multimap<std::uint64_t, Reg> by_hash_;
};

/// At least one operand must be a register. Registers must agree in type, apart from Select's condition.
Scalar apply(Op op, std::initializer_list<Scalar> operands);

inline Scalar operator-(const Scalar& a) { return apply(Op::Neg, {a}); }
inline Scalar operator!(const Scalar& a) { return apply(Op::Not, {a}); }
inline Scalar operator+(const Scalar& a, const Scalar& b) { return apply(Op::Add, {a, b}); }
inline Scalar operator-(const Scalar& a, const Scalar& b) { return apply(Op::Sub, {a, b}); }
inline Scalar operator*(const Scalar& a, const Scalar& b) { return apply(Op::Mul, {a, b}); }
/// Integers round towards zero.
inline Scalar operator/(const Scalar& a, const Scalar& b) { return apply(Op::Div, {a, b}); }
inline Scalar operator%(const Scalar& a, const Scalar& b) { return apply(Op::Rem, {a, b}); }
inline Scalar operator&(const Scalar& a, const Scalar& b) { return apply(Op::And, {a, b}); }
inline Scalar operator|(const Scalar& a, const Scalar& b) { return apply(Op::Or, {a, b}); }
inline Scalar operator^(const Scalar& a, const Scalar& b) { return apply(Op::Xor, {a, b}); }
inline Scalar operator<<(const Scalar& a, const Scalar& b) { return apply(Op::ShiftLeft, {a, b}); }
inline Scalar operator>>(const Scalar& a, const Scalar& b) { return apply(Op::ShiftRight, {a, b}); }
inline Scalar operator<(const Scalar& a, const Scalar& b) { return apply(Op::Less, {a, b}); }
inline Scalar operator>(const Scalar& a, const Scalar& b) { return apply(Op::Less, {b, a}); }
inline Scalar operator<=(const Scalar& a, const Scalar& b) { return apply(Op::LessEqual, {a, b}); }
inline Scalar operator>=(const Scalar& a, const Scalar& b) { return apply(Op::LessEqual, {b, a}); }
inline Scalar equal(const Scalar& a, const Scalar& b) { return apply(Op::Equal, {a, b}); }
inline Scalar not_equal(const Scalar& a, const Scalar& b) { return apply(Op::NotEqual, {a, b}); }
inline Scalar min(const Scalar& a, const Scalar& b) { return apply(Op::Min, {a, b}); }
inline Scalar max(const Scalar& a, const Scalar& b) { return apply(Op::Max, {a, b}); }
inline Scalar clamp(const Scalar& x, const Scalar& low, const Scalar& high) { return min(max(x, low), high); }
inline Scalar abs(const Scalar& a) { return apply(Op::Abs, {a}); }
inline Scalar floor(const Scalar& a) { return apply(Op::Floor, {a}); }
inline Scalar sqrt(const Scalar& a) { return apply(Op::Sqrt, {a}); }
inline Scalar exp(const Scalar& a) { return apply(Op::Exp, {a}); }
inline Scalar log(const Scalar& a) { return apply(Op::Log, {a}); }
inline Scalar select(const Scalar& condition, const Scalar& if_true, const Scalar& if_false) {
  return apply(Op::Select, {if_true, if_false, condition});
}
inline Scalar convert(const Scalar& value, DType dtype) { return value.builder().convert(value, dtype); }

}  // namespace snugrt::ir
