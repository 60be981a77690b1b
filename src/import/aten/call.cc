#include "import/aten/call.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "ops/cast.h"
#include "ops/rearrange.h"
#include "ops/values.h"

namespace snugrt::aten {
namespace {

/// These say where and how a result is stored, or matter only to gradients. `dtype` shows in the result's type.
constexpr auto kIgnoredArguments = std::to_array<std::string_view>(
    {"copy", "cudnn_enable", "cudnn_enabled", "device", "dtype", "implicit", "layout", "memory_format", "momentum",
     "non_blocking", "padding_idx", "pin_memory", "scale_grad_by_freq", "sparse", "sparse_grad"});

int category(DType dtype) { return dtype == DType::Bool ? 0 : is_integer(dtype) ? 1 : 2; }

DType common_type(DType a, DType b) {
  if (a == b) return a;
  if (category(a) != category(b)) return category(a) > category(b) ? a : b;
  if (size_of(a) != size_of(b)) return size_of(a) > size_of(b) ? a : b;
  return is_integer(a) ? DType::I16 : DType::F32;  // Int8 with uint8, or float16 with bfloat16.
}

}  // namespace

const Item* Operand::item() const {
  const auto* reference = std::get_if<Reference>(&argument_->value);
  if (reference == nullptr) return nullptr;
  const auto found = scope_->find(reference->name);
  check(found != scope_->end(), "its argument '{}' is of a type that SnugRT does not have", reference->name);
  return &found->second;
}

Value Operand::tensor() const {
  if (!*this) return {};
  if (const Value* value = item() != nullptr ? std::get_if<Value>(&item()->value) : nullptr) return *value;
  if (const auto* real = std::get_if<double>(&argument_->value)) return ops::full(*graph_, DType::F64, {}, *real);
  if (const auto* flag = std::get_if<bool>(&argument_->value)) return ops::full(*graph_, DType::Bool, {}, *flag);
  return ops::from_expr(*graph_, expr());
}

Value Operand::as(DType dtype) const { return *this ? ops::cast(tensor(), dtype, {.saturate = false}) : Value(); }

Expr Operand::expr() const {
  if (const auto* integer = std::get_if<std::int64_t>(&argument_->value)) return *integer;
  if (const auto* flag = std::get_if<bool>(&argument_->value)) return *flag ? 1 : 0;
  check(item() != nullptr, "an argument must be a tensor or an integer");
  const Expr* known = std::get_if<Expr>(&item()->value);
  return known != nullptr ? *known : ops::to_expr(tensor());
}

std::int64_t Operand::integer() const {
  const std::optional<std::int64_t> constant = expr().constant();
  check(constant.has_value(), "an argument that varies must be a constant");
  return *constant;
}

double Operand::real() const {
  const auto* real = std::get_if<double>(&argument_->value);
  return real != nullptr ? *real : static_cast<double>(integer());
}

const std::string& Operand::text() const {
  check(is_text(), "an argument must be a string");
  return std::get<std::string>(argument_->value);
}

std::vector<Operand> Operand::list() const {
  if (!*this) return {};
  if (!is_list()) return {*this};
  std::vector<Operand> entries;
  for (const Argument& entry : std::get<std::vector<Argument>>(argument_->value)) {
    entries.emplace_back(entry, *scope_, *graph_);
  }
  return entries;
}

std::vector<Value> Operand::tensors() const {
  std::vector<Value> values;
  for (const Operand& entry : list()) values.push_back(entry.tensor());
  return values;
}

Shape Operand::exprs(int count) const {
  Shape values;
  for (const Operand& entry : list()) values.push_back(entry.expr());
  return values.size() == 1 ? Shape(count, values[0]) : values;
}

std::vector<std::int64_t> Operand::integers(int count) const {
  auto values = sym::constants(exprs(count));
  check(values.has_value(), "an argument that varies must be a constant");
  return std::move(*values);
}

Operand Call::operator[](int position) {
  static const Argument kNone;
  if (position >= std::ssize(read_)) return {kNone, scope_, graph_};
  read_[position] = true;
  return {node_.arguments[position].second, scope_, graph_};
}

Operand Call::named(std::string_view name) {
  const auto found = std::ranges::find(node_.arguments, name, &std::pair<std::string, Argument>::first);
  return (*this)[static_cast<int>(found - node_.arguments.begin())];
}

void Call::check_all_read() const {
  for (std::size_t at = 0; at < read_.size(); ++at) {
    const auto& [name, argument] = node_.arguments[at];
    if (read_[at] || std::holds_alternative<std::monostate>(argument.value)) continue;
    check(std::ranges::count(kIgnoredArguments, name) > 0, "its argument '{}' is not supported", name);
  }
}

DType promoted_type(const std::vector<Operand>& operands) {
  // Tensors with axes outrank those with none, which outrank numbers; a lower rank counts only by its category.
  std::array<std::optional<DType>, 3> by_rank;
  for (const Operand& operand : operands) {
    if (!operand) continue;
    const Value value = operand;
    const DType dtype = !operand.is_tensor() && value.dtype() == DType::F64 ? DType::F32 : value.dtype();
    std::optional<DType>& slot = by_rank[!operand.is_tensor() ? 2 : value.rank() == 0 ? 1 : 0];
    slot = common_type(slot.value_or(dtype), dtype);
  }
  std::optional<DType> result;
  for (const std::optional<DType>& dtype : by_rank) {
    if (dtype && (!result || category(*dtype) > category(*result))) result = dtype;
  }
  return result.value();
}

Axes axes_of(Value x, const Operand& dim) {
  const Axes given = dim.integers();
  return given.empty() || x.rank() == 0 ? ops::axis_range(0, x.rank()) : given;
}

}  // namespace snugrt::aten
