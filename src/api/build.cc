#include "api/build.h"

#include "api/devices.h"
#include "api/load.h"
#include "api/ports.h"
#include "base/error.h"
#include "base/mapped_file.h"
#include "base/process.h"
#include "compiler/compile.h"
#include "cpu/emit/target.h"
#include "cuda/emit/target.h"
#include "engine/cache.h"
#include "engine/program_codec.h"
#include "ir/serialize.h"
#include "runtime/geometry.h"
#include "snugrt/cache.h"

namespace snugrt::api {
namespace {

compiler::Precision precision_named(const std::string& name) {
  using enum compiler::Precision;
  if (name.empty()) return Model;
  if (name == "fp32") return Fp32;
  if (name == "fp16") return Fp16;
  if (name == "bf16") return Bf16;
  if (name == "fp8") return Fp8;
  fail("unknown precision '{}'; the choices are fp32, fp16, bf16 and fp8", name);
}

/// For the options' target or, if they name none, their device. Throws Error for an unknown name.
std::unique_ptr<compiler::Target> make_target(const CompileOptions& options) {
  const DeviceId device = options.target.empty() ? DeviceId::parse(options.device) : DeviceId{};
  if (options.target.empty() ? device.is_cpu() : options.target == "cpu") return cpu::make_target();
  if (!options.target.empty()) return cuda::make_target(cuda::gpu_named(options.target));
  const auto allocate = [device, owner = options.name](std::int64_t bytes) {
    runtime::ManagedDevice& gpu = managed_device(device);
    auto block =
        std::make_shared<memory::Block>(gpu.allocate_temporary(bytes, gpu.ledger().open_account(owner, "tuning")));
    return std::shared_ptr<std::byte>(block->data(), [block, &gpu](std::byte* /*address*/) {
      *block = {};
      gpu.ledger().trim();
    });
  };
  const std::string folder = options.cache ? cache_folder(options.cache_dir) : "";
  return cuda::make_target(cuda::gpu_at(device.ordinal), {options.tuning_seconds, folder, allocate});
}

std::string target_for(const CompileOptions& options) {
  if (!options.target.empty()) return make_target(options)->name();
  return managed_device(DeviceId::parse(options.device)).device().target();
}

std::map<int, std::int64_t> hints_for(const ir::Graph& graph, const Shapes& shapes) {
  std::vector<engine::Port> inputs;
  for (std::size_t i = 0; i < graph.input_names.size(); ++i) {
    const ir::TensorType& type = graph.types[graph.main.parameters[i]];
    inputs.push_back({graph.input_names[i], type.dtype, type.shape});
  }
  runtime::ShapeBinder binder(inputs, graph.symbols);
  const InputNames names(inputs);
  for (const auto& [name, shape] : shapes) binder.bind(names.position_of(name), shape);
  std::map<int, std::int64_t> hints;
  for (int symbol = 0; symbol < graph.symbols.size(); ++symbol) {
    if (const auto value = binder.value(symbol)) hints[symbol] = *value;
  }
  return hints;
}

/// Gives `image` its program, and returns why it had to be compiled, if it had. `graph` is what image.graph holds.
std::string obtain_program(engine::Image& image, const ir::Graph& graph, const CompileOptions& options) {
  const compiler::Options compiling{.precision = precision_named(image.settings.precision),
                                    .hints = hints_for(graph, image.settings.shapes),
                                    .fuse = image.settings.fusion,
                                    .dump_dir = options.dump_dir};
  for (engine::Weight& weight : image.weights) {
    if (weight.baked) engine::seal({&weight, 1}, /*recheck=*/false);
  }
  check(options.tuning_seconds >= 0, "the time for tuning cannot be {}", options.tuning_seconds);
  image.tuning_seconds = options.target.empty() && image.target != "cpu" ? options.tuning_seconds : 0;
  image.build = build_identity();
  const engine::CacheSlot slot(options.cache_dir, image);
  const bool use_cache = options.cache && options.dump_dir.empty();
  std::string miss_reason = "the cache is not in use";
  if (const auto entry = use_cache ? slot.find(miss_reason) : std::nullopt) {
    image.program = entry->program;
    image.tuning_seconds = entry->tuning_seconds;
    return {};
  }
  image.program = engine::encode(compiler::compile(graph, *make_target(options), *cpu::make_target(), compiling));
  if (use_cache) slot.store();
  return miss_reason;
}

}  // namespace

Built build(ir::Graph graph, const CompileOptions& options) {
  Built built{{.name = options.name,
               .settings = {options.precision, options.shapes, options.fusion},
               .target = target_for(options),
               .graph = ir::serialize(graph)}};
  for (const ir::SourceWeight& weight : graph.weights) {
    built.image.weights.push_back({weight.name, weight.dtype, weight.shape, weight.baked, weight.bytes});
    release_pages(weight.bytes.span());  // Parsing the file around them brought them in.
  }
  built.miss_reason = obtain_program(built.image, graph, options);
  graph = {};
  return built;
}

Built rebuild_if_stale(engine::Image image, const CompileOptions& options) {
  const std::string target = target_for(options);
  std::string cause = why_stale(image, target);
  if (cause.empty() && options.dump_dir.empty()) return {std::move(image)};
  if (cause.empty()) cause = "a dump was asked for";

  std::vector<ir::SourceWeight> weights;
  for (const engine::Weight& weight : image.weights) {
    weights.push_back({weight.name, weight.dtype, weight.shape, weight.bytes.value_or(Bytes()), weight.baked});
  }
  image.target = target;
  try {
    const bool compiled = !obtain_program(image, ir::deserialize(image.graph, std::move(weights)), options).empty();
    return {std::move(image), compiled ? cause : ""};
  } catch (const Error& error) {
    fail("'{}' has to be compiled again, as {}, but that failed: {}", options.name, cause, error.what());
  }
}

}  // namespace snugrt::api
