#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "ir/graph.h"
#include "snugrt/aten.h"

namespace snugrt::aten {

/// Throws Error naming the first node that cannot be imported. `contents` stand in for the weights of those names.
ir::Graph import_program(const Program& program, const std::map<std::string, Bytes>& contents = {});

/// Every node that cannot be imported, by position, with the reason.
std::vector<std::pair<int, std::string>> find_problems(const Program& program);

std::vector<std::string> operator_names();

}  // namespace snugrt::aten
