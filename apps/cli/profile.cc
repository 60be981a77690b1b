#include "profile.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "files.h"
#include "snugrt/memory.h"

namespace snugrt::cli {
namespace {

double floor_seconds(const KernelTime& kernel, const Rates& rates) {
  return std::max(kernel.flops / rates.flops_per_second, kernel.bytes_moved / rates.bytes_per_second);
}

Json describe(const KernelTime& kernel, const Rates& rates) {
  return {{"step", kernel.step},   {"name", kernel.name},        {"sources", kernel.sources},
          {"calls", kernel.calls}, {"seconds", kernel.seconds},  {"floor_seconds", floor_seconds(kernel, rates)},
          {"flops", kernel.flops}, {"bytes", kernel.bytes_moved}};
}

std::string abridged(const std::vector<std::string>& sources) {
  if (sources.size() <= 3) return fmt::format("{}", fmt::join(sources, " "));
  return fmt::format("{} ... {} ({} nodes)", sources.front(), sources.back(), sources.size());
}

}  // namespace

std::vector<KernelTime> profile_kernels(const Engine& engine, std::span<const Tensor> inputs) {
  std::vector<KernelTime> kernels = engine.profile(inputs);
  for (int run = 1; run < 5; ++run) {
    const std::vector<KernelTime> again = engine.profile(inputs);
    for (std::size_t index = 0; index < std::min(kernels.size(), again.size()); ++index) {
      if (again[index].step == kernels[index].step && again[index].seconds < kernels[index].seconds) {
        kernels[index] = again[index];
      }
    }
  }
  return kernels;
}

void print_profile(std::vector<KernelTime> kernels, const Rates& rates) {
  double total = 0;
  double total_floor = 0;
  for (const KernelTime& kernel : kernels) {
    total += kernel.seconds;
    total_floor += floor_seconds(kernel, rates);
  }
  std::sort(kernels.begin(), kernels.end(), [](const auto& a, const auto& b) { return a.seconds > b.seconds; });
  Table table("rrrrrrll");
  table.add({"Step", "Time, us", "Share", "Floor, us", "MFLOP", "Bytes", "Kernel", "Nodes"});
  for (const KernelTime& kernel : kernels) {
    table.add({std::to_string(kernel.step), fmt::format("{:.1f}", kernel.seconds * 1e6),
               fmt::format("{:.1f}%", 100 * kernel.seconds / total),
               fmt::format("{:.1f}", floor_seconds(kernel, rates) * 1e6), fmt::format("{:.1f}", kernel.flops / 1e6),
               format_bytes(kernel.bytes_moved), kernel.name, abridged(kernel.sources)});
  }
  fmt::print(
      "\n{} kernels take {:.3f} ms. Their floor is {:.3f} ms at the measured {:.0f} GFLOP/s and {:.0f} "
      "GB/s.\n",
      kernels.size(), total * 1e3, total_floor * 1e3, rates.flops_per_second / 1e9, rates.bytes_per_second / 1e9);
  table.print();
}

Json describe_profile(const std::vector<KernelTime>& kernels, const Rates& rates) {
  Json described = Json::array();
  for (const KernelTime& kernel : kernels) described.push_back(describe(kernel, rates));
  return {{"flops_per_second", rates.flops_per_second},
          {"bytes_per_second", rates.bytes_per_second},
          {"kernels", described}};
}

void write_trace(const std::string& path, const std::vector<KernelTime>& kernels, const Rates& rates) {
  Json events = Json::array();
  double now = 0;
  for (const KernelTime& kernel : kernels) {
    const double microseconds = kernel.seconds * 1e6;
    events.push_back({{"name", kernel.name},
                      {"ph", "X"},
                      {"ts", now},
                      {"dur", microseconds},
                      {"pid", 0},
                      {"tid", 0},
                      {"args", describe(kernel, rates)}});
    now += microseconds;
  }
  write_file(path, {to_text({{"traceEvents", events}})});
}

}  // namespace snugrt::cli
