#pragma once

#include <vector>

#include "base/bytes.h"
#include "ir/graph.h"

namespace snugrt::ir {

/// All of `graph` but its list of weights, in the form of graph.fbs. Equal graphs give equal bytes.
Bytes serialize(const Graph& graph);

/// The inverse, verified. `bytes` is 8-byte aligned. Throws Error if it is malformed or from a later release.
Graph deserialize(const Bytes& bytes, std::vector<SourceWeight> weights);

}  // namespace snugrt::ir
