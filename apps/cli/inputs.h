#pragma once

#include <string>
#include <vector>

#include "commands.h"
#include "snugrt/engine.h"

namespace snugrt::cli {

/// "1x3x224x224", or "scalar".
Extents parse_shape(std::string_view text);

/// The compile options, with the shapes of --shape.
CompileOptions compile_options(const Arguments& arguments);

/// Options for an engine that is only looked at: they name a target, by default that of the device.
CompileOptions without_allocating(CompileOptions options);

/// Makes the device ready, under --budget.
void prepare_device(const Arguments& arguments);

const PortInfo& find_input(const Engine& engine, std::string_view name);

/// Reads each NAME=FILE.npy of --input. A model with one input needs no name.
NamedTensors read_inputs(const Engine& engine, const std::vector<std::string>& files);

/// A shape for every input: the one given, or else from extents of the same name, the shapes tuned for, or 1.
Shapes complete_shapes(const Engine& engine, Shapes given);

/// Adds the missing inputs to `given`, with seeded floats in ±[0.5, 1) and integers of 1, which are valid as masks
/// and as most indices. Returns all of them on `device`, in the model's order.
std::vector<Tensor> complete_inputs(const Engine& engine, NamedTensors given, Shapes shapes, DeviceId device);

Shapes shapes_of(const Engine& engine, std::span<const Tensor> inputs);

}  // namespace snugrt::cli
