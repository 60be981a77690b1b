#include "import/onnx/call.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "ops/values.h"
#include "sym/shape.h"

namespace snugrt::onnx {
namespace {

template <typename T>
const T& single(const std::vector<T>& values, std::string_view name, std::string_view kind) {
  check(values.size() == 1, "attribute '{}' must be one {}", name, kind);
  return values.front();
}

}  // namespace

Value as_tensor(const Item& item) {
  check(!std::holds_alternative<Sequence>(item), "expected a tensor, but found a sequence");
  check(std::holds_alternative<Value>(item), "expected a tensor, but found an empty optional");
  return std::get<Value>(item);
}

const Sequence& as_sequence(const Item& item) {
  check(std::holds_alternative<Sequence>(item), "expected a sequence");
  return std::get<Sequence>(item);
}

const Item& Call::item(int input) const {
  static const Item kNothing;
  return input < input_count() ? inputs_[input] : kNothing;
}

Items Call::items(int first) const { return {inputs_.begin() + std::min(first, input_count()), inputs_.end()}; }

Value Call::operator[](int input) const {
  const Value value = optional(input);
  check(static_cast<bool>(value), "input {} is required, but missing", input);
  return value;
}

Value Call::optional(int input) const {
  return std::holds_alternative<std::monostate>(item(input)) ? Value() : as_tensor(item(input));
}

Values Call::tensors(int first) const {
  Values values;
  for (int input = first; input < input_count(); ++input) values.push_back((*this)[input]);
  return values;
}

void Call::refuse_input(int input, std::string_view name) const {
  check(!optional(input), "input '{}' is not supported", name);
}

bool Call::has(std::string_view name) const {
  return std::any_of(attributes_.begin(), attributes_.end(), [&](const Named& entry) { return entry.name == name; });
}

const Attribute* Call::find(std::string_view name) {
  for (Named& entry : attributes_) {
    if (entry.name != name) continue;
    entry.read = true;
    return entry.value;
  }
  return nullptr;
}

const Attribute& Call::required(std::string_view name) {
  const Attribute* attribute = find(name);
  check(attribute != nullptr, "attribute '{}' is required, but missing", name);
  return *attribute;
}

std::int64_t Call::integer(std::string_view name, std::optional<std::int64_t> fallback) {
  return fallback && !has(name) ? *fallback : single(required(name).integers, name, "integer");
}

std::int64_t Call::positive(std::string_view name, std::optional<std::int64_t> fallback) {
  const std::int64_t value = integer(name, fallback);
  check(value >= 1 && value <= sym::kMaxSize, "attribute '{}' must be from 1 to 2^40, but is {}", name, value);
  return value;
}

double Call::real(std::string_view name, std::optional<double> fallback) {
  return fallback && !has(name) ? *fallback : single(required(name).reals, name, "float");
}

std::string Call::string(std::string_view name, std::optional<std::string_view> fallback) {
  return fallback && !has(name) ? std::string(*fallback) : single(required(name).strings, name, "string");
}

DType Call::dtype(std::string_view name, std::optional<DType> fallback) {
  return fallback && integer(name, 0) == 0 ? *fallback : dtype_of(integer(name));
}

Call::Integers Call::integers(std::string_view name, Integers fallback) {
  const Attribute* attribute = find(name);
  if (attribute == nullptr) return fallback;
  check(attribute->reals.empty() && attribute->strings.empty() && !attribute->tensor,
        "attribute '{}' must be a list of integers", name);
  return attribute->integers;
}

std::vector<double> Call::reals(std::string_view name) {
  const Attribute* attribute = find(name);
  if (attribute == nullptr) return {};
  check(attribute->integers.empty() && attribute->strings.empty(), "attribute '{}' must be a list of floats", name);
  return attribute->reals;
}

std::vector<std::string> Call::strings(std::string_view name) {
  return has(name) ? required(name).strings : std::vector<std::string>();
}

const Tensor& Call::tensor(std::string_view name) {
  const Attribute& attribute = required(name);
  check(attribute.tensor.has_value(), "attribute '{}' must be a tensor", name);
  return *attribute.tensor;
}

const Graph& Call::subgraph(std::string_view name) {
  const Attribute& attribute = required(name);
  check(attribute.graph != nullptr, "attribute '{}' must be a graph", name);
  return *attribute.graph;
}

int Call::position_among(std::string_view name, std::initializer_list<std::string_view> spellings,
                         std::optional<std::string_view> fallback) {
  const std::string value = string(name, fallback.value_or(*spellings.begin()));
  const auto* match = std::find(spellings.begin(), spellings.end(), value);
  check(match != spellings.end(), "attribute '{}' has the unsupported value '{}'", name, value);
  return static_cast<int>(match - spellings.begin());
}

std::optional<std::vector<Expr>> Call::list(std::string_view name, int input) {
  if (has(name)) return sym::to_shape(integers(name));
  if (const Value operand = optional(input)) return ops::to_exprs(operand);
  return std::nullopt;
}

void Call::only(std::string_view name, std::int64_t value) {
  const std::int64_t actual = integer(name, value);
  check(actual == value, "attribute '{}' has the unsupported value {}", name, actual);
}

void Call::refuse_unread_attributes() const {
  for (const Named& entry : attributes_) check(entry.read, "attribute '{}' is not supported", entry.name);
}

Results::Results(Value value) : items{value} {}
Results::Results(Sequence sequence) : items{std::move(sequence)} {}
Results::Results(std::initializer_list<Value> values) : Results(Values(values)) {}
Results::Results(Items items) : items(std::move(items)) {}
Results::Results(const Values& values) {
  for (const Value& value : values) value ? items.emplace_back(value) : items.emplace_back();
}

Items Context::run_turn(const Graph& body, const Items& arguments, const Expr& iteration) {
  constexpr std::int64_t kSpread = 1'000'003;
  constexpr std::int64_t kModulus = (std::int64_t{1} << 31) - 1;
  const Expr outer = std::exchange(turn_, (turn_ * kSpread + iteration) % kModulus);
  try {
    Items results = run(body, arguments);
    turn_ = outer;
    return results;
  } catch (...) {
    turn_ = outer;  // The importer may go on, to fork or to list further problems.
    throw;
  }
}

}  // namespace snugrt::onnx
