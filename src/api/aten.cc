#include "snugrt/aten.h"

#include <algorithm>
#include <map>

#include "api/build.h"
#include "import/aten/import.h"

namespace snugrt::aten {

Engine compile(Program program, const CompileOptions& options) {
  ir::Graph graph = import_program(program);
  // Only a new value for a baked weight takes another import, so most engines need not keep the program.
  if (std::ranges::none_of(graph.weights, &ir::SourceWeight::baked)) {
    return api::compile_graph(std::move(graph), options);
  }
  auto reimport = [kept = std::move(program)](std::span<const engine::Weight> weights) {
    std::map<std::string, Bytes> contents;
    for (const engine::Weight& weight : weights) contents[weight.name] = weight.bytes.value();
    return import_program(kept, contents);
  };
  return api::compile_graph(std::move(graph), options, std::move(reimport));
}

std::vector<std::pair<int, std::string>> find_unsupported(const Program& program) { return find_problems(program); }

std::vector<std::string> supported_ops() { return operator_names(); }

}  // namespace snugrt::aten
