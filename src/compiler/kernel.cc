#include "compiler/kernel.h"

#include <fmt/core.h>

#include "base/overloaded.h"
#include "ir/graph.h"
#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::compiler {
namespace {

std::string line(std::string_view name, const View& view) {
  return fmt::format("  {} = ${}{} by {} from {}\n", name, view.argument, sym::to_string(view.shape),
                     sym::to_string(view.strides), sym::to_string(view.offset));
}

}  // namespace

std::string to_string(const Kernel& kernel) {
  std::string text = std::visit(
      Overloaded{[](const LoopKernel& loop) {
                   return fmt::format("loop {} {}\n{}", sym::to_string(loop.outer), sym::to_string(loop.inner),
                                      ir::to_string(loop.body));
                 },
                 [](const MatMulKernel& product) {
                   return "matmul\n" + line("a", product.a) + line("b", product.b) + ir::to_string(product.epilogue);
                 },
                 [](const ConvKernel& conv) {
                   return fmt::format("conv to {} strides {} dilations {} pads {} groups {}\n",
                                      sym::to_string(conv.output), sym::to_string(sym::to_shape(conv.window.strides)),
                                      sym::to_string(sym::to_shape(conv.window.dilations)),
                                      sym::to_string(conv.window.pads_before), conv.groups) +
                          line("input", conv.input) + line("weight", conv.weight) + ir::to_string(conv.epilogue);
                 },
                 [](const AttentionKernel& attention) {
                   return fmt::format("attention to keys below {}{}\n", sym::to_string(attention.key_end),
                                      attention.zero_empty_rows ? ", zero if none" : "") +
                          line("q", attention.q) + line("k", attention.k) + line("v", attention.v) +
                          (attention.table_kind == ir::KeyTable::None ? "" : line("table", attention.table)) +
                          " score\n" + ir::to_string(attention.score) + " epilogue\n" +
                          ir::to_string(attention.epilogue);
                 },
                 [](const ScanKernel& scan) {
                   return fmt::format("scan {}\n", ir::info(scan.op).name) + line("input", scan.input) +
                          line("output", scan.output);
                 },
                 [](const SortKernel& sort) {
                   return (sort.descending ? "sort descending\n" : "sort\n") + line("input", sort.input) +
                          line("indices", sort.indices);
                 }},
      kernel.work);
  for (std::size_t slot = 0; slot < kernel.arguments.size(); ++slot) {
    const Argument& argument = kernel.arguments[slot];
    text += fmt::format("  ${}: buffer {}, {} x {}{}\n", slot, argument.buffer, name_of(argument.dtype),
                        sym::to_string(argument.elements), argument.constant ? ", constant" : "");
  }
  for (const std::string& source : kernel.sources) text += "  from " + source + "\n";
  return text;
}

}  // namespace snugrt::compiler
