#include "import/aten/import.h"

#include <algorithm>

#include "base/error.h"
#include "import/aten/operators.h"
#include "ops/elementwise.h"
#include "ops/values.h"

namespace snugrt::aten {
namespace {

const std::map<std::string_view, Operator>& operator_table() {
  static const auto table = [] {
    std::map<std::string_view, Operator> by_name;
    for (const Operators& group : {elementwise_operators(), image_operators(), indexing_operators(), layer_operators(),
                                   number_operators(), reduction_operators(), shape_operators()}) {
      for (const Operator& entry : group) {
        for (std::size_t start = 0, end = 0; start < entry.names.size(); start = end + 1) {
          end = std::min(entry.names.find(' ', start), entry.names.size());
          invariant(by_name.emplace(entry.names.substr(start, end - start), entry).second, "an operator is repeated");
        }
      }
    }
    return by_name;
  }();
  return table;
}

class Importer {
 public:
  Importer(const Program& program, const std::map<std::string, Bytes>& contents) {
    for (const Variable& input : program.inputs) add_input(input);
    for (const auto& [name, tensor] : program.weights) {
      check(tensor.device().is_cpu(), "the weight '{}' must be on the CPU", name);
      const auto replaced = contents.find(name);
      const Bytes own({tensor.as<const std::byte>(), static_cast<std::size_t>(tensor.bytes())}, tensor.owner());
      scope_[name] = {
          graph_.weight({name, tensor.dtype(), tensor.shape(), replaced == contents.end() ? own : replaced->second})};
    }
  }

  void add_input(const Variable& input) {
    Shape shape;
    for (const auto& extent : input.shape) {
      const auto* symbol = std::get_if<Symbol>(&extent);
      shape.push_back(symbol != nullptr ? size_named(*symbol) : std::get<std::int64_t>(extent));
    }
    const Value value = graph_.input(input.name, {input.dtype, shape});
    Item& item = scope_[input.name] = {value, input.is_number};
    if (input.is_number && !is_float(input.dtype)) item.value = shape.empty() ? ops::to_expr(value) : shape[0];
  }

  void add_node(const Node& node) {
    const auto found = operator_table().find(node.op);
    check(found != operator_table().end(), "SnugRT has no such operator");
    graph_.set_source(node.source);
    Call call(node, scope_, graph_);
    const Results results = found->second.build(call);
    call.check_all_read();
    for (std::size_t at = 0; at < node.results.size(); ++at) {
      const Variable& declared = node.results[at];
      if (declared.name.empty()) continue;
      check(at < results.items.size(), "its result {} is not supported", at);
      Item& item = scope_[declared.name] = {results.items[at], declared.is_number};
      if (auto* tensor = std::get_if<Value>(&item.value)) *tensor = as_declared(*tensor, declared);
    }
  }

  void add_output(const Output& output) {
    const Argument reference{output.value};
    const std::vector<std::string>& inputs = graph_.graph().input_names;
    const auto target = output.overwrites ? std::ranges::find(inputs, output.overwrites->name) - inputs.begin() : -1;
    check(target < std::ssize(inputs), "the output '{}' overwrites something that is no input", output.name);
    graph_.output(output.name, Operand(reference, scope_, graph_), static_cast<int>(target));
  }

  ir::Graph finish() && { return std::move(graph_).finish(); }

 private:
  Expr size_named(const Symbol& symbol) {
    const auto [entry, is_new] = sizes_.try_emplace(symbol.name);
    if (!is_new) return entry->second;
    const Expr size = entry->second = graph_.new_size(symbol.name);
    graph_.require(sym::less_equal(symbol.min, size),
                   fmt::format("the model was exported for {} of at least {}", symbol.name, symbol.min));
    graph_.require(sym::less_equal(size, std::min(symbol.max, sym::kMaxSize)),
                   fmt::format("the model was exported for {} of at most {}", symbol.name, symbol.max));
    return size;
  }

  std::optional<Expr> known_extent(const std::variant<std::int64_t, Symbol>& extent) const {
    if (const auto* constant = std::get_if<std::int64_t>(&extent)) return *constant;
    const auto found = sizes_.find(std::get<Symbol>(extent).name);
    return found == sizes_.end() ? std::nullopt : std::optional(found->second);
  }

  /// PyTorch's own inference catches any overload that a builder has misread. It also knows the sizes' ranges, and so
  /// has simpler extents, such as 1 for min(n, 1); each run checks that those hold.
  Value as_declared(Value tensor, const Variable& declared) {
    Shape shape = tensor.shape();
    bool fits = tensor.dtype() == declared.dtype && shape.size() == declared.shape.size();
    for (int axis = 0; fits && axis < tensor.rank(); ++axis) {
      shape[axis] = known_extent(declared.shape[axis]).value_or(shape[axis]);
      fits = sym::equal(shape[axis], tensor.dim(axis)) != 0;
    }
    if (!fits) {
      fail("this form is not supported: it would give {} {}, unlike PyTorch", name_of(tensor.dtype()),
           ops::describe(graph_, tensor.shape()));
    }
    if (shape == tensor.shape()) return tensor;
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      ops::require_equal(graph_, tensor.dim(axis), shape[axis], "a size and what the export took it to be");
    }
    return ops::reindex(tensor, shape, [](const Index& at) { return at; });
  }

  GraphBuilder graph_;
  Scope scope_;
  std::map<std::string, Expr> sizes_;
};

}  // namespace

ir::Graph import_program(const Program& program, const std::map<std::string, Bytes>& contents) {
  Importer importer(program, contents);
  for (const Node& node : program.nodes) {
    try {
      importer.add_node(node);
    } catch (const Error& error) {
      fail("cannot compile '{}' ({}): {}", node.source, node.op, error.what());
    }
  }
  for (const Output& output : program.outputs) importer.add_output(output);
  return std::move(importer).finish();
}

std::vector<std::pair<int, std::string>> find_problems(const Program& program) {
  Importer importer(program, {});
  std::vector<std::pair<int, std::string>> problems;
  for (int at = 0; at < std::ssize(program.nodes); ++at) {
    try {
      importer.add_node(program.nodes[at]);
    } catch (const Error& error) {
      problems.emplace_back(at, error.what());
      // Later nodes see its results as the next engine would.
      for (const Variable& result : program.nodes[at].results) {
        if (!result.name.empty()) importer.add_input(result);
      }
    }
  }
  return problems;
}

std::vector<std::string> operator_names() {
  std::vector<std::string> names;
  for (const auto& entry : operator_table()) names.emplace_back(entry.first);
  return names;
}

}  // namespace snugrt::aten
