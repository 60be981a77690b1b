#include "cuda/emit/kernel_source.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "sym/shape.h"

namespace snugrt::cuda {
namespace {

using Kind = Parameter::Kind;

bool fits_int(const Expr& value) {
  const sym::Range range = value.range();
  return range.min > std::numeric_limits<int>::min() && range.max <= std::numeric_limits<int>::max();
}

}  // namespace

std::string_view storage_type(DType dtype) {
  switch (dtype) {
    case DType::I8: return "signed char";
    case DType::I16: return "short";
    case DType::U16: return "u16";
    case DType::I32: return "int";
    case DType::U32: return "u32";
    case DType::I64: return "i64";
    case DType::U64: return "u64";
    case DType::F16: return "snug::f16";
    case DType::BF16: return "snug::bf16";
    case DType::F32: return "float";
    case DType::F64: return "double";
    default: return "u8";
  }
}

KernelSource::KernelSource(Context& context, std::string entry) : context_(context), scopes_(1) {
  spec_.entry = std::move(entry);
  include("scalar.cuh");
}

int KernelSource::buffer_position(const Argument& argument) {
  if (argument.constant) {
    context_.constant_bytes[argument.buffer] = argument.elements * static_cast<std::int64_t>(size_of(argument.dtype));
  }
  std::vector<engine::BufferUse>& uses = launch_.buffers;
  auto use = std::ranges::find(uses, argument.buffer, &engine::BufferUse::buffer);
  if (use == uses.end()) use = uses.insert(use, {argument.buffer});
  use->written = use->written || argument.written;
  return static_cast<int>(use - uses.begin());
}

std::string KernelSource::parameter(std::string_view type, const Parameter& parameter, std::vector<Expr> values) {
  std::size_t position = 0;
  for (; position < values_.size(); ++position) {
    if (spec_.parameters[position] == parameter && values_[position] == values && types_[position] == type) break;
  }
  if (position == values_.size()) {
    spec_.parameters.push_back(parameter);
    values_.push_back(std::move(values));
    types_.emplace_back(type);
  }
  return fmt::format("p{}", position);
}

std::string KernelSource::pointer(const Argument& argument) {
  return parameter(fmt::format("{}{}*", argument.written ? "" : "const ", storage_type(argument.dtype)),
                   {Kind::Pointer, buffer_position(argument)}, {});
}

std::string KernelSource::integer(const Expr& value) {
  if (fits_int(value)) return int32(value);
  if (const auto constant = value.constant()) return fmt::format("i64({}ULL)", static_cast<std::uint64_t>(*constant));
  return parameter("i64", {Kind::Int64}, {value});
}

std::string KernelSource::int32(const Expr& value) {
  if (value.is_constant() && fits_int(value))
    return fmt::format(fmt::runtime(value.offset() < 0 ? "({})" : "{}"), value.offset());
  return opaque_int32(value);
}

std::string KernelSource::opaque_int32(const Expr& value) { return parameter("int", {Kind::Int32}, {value}); }

std::string KernelSource::divisor(const Expr& value, bool wide) {
  return wide ? parameter("snug::Divisor64", {Kind::Divisor64}, {value})
              : parameter("snug::Divisor32", {Kind::Divisor32}, {value});
}

std::string KernelSource::tensor_map(const TensorMap& map) {
  include("ptx_sm90.cuh");
  const Parameter description{map.lower_corner.empty() ? Kind::TiledMap : Kind::Im2colMap,
                              buffer_position(map.argument), static_cast<int>(map.extents.size()), map.format};
  std::vector<Expr> values{map.byte_offset};
  for (const Shape* part : {&map.extents, &map.byte_strides, &map.lower_corner, &map.upper_corner}) {
    values.insert(values.end(), part->begin(), part->end());
  }
  invariant(values.size() == description.value_count(), "a tensor map's lists agree with its rank");
  return parameter("const __grid_constant__ ptx::TensorMap", description, std::move(values));
}

std::string KernelSource::fault_word() { return parameter("u32*", {Kind::FaultWord}, {}); }

void KernelSource::include(std::string_view header) {
  const std::string directive = fmt::format("#include \"{}\"\n", header);
  if (preamble_.find(directive) == std::string::npos) preamble_ += directive;
}

void KernelSource::declare(std::string_view text) { (preamble_ += text) += '\n'; }

void KernelSource::append(std::string_view text) { (body_.append(2 * scopes_.size(), ' ') += text) += '\n'; }

void KernelSource::open(std::string_view head) {
  line("{} {{", head);
  scopes_.emplace_back();
}

void KernelSource::close(std::string_view tail) {
  scopes_.pop_back();
  line("}}{}", tail);
}

std::string KernelSource::let(std::string_view type, const std::string& value) {
  std::string key = fmt::format("{} {}", type, value);
  for (const auto& scope : scopes_) {
    if (const auto found = scope.find(key); found != scope.end()) return found->second;
  }
  std::string name = fresh_name("v");
  line("const {} {} = {};", type, name, value);
  scopes_.back().emplace(std::move(key), name);
  return name;
}

std::string KernelSource::fresh_name(std::string_view prefix) { return fmt::format("{}{}", prefix, names_++); }

engine::Launch KernelSource::finish(const LaunchShape& shape) {
  invariant(scopes_.size() == 1, "every scope of a kernel is closed");
  const std::string times = parameter("u64*", {Kind::Stopwatch}, {});
  // It comes last, with no buffer and no bytes, for plan_prefetches to fill in.
  const std::string prefetch = parameter("snug::Prefetch", {Kind::Prefetch}, {0});

  std::string parameters;
  launch_.parameters.assign(shape.grid.begin(), shape.grid.end());
  for (std::size_t i = 0; i < types_.size(); ++i) {
    parameters += fmt::format("{}\n    {} p{}", i == 0 ? "" : ",", types_[i], i);
    launch_.parameters.insert(launch_.parameters.end(), values_[i].begin(), values_[i].end());
  }
  spec_.module = context_.modules.add(
      fmt::format("{}\nextern \"C\" __global__ void __launch_bounds__({}, {}) {}({}) {{\n"
                  "  const snug::Stopwatch stopwatch({});\n  const snug::Prefetch& prefetch = {};\n{}{}}}\n",
                  preamble_, shape.threads, shape.min_blocks_per_multiprocessor, spec_.entry, parameters, times,
                  prefetch, shape.places_prefetch ? "" : "  prefetch.start();\n", body_));
  spec_.threads = shape.threads;
  spec_.cluster = shape.cluster;
  spec_.shared_bytes = shape.shared_bytes;
  // A kernel of many waves gains more from its cache than from an early start.
  const Gpu& gpu = context_.gpu;
  const std::int64_t threads = context_.emission.hinted(sym::product(shape.grid)) * shape.threads;
  const bool brief = threads <= std::int64_t{gpu.multiprocessors} * gpu.threads_per_multiprocessor;
  spec_.overlaps = gpu.has_dependent_launch() && (brief || shape.shared_bytes > 0);
  launch_.code = encode(spec_);
  launch_.name = spec_.entry;
  return std::move(launch_);
}

}  // namespace snugrt::cuda
