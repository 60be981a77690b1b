#include "api/ports.h"

#include <algorithm>

#include "base/error.h"
#include "engine/steps.h"
#include "runtime/geometry.h"
#include "runtime/managed_device.h"
#include "sym/transform.h"

namespace snugrt::api {

InputNames::InputNames(std::span<const engine::Port> inputs) : inputs_(inputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) positions_.emplace(inputs[i].name, i);
}

std::size_t InputNames::position_of(std::string_view name) const {
  if (const auto found = positions_.find(name); found != positions_.end()) return found->second;
  std::string names;
  for (const engine::Port& input : inputs_) names += fmt::format("{}'{}'", names.empty() ? "" : ", ", input.name);
  fail("the model has no input '{}'; it takes {}", name, names.empty() ? "none" : names);
}

std::vector<PortInfo> describe(std::span<const engine::Port> ports, std::span<const std::string> symbols) {
  std::vector<PortInfo> described;
  for (const engine::Port& port : ports) {
    PortInfo& info = described.emplace_back(PortInfo{port.name, port.dtype});
    for (const sym::Expr& extent : port.shape) {
      info.shape.push_back(extent.constant().value_or(-1));
      info.labels.push_back(sym::to_string(extent, symbols));
    }
  }
  return described;
}

std::vector<Extents> complete_shapes(const engine::Program& program, const Shapes& given, const Shapes& hints) {
  runtime::ShapeBinder binder(program);
  const InputNames names(program.inputs);
  for (const auto& [name, shape] : given) binder.bind(names.position_of(name), shape);
  for (const auto& [name, shape] : hints) {
    const std::size_t input = names.position_of(name);
    if (!binder.shape_of(input)) binder.bind(input, shape);
  }
  std::vector<Extents> shapes;
  for (std::size_t i = 0; i < program.inputs.size(); ++i) {
    const std::optional<Extents> shape = binder.shape_of(i);
    if (!shape) {
      fail("a plan needs the shape of input '{}', which is {}", program.inputs[i].name,
           sym::to_string(program.inputs[i].shape, program.symbols));
    }
    shapes.push_back(*shape);
  }
  return shapes;
}

Plan plan_run(const engine::Program& program, std::span<const Extents> input_shapes) {
  Plan plan;
  runtime::ShapeBinder binder(program);
  for (std::size_t i = 0; i < input_shapes.size(); ++i) {
    binder.bind(i, input_shapes[i]);
    plan.input_bytes += runtime::tensor_bytes(program.inputs[i].dtype, input_shapes[i]);
  }
  const runtime::Geometry geometry = std::move(binder).finish(program);
  plan.output_shapes = geometry.output_shapes;
  for (std::size_t i = 0; i < program.outputs.size(); ++i) {
    const Extents& shape = plan.output_shapes[i];
    if (program.buffers[program.outputs[i].buffer].kind == engine::BufferKind::Output &&
        std::find(shape.begin(), shape.end(), -1) == shape.end()) {
      plan.output_bytes += runtime::tensor_bytes(program.outputs[i].dtype, shape);
    }
  }
  const engine::ScratchPeak peak = engine::scratch_lower_bound(program, geometry.symbols);
  plan.scratch_bytes = geometry.scratch.bytes;
  plan.lower_bound_bytes = peak.bytes;
  plan.peak_step = peak.step;
  plan.peak_bytes = plan.scratch_bytes + plan.input_bytes + plan.output_bytes;
  for (const engine::BufferId id : program.scratch_order) {
    const engine::Buffer& buffer = program.buffers[id];
    plan.buffers.push_back({buffer.name, sym::evaluate(buffer.bytes, geometry.symbols), geometry.scratch.offsets[id],
                            buffer.first_step, buffer.last_step});
  }
  engine::for_each_step(program.steps, [&](const engine::Step& step, int) {
    plan.depends_on_data |= std::holds_alternative<engine::Allocate>(step.action);
  });
  return plan;
}

}  // namespace snugrt::api
