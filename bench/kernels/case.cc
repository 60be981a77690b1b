#include "case.h"

#include <algorithm>
#include <numbers>
#include <utility>

#include "base/error.h"
#include "cuda/emit/wgmma_source.h"
#include "ir/body_builder.h"
#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::bench {
namespace {

using compiler::View;
using sym::Expr;
using sym::Shape;

constexpr std::array<std::pair<std::string_view, int Case::*>, 23> kFields{{
    {"type", &Case::type},
    {"groups", &Case::groups},
    {"m", &Case::m},
    {"n", &Case::n},
    {"k", &Case::k},
    {"rank", &Case::rank},
    {"size", &Case::size},
    {"skew", &Case::skew},
    {"taps", &Case::taps},
    {"stride", &Case::stride},
    {"dilation", &Case::dilation},
    {"pad", &Case::pad},
    {"pad_after", &Case::pad_after},
    {"a_transposed", &Case::a_transposed},
    {"b_transposed", &Case::b_transposed},
    {"b_variable", &Case::b_variable},
    {"gap", &Case::gap},
    {"dynamic", &Case::dynamic},
    {"bias", &Case::bias},
    {"residual", &Case::residual},
    {"activation", &Case::activation},
    {"alone", &Case::alone},
    {"count", &Case::count},
}};

DType dtype_of(const Case& c, int slot = kOutput) {
  constexpr std::array kTypes{DType::F16, DType::BF16, DType::F32, DType::F32, DType::F8E4M3FN};
  return kTypes.at(c.type) == DType::F8E4M3FN && slot > kB ? DType::BF16 : kTypes.at(c.type);
}

/// A view whose axis `unit` moves fastest, with `gap` after each of its rows. Also gives its buffer's size.
View view_of(Slot slot, const Shape& shape, std::size_t unit, int gap, Expr& elements) {
  View view{slot, 0, shape, Shape(shape.size(), 1)};
  elements = shape[unit] + gap;
  for (std::size_t i = shape.size(); i-- > 0;) {
    if (i != unit) view.strides[i] = std::exchange(elements, elements * shape[i]);
    if (shape[i] == Expr(1)) view.strides[i] = 0;
  }
  return view;
}

ir::Body epilogue_of(const Case& c, const Shape& extents) {
  const std::vector<Expr> at = sym::loop_variables(extents);
  const Expr position = sym::flatten(at, extents);
  ir::BodyBuilder body;
  ir::Scalar y = body.accumulator();
  if (c.bias != 0) y = y + body.load(kBias, dtype_of(c), {at[2]});
  if (c.residual != 0) y = y + body.load(kResidual, dtype_of(c), {position});
  if (c.activation == 1) y = max(y, 0.0);
  if (c.activation == 2) y = y * 0.5 * (ir::apply(ir::Op::Erf, {y * (std::numbers::sqrt2 / 2)}) + 1.0);
  body.add({.code = ir::Code::Store,
            .stored = dtype_of(c),
            .args = {y.reg(), -1, -1},
            .slot = kOutput,
            .index = {position}});
  return body.finish();
}

class Builder {
 public:
  explicit Builder(const Case& c) : c_(c) {}

  Instance build() && {
    Geometry& geometry = instance_.geometry;
    for (int i = 0; i < 3; ++i) geometry.input[i] = geometry.output[i] = geometry.taps[i] = 1;
    const Shape results = c_.rank == 0 ? matmul() : conv();
    elements_[kBias] = results[2];
    elements_[kResidual] = elements_[kOutput] = sym::product(results);
    for (int slot = 0; slot < kSlots; ++slot) {
      instance_.kernel.arguments.push_back({.buffer = slot,
                                            .dtype = dtype_of(c_, slot),
                                            .elements = elements_.at(slot),
                                            .read = slot != kOutput,
                                            .written = slot == kOutput,
                                            .constant = slot == kBias || (slot == kB && c_.b_variable == 0)});
      instance_.elements.at(slot) = value(elements_.at(slot));
    }
    instance_.kernel.sum_type = dtype_of(c_);
    geometry.rank = c_.rank;
    geometry.groups = c_.groups;
    geometry.m = value(results[1]);
    geometry.n = c_.n;
    geometry.k = c_.k;
    geometry.stride = c_.stride;
    geometry.dilation = c_.dilation;
    geometry.pad = c_.pad;
    geometry.type = c_.type;
    geometry.bias = c_.bias;
    geometry.residual = c_.residual;
    geometry.activation = c_.activation;
    const std::int64_t depth = c_.k * geometry.taps[0] * geometry.taps[1] * geometry.taps[2];
    instance_.flops = 2.0 * static_cast<double>(instance_.elements[kOutput] * depth);
    return std::move(instance_);
  }

 private:
  std::int64_t value(const Expr& e) const { return sym::evaluate(e, instance_.symbols); }

  Expr extent(int size, int dynamic_from) {
    if (c_.dynamic < dynamic_from) return size;
    instance_.symbols.push_back(size);
    return sym::size_symbol(static_cast<int>(instance_.symbols.size()) - 1);
  }

  Shape matmul() {
    const Shape results{c_.groups, extent(c_.m, 1), extent(c_.n, 2)};
    const View a = view_of(kA, {c_.groups, results[1], c_.k}, c_.a_transposed != 0 ? 1 : 2, c_.gap, elements_[kA]);
    const View b = view_of(kB, {c_.groups, c_.k, results[2]}, c_.b_transposed != 0 ? 2 : 1, c_.gap, elements_[kB]);
    instance_.kernel.work = compiler::MatMulKernel{a, b, epilogue_of(c_, results)};
    Geometry& geometry = instance_.geometry;
    geometry.a_group = value(a.strides[0]);
    geometry.a_line = value(a.strides[1]);
    geometry.a_k = value(a.strides[2]);
    geometry.b_group = value(b.strides[0]);
    geometry.b_k = value(b.strides[1]);
    geometry.b_line = value(b.strides[2]);
    return results;
  }

