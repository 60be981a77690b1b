#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "engine/program.h"
#include "snugrt/options.h"
#include "snugrt/reports.h"

namespace snugrt::api {

/// Finds a model's inputs by name. They outlive it.
class InputNames {
 public:
  explicit InputNames(std::span<const engine::Port> inputs);

  /// Throws Error, listing the inputs, if there is none of that name.
  std::size_t position_of(std::string_view name) const;

 private:
  std::span<const engine::Port> inputs_;
  std::unordered_map<std::string_view, std::size_t> positions_;
};

std::vector<PortInfo> describe(std::span<const engine::Port> ports, std::span<const std::string> symbols);

/// The shape of each input: as given, else as the others fix it, else as hinted. Throws Error if one stays open.
std::vector<Extents> complete_shapes(const engine::Program& program, const Shapes& given, const Shapes& hints);

/// All of a Plan but what concerns weights.
Plan plan_run(const engine::Program& program, std::span<const Extents> input_shapes);

}  // namespace snugrt::api
