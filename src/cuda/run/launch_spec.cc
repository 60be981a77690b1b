#include "cuda/run/launch_spec.h"

#include <charconv>

#include "base/error.h"

namespace snugrt::cuda {
namespace {

constexpr int kMaxParameters = 4096;

// The code is text: the entry's name, then numbers. `field` reads or writes each, so both directions share one layout.
template <typename Field>
void visit_fields(LaunchSpec& spec, Field field) {
  field(spec.module);
  field(spec.threads);
  for (int& extent : spec.cluster) field(extent);
  field(spec.shared_bytes);
  field(spec.overlaps);
  int count = static_cast<int>(spec.parameters.size());
  field(count);
  check(count >= 0 && count <= kMaxParameters, "kernel {} has {} parameters", spec.entry, count);
  spec.parameters.resize(count);
  for (Parameter& parameter : spec.parameters) {
    field(parameter.kind);
    field(parameter.buffer);
    check(parameter.kind <= Parameter::Kind::Im2colMap, "kernel {} has a parameter of unknown kind", spec.entry);
    if (parameter.kind < Parameter::Kind::TiledMap) continue;
    TensorMapFormat& format = parameter.format;
    field(parameter.rank);
    const int least_rank = parameter.kind == Parameter::Kind::Im2colMap ? 3 : 1;
    check(parameter.rank >= least_rank && parameter.rank <= TensorMapFormat::kMaxRank,
          "kernel {} has a tensor map of rank {}", spec.entry, parameter.rank);
    field(format.element_bytes);
    field(format.rounds_to_tf32);
    field(format.swizzle_bytes);
    field(format.l2_promotion_bytes);
    for (int& extent : format.box) field(extent);
    for (int& stride : format.element_strides) field(stride);
  }
}

}  // namespace

int Parameter::value_count() const {
  switch (kind) {
    case Kind::Pointer:
    case Kind::FaultWord:
    case Kind::Stopwatch: return 0;
    case Kind::TiledMap: return 2 * rank;
    case Kind::Im2colMap: return 2 * rank + 2 * (rank - 2);
    default: return 1;
  }
}

std::string encode(const LaunchSpec& spec) {
  LaunchSpec copy = spec;
  std::string code = spec.entry;
  visit_fields(copy, [&](const auto& value) { code += ' ' + std::to_string(static_cast<int>(value)); });
  return code;
}

LaunchSpec decode_launch(std::string_view code) {
  LaunchSpec spec;
  spec.entry = code.substr(0, code.find(' '));
  const char* at = code.data() + spec.entry.size();
  const char* const end = code.data() + code.size();
  visit_fields(spec, [&]<typename T>(T& value) {
    check(at != end, "the launch of kernel {} is cut short", spec.entry);
    int number = 0;
    const auto [next, error] = std::from_chars(at + 1, end, number);
    check(error == std::errc(), "the launch of kernel {} is malformed", spec.entry);
    at = next;
    value = static_cast<T>(number);
  });
  return spec;
}

}  // namespace snugrt::cuda
