#pragma once

#include <span>
#include <vector>

#include "output.h"
#include "rates.h"

namespace snugrt::cli {

/// Each kernel's shortest time over a few runs.
std::vector<KernelTime> profile_kernels(const Engine& engine, std::span<const Tensor> inputs);

/// The kernels, slowest first, each against its floor.
void print_profile(std::vector<KernelTime> kernels, const Rates& rates);
Json describe_profile(const std::vector<KernelTime>& kernels, const Rates& rates);

/// For Perfetto and chrome://tracing. Only the kernels' durations are known, so they are laid end to end.
void write_trace(const std::string& path, const std::vector<KernelTime>& kernels, const Rates& rates);

}  // namespace snugrt::cli
