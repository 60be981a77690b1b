#include "cuda/emit/hook.h"

#include <bit>
#include <map>

#include "cuda/emit/body_printer.h"
#include "sym/transform.h"

namespace snugrt::cuda {
namespace {

/// The parameters of a lambda over an iteration space.
std::string coordinate_parameters(const Shape& extents) {
  std::string text;
  for (std::size_t axis = 0; axis < extents.size(); ++axis)
    text += fmt::format("{}int at{}", axis == 0 ? "" : ", ", axis);
  return text;
}

std::vector<Expr> coordinates(IndexPrinter& index, const Shape& extents) {
  std::vector<Expr> at;
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    at.push_back(index.int_variable(fmt::format("at{}", axis), extents[axis]));
  }
  return at;
}

std::vector<Point> points_of(IndexPrinter& index, const Shape& extents, Run run) {
  std::vector<Expr> at = coordinates(index, extents);
  const Expr& extent = extents[run.axis];
  // Points are in or out of range in groups, which can still move as vectors.
  const int group = alignment_of(extent, run.width);
  const std::string name = index.source().let(
      "int", fmt::format("at{} >> {}", run.axis, std::countr_zero(static_cast<unsigned>(run.width))));
  const Expr first = index.int_variable(name, sym::ceil_div(extent, run.width)) * run.width;
  std::vector<Point> points;
  for (int i = 0; i < run.width; ++i) {
    at[run.axis] = first + i;
    const Expr in_range = extent - 1 - first - i / group * group;
    points.push_back({at, i < group ? std::string() : index.holds({&in_range, 1})});
  }
  return points;
}

}  // namespace

std::string print_hook(KernelSource& source, std::span<const Argument> arguments, const ir::Body& body,
                       const Shape& extents, Run run) {
  IndexPrinter index(source);
  std::string name = source.fresh_name("hook");
  const std::string parameters = coordinate_parameters(extents);
  std::string fields;
  std::map<ir::Reg, std::vector<BodyPrinter::Element>> fetched;

  for (const bool constants : {true, false}) {
    source.open(fmt::format("const auto {0}_{1} = [&]({0}_loads& loads, {2}) SNUG_LAMBDA", name,
                            constants ? "load_constants" : "load", parameters));
    BodyPrinter printer(index, arguments, body, points_of(index, extents, run));
    for (const ir::Reg load : direct_loads(body, arguments, constants)) {
      for (BodyPrinter::Element& element : fetched[load] = printer.fetch(load)) {
        if (element.pack.empty()) continue;
        const std::string field =
            fmt::format("  snug::Pack<{}, {}> {};\n", storage_type(body[load].stored), element.width, element.pack);
        if (fields.find(field) == std::string::npos) {
          fields += field;
          source.line("loads.{0} = {0};", element.pack);
        }
        element.pack = "loads." + element.pack;
      }
    }
    source.close(";");
  }
  source.declare(fmt::format("struct {}_loads {{\n{}}};", name, fields));

  source.open(fmt::format("const auto {0}_finish = [&](const {0}_loads& loads, float* values, {1}) SNUG_LAMBDA", name,
                          parameters));
  BodyPrinter printer(index, arguments, body, points_of(index, extents, run), run.half_result);
  for (auto& [load, elements] : fetched) printer.define_fetched(load, std::move(elements));
  for (const ir::Reg reg : registers_with(body, ir::Code::Accumulator)) {
    std::vector<std::string> values;
    for (int i = 0; i < run.width; ++i) {
      values.push_back(source.let("float", fmt::format("values[{}]", (body[reg].slot + 1) * run.width + i)));
    }
    printer.define(reg, std::move(values));
  }
  for (int i = 0; body.result >= 0 && i < run.width; ++i)
    source.line("values[{}] = {};", i, printer.values(body.result)[i]);
  printer.store(registers_with(body, ir::Code::Store));
  source.close(";");

  source.line("const auto {0} = snug::make_hook<{0}_loads, {1}>({0}_load_constants, {0}_load, {0}_finish);", name,
              run.width);
  return name;
}

std::string print_index_function(KernelSource& source, const Expr& e, const Shape& extents) {
  IndexPrinter index(source);
  std::string name = source.fresh_name("function");
  source.open(fmt::format("const auto {} = [&]({}) SNUG_LAMBDA", name, coordinate_parameters(extents)));
  source.line("return {};", index(sym::substitute_loops(e, coordinates(index, extents))));
  source.close(";");
  return name;
}

}  // namespace snugrt::cuda