  Shape conv() {
    compiler::ConvKernel conv{.groups = c_.groups, .output = {extent(c_.m, 1)}};
    Shape input = conv.output;
    Shape weight{c_.groups * c_.n};
    for (int i = 0; i < c_.rank; ++i) {
      input.push_back(i == 0 ? extent(c_.size, 2) : c_.size + i * c_.skew);
      weight.emplace_back(c_.taps);
      const int reach = (c_.taps - 1) * c_.dilation + 1;
      conv.output.push_back((input.back() + 2 * c_.pad + c_.pad_after - reach) / c_.stride + 1);
      conv.window.strides.push_back(c_.stride);
      conv.window.dilations.push_back(c_.dilation);
      conv.window.pads_before.emplace_back(c_.pad);
    }
    const Shape results{1, sym::product(conv.output), c_.groups * c_.n};
    input.emplace_back(c_.groups * c_.k);
    weight.emplace_back(c_.k);
    conv.output.push_back(results[2]);
    conv.input = view_of(kA, input, c_.rank + 1, c_.gap, elements_[kA]);
    conv.weight = view_of(kB, weight, c_.b_transposed != 0 ? c_.rank : c_.rank + 1, 0, elements_[kB]);
    conv.epilogue = epilogue_of(c_, results);
    instance_.kernel.work = conv;

    Geometry& geometry = instance_.geometry;
    geometry.a_group = c_.k;
    geometry.a_line = value(conv.input.strides[0]);
    geometry.a_k = 1;
    geometry.b_line = value(conv.weight.strides[0]);
    geometry.b_group = c_.n * geometry.b_line;
    geometry.b_k = value(conv.weight.strides.back());
    for (int i = 0; i < c_.rank; ++i) {
      geometry.a_spatial[i] = value(conv.input.strides[i + 1]);
      geometry.b_spatial[i] = value(conv.weight.strides[i + 1]);
      geometry.input[i] = value(input[i + 1]);
      geometry.output[i] = value(conv.output[i + 1]);
      geometry.taps[i] = c_.taps;
    }
    return results;
  }

  const Case& c_;
  Instance instance_;
  std::array<Expr, kSlots> elements_;
};

}  // namespace

std::string to_string(const Case& c) {
  std::string text;
  for (const auto& [name, field] : kFields) {
    if (c.*field != Case{}.*field) text += fmt::format("{}{}={}", text.empty() ? "" : ",", name, c.*field);
  }
  return text;
}

Case parse_case(std::string_view text) {
  Case c;
  while (!text.empty()) {
    const std::string_view item = text.substr(0, text.find(','));
    const std::size_t equals = item.find('=');
    const auto* found = std::ranges::find(kFields, item.substr(0, equals), &decltype(kFields)::value_type::first);
    check(found != kFields.end() && equals != std::string_view::npos, "'{}' is not a field of a case", item);
    c.*found->second = std::stoi(std::string(item.substr(equals + 1)));
    text.remove_prefix(std::min(item.size() + 1, text.size()));
  }
  return c;
}

Case random_case(std::mt19937& random) {
  const auto between = [&](int low, int high) { return low + static_cast<int>(random() % (high - low + 1)); };
  const auto one_in = [&](int odds) { return between(1, odds) == 1 ? 1 : 0; };
  const int unit = one_in(4) != 0 ? 1 : 8;  // Most cases fit TMA.
  Case c{.type = one_in(2) != 0 ? 0 : between(1, 3), .groups = one_in(4) != 0 ? between(2, 3) : 1};
  c.n = one_in(4) != 0 ? between(1, 300) : 8 * between(1, 48);
  c.gap = one_in(4) * unit;
  c.dynamic = one_in(2) * between(1, 2);
  c.residual = one_in(2);
  c.activation = between(0, 2);
  c.b_transposed = one_in(4);
  if (one_in(2) != 0) {
    c.a_transposed = one_in(4);
    c.m = between(1, one_in(3) != 0 ? 3000 : 100) * (c.a_transposed != 0 ? unit : 1);
    c.k = unit * between(1, 900 / unit);
    if (one_in(5) != 0) {
      c.type = static_cast<int>(cuda::Operand::E4M3);
      c.k *= 2;
      c.gap *= 2;
    }
  } else {
    c.rank = one_in(2) != 0 ? 2 : between(1, 3);
    c.m = between(1, 4);
    c.k = unit * between(1, 20);
    c.taps = between(1, c.rank == 3 ? 3 : 4);
    c.stride = between(1, 2) + one_in(8);
    c.dilation = one_in(3) != 0 ? between(2, c.rank == 3 ? 3 : 9) : 1;
    const int reach = (c.taps - 1) * c.dilation;
    c.pad = between(0, reach);
    c.pad_after = one_in(4);
    c.size = std::max(reach + 1 - 2 * c.pad, 1) + between(0, std::array{0, 900, 50, 9}.at(c.rank));
    c.skew = between(0, 3);
  }
  // A constant in any other layout, or in narrow groups, would be repacked, which only a whole build does.
  c.b_variable = c.b_transposed != 0 || unit == 1 || c.dynamic == 2 || (c.rank > 0 && c.groups > 1) ? 1 : one_in(4);
  return c;
}

Instance instantiate(const Case& c) { return Builder(c).build(); }

}  // namespace snugrt::bench
