#include "snugrt/aten.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <optional>

#include "bindings.h"

namespace snugrt::python {
namespace {

using namespace nb::literals;

aten::Argument to_argument(nb::handle given) {
  if (given.is_none()) return {};
  if (nb::isinstance<aten::Reference>(given)) return {nb::cast<aten::Reference>(given)};
  if (nb::isinstance<nb::bool_>(given)) return {nb::cast<bool>(given)};
  if (nb::isinstance<nb::int_>(given)) return {nb::cast<std::int64_t>(given)};
  if (nb::isinstance<nb::float_>(given)) return {nb::cast<double>(given)};
  if (nb::isinstance<nb::str>(given)) return {nb::cast<std::string>(given)};
  std::vector<aten::Argument> entries;
  for (const nb::handle entry : given) entries.push_back(to_argument(entry));
  return {std::move(entries)};
}

void add_node(aten::Program& program, std::string op, const nb::dict& arguments, std::vector<aten::Variable> results,
              std::string source) {
  aten::Node node{.op = std::move(op), .results = std::move(results), .source = std::move(source)};
  for (const auto [name, given] : arguments)
    node.arguments.emplace_back(nb::cast<std::string>(name), to_argument(given));
  program.nodes.push_back(std::move(node));
}

}  // namespace

void bind_aten(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  nb::class_<aten::Reference>(module, "AtenReference").def(nb::init<std::string>());
  nb::class_<aten::Symbol>(module, "AtenSymbol").def(nb::init<std::string, std::int64_t, std::int64_t>());
  nb::class_<aten::Variable>(module, "AtenVariable")
      .def("__init__", [](aten::Variable* self, std::string name, std::string_view dtype,
                          decltype(aten::Variable::shape) shape, bool is_number) {
        new (self) aten::Variable{std::move(name), dtype_named(dtype), std::move(shape), is_number};
      });
  nb::class_<aten::Program>(module, "AtenProgram")
      .def(nb::init<>())
      .def("add_input", [](aten::Program& self, aten::Variable input) { self.inputs.push_back(std::move(input)); })
      .def("add_weight", [](aten::Program& self, std::string name,
                            Tensor weight) { self.weights.emplace_back(std::move(name), std::move(weight)); })
      .def("add_node", add_node)
      .def(
          "add_output",
          [](aten::Program& self, std::string name, aten::Reference value, std::optional<aten::Reference> overwrites) {
            self.outputs.push_back({std::move(name), std::move(value), std::move(overwrites)});
          },
          "name"_a, "value"_a, "overwrites"_a = nb::none())
      .def("find_unsupported", aten::find_unsupported, unlocked)
      .def(
          "compile",
          [](const aten::Program& self, const CompileOptions& options) { return aten::compile(self, options); },
          nb::call_guard<Interruptible>());
  module.def("supported_aten_ops", aten::supported_ops);
}

}  // namespace snugrt::python
