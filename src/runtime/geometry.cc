#include "runtime/geometry.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/managed_device.h"
#include "sym/transform.h"

namespace snugrt::runtime {

ShapeBinder::ShapeBinder(std::span<const engine::Port> inputs, std::span<const std::string> symbols)
    : inputs_(inputs), names_(symbols), symbols_(symbols.size()), bound_by_(symbols.size()) {}

void ShapeBinder::bind(std::size_t input, const Extents& shape) {
  const engine::Port& port = inputs_[input];
  const auto refuse = [&](const std::string& why) {
    fail("input '{}' has shape {}, but the model takes {}{}", port.name, to_string(shape),
         sym::to_string(port.shape, names_), why);
  };
  if (shape.size() != port.shape.size()) refuse("");
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < 0 || shape[axis] > sym::kMaxSize) refuse(", and no extent can be negative or above 2^40");
    const sym::Atom* symbol = port.shape[axis].as_atom();
    if (symbol == nullptr) {
      if (shape[axis] != port.shape[axis].offset()) refuse("");
    } else if (bound_by_[symbol->id] == nullptr) {
      bound_by_[symbol->id] = &port;
      symbols_[symbol->id] = shape[axis];
    } else if (shape[axis] != symbols_[symbol->id]) {
      refuse(fmt::format(", and input '{}' has made {} {}", bound_by_[symbol->id]->name, names_[symbol->id],
                         symbols_[symbol->id]));
    }
  }
}

std::optional<std::int64_t> ShapeBinder::value(int symbol) const {
  return bound_by_[symbol] != nullptr ? std::optional(symbols_[symbol]) : std::nullopt;
}

std::optional<Extents> ShapeBinder::shape_of(std::size_t input) const {
  Extents shape;
  for (const sym::Expr& extent : inputs_[input].shape) {
    const auto known = extent.is_constant() ? extent.constant() : value(extent.as_atom()->id);
    if (!known) return std::nullopt;
    shape.push_back(*known);
  }
  return shape;
}

Geometry ShapeBinder::finish(const engine::Program& program) && {
  for (const engine::Require& requirement : program.requirements) {
    if (sym::evaluate(requirement.condition, symbols_) != 0) continue;
    std::string shapes;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      shapes += fmt::format("{}{} {}", i > 0 ? ", " : "", inputs_[i].name, to_string(*shape_of(i)));
    }
    fail("{} (input shapes: {})", requirement.message, shapes);
  }
  Geometry geometry{.scratch = engine::lay_out_scratch(program, symbols_)};
  for (const engine::Buffer& buffer : program.buffers) {
    const bool planned = buffer.kind == engine::BufferKind::Scratch || buffer.kind == engine::BufferKind::Constant;
    geometry.sizes.push_back(planned ? sym::evaluate(buffer.bytes, symbols_) : 0);
  }
  for (const engine::Port& port : program.outputs) {
    Extents& shape = geometry.output_shapes.emplace_back();
    for (const sym::Expr& extent : port.shape) {
      bool known = true;
      sym::for_each_leaf(extent, [&](const sym::Atom& atom) { known &= bound_by_[atom.id] != nullptr; });
      shape.push_back(known ? sym::evaluate(extent, symbols_) : -1);
      check(!known || shape.back() >= 0, "the inputs are too small: output '{}' would have a negative extent",
            port.name);
    }
  }
  geometry.symbols = std::move(symbols_);
  return geometry;
}

}  // namespace snugrt::runtime
