#pragma once

#include <functional>
#include <string_view>

#include "host.h"

namespace snugrt::ort {

using Declined = std::function<void(Ort::ConstNode node, std::string_view reason)>;

/// The nodes that SnugRT can run, in few groups, each of which can become one node without making a cycle.
std::vector<Nodes> supported_groups(Ort::ConstGraph graph, const Declined& declined);

}  // namespace snugrt::ort
