#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/program.h"
#include "engine/scratch_layout.h"
#include "snugrt/tensor.h"

namespace snugrt::runtime {

/// All that follows from a run's input shapes.
struct Geometry {
  std::vector<std::int64_t> symbols;
  engine::ScratchLayout scratch;
  std::vector<std::int64_t> sizes;     ///< Of Scratch and Constant buffers, by BufferId.
  std::vector<Extents> output_shapes;  ///< -1 where an extent depends on data.
};

/// Binds symbols from input shapes. Its errors name the input, the axis and the cause.
class ShapeBinder {
 public:
  explicit ShapeBinder(const engine::Program& program) : ShapeBinder(program.inputs, program.symbols) {}
  ShapeBinder(std::span<const engine::Port> inputs, std::span<const std::string> symbols);

  void bind(std::size_t input, const Extents& shape);
  /// The value of a symbol, if an input has bound it.
  std::optional<std::int64_t> value(int symbol) const;
  /// The shape of an input, if the symbols bound so far fix it.
  std::optional<Extents> shape_of(std::size_t input) const;
  /// Checks the program's requirements. Every input has been bound.
  Geometry finish(const engine::Program& program) &&;

 private:
  std::span<const engine::Port> inputs_;
  std::span<const std::string> names_;
  std::vector<std::int64_t> symbols_;
  std::vector<const engine::Port*> bound_by_;
};

}  // namespace snugrt::runtime
