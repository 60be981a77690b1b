// Mends an engine file's checksums, then reads its graph, and loads and plans its program. None of its code runs.

#include <algorithm>
#include <cstring>

#include "api/devices.h"
#include "api/instance.h"
#include "api/ports.h"
#include "base/arithmetic.h"
#include "base/flat.h"
#include "engine/manifest_generated.h"
#include "ir/serialize.h"
#include "memory_file.h"
#include "ops/host_functions.h"

namespace snugrt {
namespace {

/// Follows the layout in docs/engine-files.md, as far as the file allows.
void mend_checksums(std::span<std::uint8_t> file) {
  constexpr std::size_t kHeaderBytes = 40;
  constexpr std::size_t kAlignment = 256;
  std::size_t end = kHeaderBytes;
  // `entry` is a section's size, then its checksum.
  const auto next_section = [&](const void* entry) {
    std::uint64_t size = 0;
    std::memcpy(&size, entry, sizeof size);
    const std::size_t start = std::min(round_up(end, kAlignment), file.size());
    std::fill(file.begin() + end, file.begin() + start, 0);
    end = start + std::min(size, file.size() - start);
    return Bytes(std::as_bytes(file.subspan(start, end - start)), nullptr);
  };
  const auto seal = [](const void* entry, const Bytes& section) {
    const Digest digest = engine::digest_of_contents(section);
    std::memcpy(static_cast<char*>(const_cast<void*>(entry)) + sizeof(std::uint64_t), &digest, sizeof digest);
  };

  if (file.size() < kHeaderBytes) return;
  const void* manifest_entry = &file[kHeaderBytes - sizeof(engine::stored::Section)];
  const Bytes table = next_section(manifest_entry);
  if (const auto* manifest = flat::verified<engine::stored::Manifest>(table.span())) {
    std::vector entries{manifest->graph(), manifest->program()};
    for (const auto* entry : flat::read_each(manifest->weights(), [](const auto* w) { return w->contents(); })) {
      if (entry != nullptr) entries.push_back(entry);
    }
    for (const void* entry : entries) seal(entry, next_section(entry));
  }
  seal(manifest_entry, table);
}

void read_graph(const engine::Image& image) {
  std::vector<ir::SourceWeight> weights;
  for (const engine::Weight& weight : image.weights) {
    weights.push_back({weight.name, weight.dtype, weight.shape, weight.bytes.value_or(Bytes()), weight.baked});
  }
  ir::to_string(ir::deserialize(image.graph, std::move(weights)));
}

/// The instance stays asleep, as waking it would run its recipes.
void load_program(const engine::Image& image) {
  const api::Instance instance({image}, {}, image.target == "cpu" ? &api::managed_device({}) : nullptr);
  const engine::Program& program = instance.program();
  api::describe(program.inputs, program.symbols);
  api::describe(program.outputs, program.symbols);
  instance.plan({});
}

}  // namespace
}  // namespace snugrt

extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** /*arguments*/) {
  snugrt::ops::register_host_functions();
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::vector bytes(data, data + size);
  snugrt::mend_checksums(bytes);
  const snugrt::fuzz::MemoryFile file(bytes.data(), size);
  try {
    const snugrt::engine::Image image = snugrt::engine::read_image(file.path());
    try {
      snugrt::read_graph(image);
    } catch (const snugrt::Error&) {
    }
    snugrt::load_program(image);
  } catch (const snugrt::Error&) {
  }
  return 0;
}
