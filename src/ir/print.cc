#include <fmt/core.h>

#include "base/overloaded.h"
#include "ir/graph.h"
#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::ir {
namespace {

std::string list(std::span<const int> ids, std::string_view prefix) {
  std::string text;
  for (const int id : ids) {
    if (id >= 0) text += fmt::format("{}{}{}", text.empty() ? "" : ", ", prefix, id);
  }
  return text;
}

std::string describe(const Instruction& step) {
  const std::string args = list(step.args, "%");
  const std::string access = fmt::format("{} ${}{}", name_of(step.stored), step.slot, sym::to_string(step.index));
  switch (step.code) {
    case Code::Constant:
      return is_float(step.type) ? fmt::format("{}", step.number.real()) : std::to_string(step.number.integer());
    case Code::Index: return sym::to_string(step.index[0]);
    case Code::Load: return "load " + access;
    case Code::Apply: return fmt::format("{}({})", info(step.op).name, args);
    case Code::Convert: return "convert " + args;
    case Code::Bitcast: return "bitcast " + args;
    case Code::Narrow: return fmt::format("narrow {} to {}", args, name_of(step.stored));
    case Code::Bound:
      return fmt::format("{} {} below {}", step.slot < 0 ? "clamp" : "check", args, sym::to_string(step.index[0]));
    case Code::Accumulator: return "accumulator";
    case Code::Reduce: return fmt::format("reduce {}({})", info(step.op).name, args);
    case Code::Store: break;
  }
  return fmt::format("store {} {}= {}", access, step.combines ? info(step.op).name : "", args);
}

std::string indented(const std::string& text) {
  std::string result;
  for (const char letter : text) {
    if (result.empty() || result.back() == '\n') result += "  ";
    result += letter;
  }
  return result;
}

// The rest of the node's line, and the lines below it.
std::string details(const Graph& graph, const Primitive& primitive) {
  return std::visit(
      Overloaded{
          [&](const Weight& weight) { return "weight " + graph.weights[weight.index].name + "\n"; },
          [](const Literal& literal) { return fmt::format("literal of {} bytes\n", literal.bytes.size()); },
          [](const Map& map) { return "map\n" + to_string(map.body); },
          [](const Reduce& reduce) {
            return fmt::format("reduce {} over {}\n{}", info(reduce.op).name, sym::to_string(reduce.extents),
                               to_string(reduce.body));
          },
          [](const Concat& concat) { return fmt::format("concat along {}\n", concat.axis); },
          [](const Scatter& scatter) {
            return fmt::format("scatter {}\n", scatter.combine ? info(*scatter.combine).name : "");
          },
          [](const Scan& scan) { return fmt::format("scan {}\n", info(scan.op).name); },
          [](const Sort& sort) { return std::string(sort.descending ? "sort descending\n" : "sort\n"); },
          [](const MatMul&) { return std::string("matmul\n"); },
          [](const Conv& conv) {
            return fmt::format("conv strides {} dilations {} pads {} groups {}\n",
                               sym::to_string(sym::to_shape(conv.window.strides)),
                               sym::to_string(sym::to_shape(conv.window.dilations)),
                               sym::to_string(conv.window.pads_before), conv.groups);
          },
          [](const Attention& attention) {
            return fmt::format("attention to {}keys below {}\n{}",
                               attention.table == KeyTable::None    ? ""
                               : attention.table == KeyTable::Spans ? "packed "
                                                                    : "paged ",
                               sym::to_string(attention.key_end), to_string(attention.score));
          },
          [](const BindDim& bind) { return "bind " + list(bind.symbols, "s") + "\n"; },
          [](const Require& require) {
            return fmt::format("require {}: {}\n", sym::to_string(require.condition), require.message);
          },
          [](const If& branch) { return "if " + sym::to_string(branch.condition) + "\n"; },
          [](const While& loop) { return fmt::format("while s{} < {}\n", loop.counter, sym::to_string(loop.limit)); },
          [](const HostCall& call) { return "host call " + call.name + "\n"; }},
      primitive);
}

std::string typed(const Graph& graph, std::span<const ValueId> values) {
  std::string text;
  for (const ValueId id : values) {
    const TensorType& type = graph.types[id];
    text += fmt::format("{}v{}: {}{}", text.empty() ? "" : ", ", id, name_of(type.dtype), sym::to_string(type.shape));
  }
  return text;
}

std::string to_string(const Graph& graph, const Block& block) {
  std::string text;
  for (const Node& node : block.nodes) {
    text += fmt::format("{} <- ({}) '{}' {}", typed(graph, node.outputs), list(node.inputs, "v"),
                        graph.sources[node.source], details(graph, node.primitive));
    for (const Block& inner : node.blocks) text += indented(to_string(graph, inner));
  }
  return fmt::format("block({})\n{}  return {}\n", typed(graph, block.parameters), indented(text),
                     list(block.results, "v"));
}

}  // namespace

std::string to_string(const Body& body) {
  std::string text;
  for (Reg reg = 0; reg < body.size(); ++reg) {
    const Instruction& step = body[reg];
    text += step.code == Code::Store ? "  " : fmt::format("  %{}: {} = ", reg, name_of(step.type));
    text += describe(step) + (step.guards.empty() ? "" : " if >= 0: " + sym::to_string(step.guards)) + "\n";
  }
  return body.result < 0 || body.result == body.size() - 1 ? text : text + fmt::format("  result %{}\n", body.result);
}

std::string to_string(const Graph& graph) { return to_string(graph, graph.main); }

}  // namespace snugrt::ir
