#include "inputs.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <random>

#include "../common/shapes.h"
#include "npy.h"
#include "output.h"
#include "snugrt/memory.h"

namespace snugrt::cli {
namespace {

struct BitPattern {
  std::uint64_t fixed = 0;
  std::uint64_t random = 0;
};

BitPattern sample_pattern(DType dtype) {
  switch (dtype) {
    case DType::F16: return {0x3800, 0x83ff};
    case DType::BF16: return {0x3f00, 0x807f};
    case DType::F32: return {0x3f00'0000, 0x807f'ffff};
    case DType::F64: return {0x3fe0'0000'0000'0000, 0x800f'ffff'ffff'ffff};
    default: return {1, 0};
  }
}

Tensor sample_tensor(DType dtype, const Extents& shape) {
  Tensor tensor = Tensor::allocate(dtype, shape);
  const BitPattern pattern = sample_pattern(dtype);
  const std::size_t size = size_of(dtype);
  std::mt19937_64 random;
  for (std::int64_t offset = 0; offset < tensor.bytes(); offset += size) {
    const std::uint64_t bits = pattern.fixed | (random() & pattern.random);
    std::memcpy(tensor.as<char>() + offset, &bits, size);
  }
  return tensor;
}

/// Notes the extents that `shapes` gives to labels that have none yet.
void learn_labels(const Engine& engine, const Shapes& shapes, std::map<std::string, std::int64_t>& extents) {
  for (const auto& [name, shape] : shapes) {
    const PortInfo& port = find_input(engine, name);
    for (std::size_t axis = 0; axis < std::min(shape.size(), port.shape.size()); ++axis) {
      extents.try_emplace(port.labels[axis], shape[axis]);
    }
  }
}

}  // namespace

Extents parse_shape(std::string_view text) {
  if (std::optional<Extents> shape = apps::parse_shape(text)) return *std::move(shape);
  throw UsageError(fmt::format("'{}' is not a shape such as 1x3x224x224", text));
}

CompileOptions compile_options(const Arguments& arguments) {
  CompileOptions options = arguments.options;
  for (const std::string& text : arguments.shapes) {
    const std::size_t equals = text.rfind('=');
    if (equals == std::string::npos) throw UsageError(fmt::format("--shape takes NAME=1x3x224x224, not '{}'", text));
    if (!options.shapes.emplace(text.substr(0, equals), parse_shape(text.substr(equals + 1))).second) {
      throw UsageError(fmt::format("--shape gives '{}' twice", text.substr(0, equals)));
    }
  }
  return options;
}

CompileOptions without_allocating(CompileOptions options) {
  if (options.target.empty()) options.target = target_of(options.device);
  return options;
}

void prepare_device(const Arguments& arguments) {
  shrink_gpu_context(arguments.options.device);
  if (!arguments.budget.empty()) set_budget(parse_bytes(arguments.budget), arguments.options.device);
}

const PortInfo& find_input(const Engine& engine, std::string_view name) {
  std::string known;
  for (const PortInfo& port : engine.inputs()) {
    if (port.name == name) return port;
    known += fmt::format("{}'{}'", known.empty() ? "" : ", ", port.name);
  }
  throw Error(
      fmt::format("{} has no input '{}'; its inputs are {}", engine.name(), name, known.empty() ? "none" : known));
}

NamedTensors read_inputs(const Engine& engine, const std::vector<std::string>& files) {
  NamedTensors inputs;
  for (const std::string& text : files) {
    const std::size_t equals = text.find('=');
    std::error_code missing;
    // A file's own name may hold the sign, as "lr=0.1.npy" does.
    const bool named = equals != std::string::npos && !std::filesystem::is_regular_file(text, missing);
    if (!named && engine.inputs().size() != 1) {
      throw UsageError(fmt::format("--input takes NAME=FILE.npy, not '{}'", text));
    }
    const PortInfo& port = named ? find_input(engine, text.substr(0, equals)) : engine.inputs().front();
    inputs.emplace_back(port.name, read_npy(named ? text.substr(equals + 1) : text, port.dtype));
  }
  return inputs;
}

Shapes complete_shapes(const Engine& engine, Shapes given) {
  std::map<std::string, std::int64_t> extents;
  learn_labels(engine, given, extents);
  learn_labels(engine, engine.tuned_shapes(), extents);
  for (const PortInfo& port : engine.inputs()) {
    Extents shape = port.shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] < 0) shape[axis] = extents.try_emplace(port.labels[axis], 1).first->second;
    }
    given.try_emplace(port.name, shape);
  }
  return given;
}

std::vector<Tensor> complete_inputs(const Engine& engine, NamedTensors given, Shapes shapes, DeviceId device) {
  for (const auto& [name, tensor] : given) {
    const Extents& asked = shapes.try_emplace(name, tensor.shape()).first->second;
    if (asked != tensor.shape()) {
      throw UsageError(fmt::format("--shape gives '{}' as {}, but its file holds {}", name, format_shape(asked),
                                   format_shape(tensor.shape())));
    }
  }
  shapes = complete_shapes(engine, std::move(shapes));
  engine.plan(shapes);  // Refuses a wrong shape before any memory is spent on it.
  for (const PortInfo& port : engine.inputs()) {
    if (std::none_of(given.begin(), given.end(), [&](const auto& input) { return input.first == port.name; })) {
      given.emplace_back(port.name, sample_tensor(port.dtype, shapes.at(port.name)));
    }
  }
  std::vector<Tensor> inputs = engine.order_inputs(given);
  for (Tensor& input : inputs) input = input.to(device);
  return inputs;
}

Shapes shapes_of(const Engine& engine, std::span<const Tensor> inputs) {
  Shapes shapes;
  for (std::size_t index = 0; index < inputs.size(); ++index)
    shapes[engine.inputs()[index].name] = inputs[index].shape();
  return shapes;
}

}  // namespace snugrt::cli
