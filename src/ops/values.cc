#include "ops/values.h"

#include "base/error.h"
#include "ops/elementwise.h"
#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::ops {
namespace {

std::vector<Expr> read_exprs(Value x, bool are_sizes) {
  check(is_integer(x.dtype()) || x.dtype() == DType::Bool, "integers are needed here, not {}", name_of(x.dtype()));
  GraphBuilder& graph = x.graph();
  std::vector<Expr> elements;
  if (const std::vector<ir::Known>* known = graph.bake(x)) {
    for (const ir::Known& element : *known)
      elements.push_back(element.number ? element.number->integer() : element.numerator);
  } else {
    const std::int64_t count = x.size().constant().value_or(-1);
    check(count >= 0 && count <= GraphBuilder::kMaxBakedElements,
          "a list of sizes or axes must have a fixed, short length, but this one has the shape {}",
          describe(graph, x.shape()));
    ir::BindDim bind;
    for (std::int64_t at = 0; at < count; ++at) {
      const std::string name = fmt::format("value{}", graph.graph().symbols.size());
      elements.push_back(x.dtype() == DType::Bool ? graph.new_size(name) : graph.new_integer(name));
      bind.symbols.push_back(elements.back().as_atom()->id);
      if (x.dtype() == DType::Bool) elements.back() = sym::min(elements.back(), 1);
    }
    const Value wide = convert(x, DType::I64);
    if (count > 0) graph.add(std::move(bind), {&wide, 1}, {}, {});
  }
  for (Expr& element : elements) {
    if (!are_sizes) break;
    graph.require(1 - sym::less(element, 0), "a size is negative");
    graph.require(sym::less_equal(element.is_constant() || element.as_atom() != nullptr ? element : 0, sym::kMaxSize),
                  "a size is over 2^40");
    const sym::Atom* atom = element.as_atom();
    element = atom != nullptr && atom->is_symbol() && graph.contents(x) == nullptr ? sym::size_symbol(atom->id)
                                                                                   : sym::max(element, 0);
  }
  return elements;
}

Expr only(std::vector<Expr> elements) {
  check(elements.size() == 1, "one value is needed here, not {}", elements.size());
  return elements[0];
}

template <typename T>
std::optional<std::vector<T>> constant_elements(Value x, DType wanted) {
  const std::vector<ir::Known>* known = x.graph().bake(x);
  if (known == nullptr) return std::nullopt;
  std::vector<T> elements;
  for (const ir::Known& element : *known) {
    if (!element.number) return std::nullopt;
    elements.push_back(std::bit_cast<T>(ir::convert(*element.number, ir::register_type(x.dtype()), wanted).bits));
  }
  return elements;
}

int weight_of(const Expr& e) {
  int leaves = 0;
  sym::for_each_leaf(e, [&](const sym::Atom&) { ++leaves; });
  return 2 * leaves + ((e.kinds() >> static_cast<unsigned>(sym::AtomKind::FloorDiv)) != 0 ? 1 : 0);
}

}  // namespace

Value full(GraphBuilder& graph, DType dtype, Shape shape, const Scalar& value) {
  return map(graph, dtype, std::move(shape), [&](Point& point) { return point.narrow(value, dtype); });
}

Value from_exprs(GraphBuilder& graph, const std::vector<Expr>& elements) {
  std::vector<ir::Known> known;
  for (const Expr& element : elements) known.push_back({std::nullopt, element});
  return graph.known(DType::I64, {std::ssize(elements)}, std::move(known));
}

Value from_expr(GraphBuilder& graph, const Expr& element) {
  return graph.known(DType::I64, {}, {{std::nullopt, element}});
}

std::vector<Expr> to_exprs(Value x) { return read_exprs(x, false); }
std::vector<Expr> to_sizes(Value x) { return read_exprs(x, true); }
Expr to_expr(Value x) { return only(to_exprs(x)); }
Expr to_size(Value x) { return only(to_sizes(x)); }

std::optional<std::vector<std::int64_t>> constant_integers(Value x) {
  return constant_elements<std::int64_t>(x, DType::I64);
}
std::optional<std::vector<double>> constant_reals(Value x) { return constant_elements<double>(x, DType::F64); }

Expr require_equal(GraphBuilder& graph, const Expr& a, const Expr& b, std::string_view what) {
  if (a == b) return a;
  const auto& names = graph.graph().symbols;
  graph.require(sym::equal(a, b), fmt::format("{} must be equal, but are {} and {}", what, sym::to_string(a, names),
                                              sym::to_string(b, names)));
  return weight_of(b) < weight_of(a) ? b : a;
}

std::string describe(const GraphBuilder& graph, const Shape& shape) {
  return sym::to_string(shape, graph.graph().symbols);
}

}  // namespace snugrt::ops
