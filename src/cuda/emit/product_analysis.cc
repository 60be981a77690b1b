#include "cuda/emit/product_analysis.h"

#include <algorithm>
#include <array>
#include <functional>
#include <optional>

#include "base/arithmetic.h"
#include "compiler/faults.h"
#include "compiler/packable.h"
#include "cuda/emit/body_printer.h"
#include "cuda/emit/index_printer.h"
#include "cuda/emit/product_forms.h"
#include "ir/dependence.h"
#include "ops/views.h"
#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::cuda {
namespace {

bool divides(std::int64_t divisor, const Expr& e) { return e % divisor == Expr(0); }
bool is_one(const Expr& e) { return e == Expr(1); }
int element_bytes(const Argument& argument) { return static_cast<int>(size_of(argument.dtype)); }

/// The largest power of two, up to `most`, that divides all the values.
int common_width(int most, const Shape& values) {
  for (const Expr& value : values) most = alignment_of(value, most);
  return most;
}

/// Whether rows along the last axis are contiguous and start at multiples of 16 bytes.
bool has_aligned_rows(const Kernel& kernel, const View& view) {
  Shape steps(view.strides.begin(), view.strides.end() - 1);
  steps.push_back(view.offset);
  const int width = kVectorBytes / element_bytes(kernel.arguments[view.argument]);
  return is_one(view.strides.back()) && common_width(width, steps) == width;
}

/// A dense copy of `arrange`(a constant) as `shape`, with the rows of its last axis padded to a multiple of
/// `row_multiple`.
std::pair<Argument, Shape> pack(Context& context, const Kernel& kernel, const View& view, const Shape& shape,
                                std::int64_t row_multiple,
                                const std::function<ir::Value(ir::Value)>& arrange = std::identity()) {
  Shape padded = shape;
  padded.back() = sym::round_up(shape.back(), row_multiple);
  Shape after(shape.size(), 0);
  after.back() = padded.back() - shape.back();
  const Argument packed = context.emission.derive_constant(kernel, view, [&](ir::Value x) {
    return ops::pad(ops::reshape(arrange(x), shape), Shape(shape.size(), 0), after);
  });
  return {packed, sym::dense_strides(padded)};
}

/// `view` is [groups, lines, k].
ProductOperand matrix_operand(Context& context, const Kernel& kernel, View view) {
  if (view.strides[0] == Expr(0)) view.shape[0] = 1;
  ProductOperand operand{kernel.arguments[view.argument], view.offset};
  Shape strides = view.strides;
  if (is_packable(operand.argument, view) && !has_aligned_rows(kernel, view)) {
    std::tie(operand.argument, strides) =
        pack(context, kernel, view, view.shape, kVectorBytes / element_bytes(operand.argument));
    operand.offset = 0;
  }
  operand.group = is_one(view.shape[0]) ? 0 : strides[0];
  operand.line = strides[1];
  operand.k = is_one(view.shape[2]) ? 1 : strides[2];
  return operand;
}

Product analyze(Context& context, const Kernel& kernel, const compiler::MatMulKernel& matmul) {
  View b = matmul.b;
  std::swap(b.shape[1], b.shape[2]);
  std::swap(b.strides[1], b.strides[2]);
  return {.groups = matmul.a.shape[0],
          .m = matmul.a.shape[1],
          .n = b.shape[1],
          .k = b.shape[2],
          .a = matrix_operand(context, kernel, matmul.a),
          .b = matrix_operand(context, kernel, b),
          .epilogue = &matmul.epilogue,
          .epilogue_extents = {matmul.a.shape[0], matmul.a.shape[1], b.shape[1]}};
}

/// Makes the last axis's taps part of K, where each window is one run of memory.
bool fold_last_axis(Product& product) {
  ConvAxis& axis = product.axes.back();
  const std::optional<std::int64_t> channels = product.k.constant();
  if (!channels || *channels * element_bytes(product.a.argument) > kNarrowPixelBytes || !is_one(product.groups) ||
      axis.dilation != 1 || axis.pad != Expr(0) || product.a.spatial.back() != product.k ||
      !sym::proves_less_equal((axis.output - 1) * axis.stride + axis.taps, axis.input)) {
    return false;
  }
  product.k *= axis.taps;
  product.a.spatial.back() *= axis.stride;
  axis = {.input = axis.output, .output = axis.output, .taps = 1};
  return true;
}

Product analyze(Context& context, const Kernel& kernel, const compiler::ConvKernel& conv) {
  const View& input = conv.input;
  const View& weight = conv.weight;
  const auto spatial = [](const Shape& all) { return Shape(all.begin() + 1, all.end() - 1); };
  const bool packable = is_packable(kernel.arguments[weight.argument], weight);
  const std::int64_t pixel_bytes =
      weight.shape.back().constant().value_or(0) * element_bytes(kernel.arguments[input.argument]);
  const std::int64_t joined = packable ? groups_to_join(conv.groups, pixel_bytes) : 1;
  const std::int64_t groups = conv.groups / joined;
  Product product{.groups = groups,
                  .m = conv.output.front() * sym::product(spatial(conv.output)),
                  .n = conv.output.back() / groups,
                  .k = weight.shape.back() * joined,
                  .images = conv.output.front(),
                  .epilogue = &conv.epilogue};
  product.has_gaps = joined > 1 || (conv.groups == 1 && is_float(kernel.arguments[input.argument].dtype) &&
                                    pixel_bytes > 0 && pixel_bytes <= kNarrowPixelBytes);
  product.epilogue_extents = {1, product.m, conv.output.back()};
  product.a = {kernel.arguments[input.argument],
               input.offset,
               groups > 1 ? product.k : 0,
               input.strides[0],
               1,
               spatial(input.strides)};
  for (std::size_t i = 0; i < conv.window.strides.size(); ++i) {
    product.axes.push_back({input.shape[i + 1], conv.output[i + 1], weight.shape[i + 1], conv.window.strides[i],
                            conv.window.dilations[i], conv.window.pads_before[i]});
  }

  product.b = {kernel.arguments[weight.argument], weight.offset};
  Shape strides = weight.strides;
  if (packable) {
    const bool folded = fold_last_axis(product);
    Shape shape{weight.shape.front()};
    for (const ConvAxis& axis : product.axes) shape.push_back(axis.taps);
    shape.push_back(product.k);
    // Groups too narrow for TMA gain more from dense taps than from aligned ones.
    const int row_multiple = groups > 1 ? 1 : kVectorBytes / element_bytes(product.b.argument);
    if (folded || joined > 1 || !has_aligned_rows(kernel, weight) || weight.strides != sym::dense_strides(shape)) {
      std::tie(product.b.argument, strides) = pack(context, kernel, weight, shape, row_multiple, [&](ir::Value w) {
        return joined > 1 ? block_diagonal(w, conv.groups, joined) : w;
      });
      product.b.offset = 0;
    }
  }
  product.b.line = strides.front();
  product.b.group = groups > 1 ? product.n * strides.front() : 0;
  product.b.k = is_one(product.k) ? 1 : strides.back();
  product.b.spatial = spatial(strides);
  return product;
}

/// Whether each tap of the weights lies `step` after the last.
bool has_even_taps(const Product& product, Expr step) {
  for (std::size_t i = product.axes.size(); i-- > 0;) {
    if (!is_one(product.axes[i].taps) && product.b.spatial[i] != step) return false;
    step *= product.axes[i].taps;
  }
  return true;
}

struct Access {
  OperandAccess copies;
  bool fits_tma = false;
};

Access access_of(const ProductOperand& operand, const Expr& lines, const Expr& depth) {
  const bool along_k = is_one(operand.k) || !is_one(operand.line) || !operand.spatial.empty();
  Shape steps = operand.spatial;
  steps.insert(steps.end(), {operand.offset, operand.group, along_k ? operand.line : operand.k});
  const int most = kVectorBytes / element_bytes(operand.argument);
  const int aligned = is_one(along_k ? operand.k : operand.line) ? common_width(most, steps) : 1;
  return {.copies = {along_k, common_width(aligned, {along_k ? depth : lines}), operand.argument.constant},
          .fits_tma = aligned == most && (along_k || element_bytes(operand.argument) == 2) &&
                      std::ranges::all_of(steps, sym::proves_non_negative)};
}

/// Finds the corner that gives an im2col map the axis's count of windows, if the hardware can hold the axis.
bool fit_im2col(ConvAxis& axis, int rank, const compiler::Emission& emission) {
  constexpr std::array<int, 3> kFieldBits{16, 8, 5};
  const std::int64_t limit = std::int64_t{1} << (kFieldBits.at(rank - 1) - 1);
  const auto pad = axis.pad.constant();
  const auto taps = axis.taps.constant();
  if (!pad || !taps || axis.stride > 8 || -*pad < -limit || -*pad >= limit ||
      (*taps - 1) * axis.dilation >= 2 * limit) {
    return false;
  }
  const std::int64_t least = emission.hinted((axis.output - 1) * axis.stride + 1 - axis.pad - axis.input);
  for (std::int64_t corner = std::max(least, -limit); corner < std::min(least + axis.stride, limit); ++corner) {
    const Expr windows = (axis.input + corner + axis.pad - 1) / axis.stride + 1;
    axis.upper_corner = corner;
    if (axis.output == windows || axis.output == sym::max(windows, 0)) return true;
  }
  return false;
}

bool conv_fits_tma(Product& product, const compiler::Emission& emission) {
  const int rank = static_cast<int>(product.axes.size());
  return has_even_taps(product, product.tap_step()) &&
         (is_one(product.groups) || divides(32 / element_bytes(product.a.argument), product.k)) &&
         std::ranges::all_of(product.axes, [&](ConvAxis& axis) { return fit_im2col(axis, rank, emission); });
}

/// With a wider halo, a patch holds more than its taps read one by one.
bool can_read_patches(const Product& product) {
  constexpr std::int64_t kWidestHalo = 12;
  return product.axes.size() == 2 && product.k.is_constant() && !is_one(product.taps()) &&
         std::ranges::all_of(product.axes, [](const ConvAxis& axis) {
           return axis.stride == 1 && sym::proves_less_equal((axis.taps - 1) * axis.dilation, kWidestHalo);
         });
}

int effort_of(ir::Op op) {
  using enum ir::Op;
  if (op == Div || op == Exp || op == Sqrt || op == Rsqrt || op == Sigmoid) return 6;
  return (op >= Expm1 && op <= Atanh) || op == Pow || op == Atan2 || op == Rem ? 16 : 1;
}

/// Whether the sums may pass through 16 bits on their way to the epilogue.
bool may_round_sums(const Product& product) {
  const DType operands = product.a.argument.dtype;
  const std::vector<ir::Instruction>& steps = product.epilogue->instructions;
  const bool stores_narrow = std::ranges::all_of(steps, [&](const ir::Instruction& step) {
    return step.code != ir::Code::Store || (is_half(operands) ? step.stored == operands : size_of(step.stored) <= 2);
  });
  // Float32 sums keep their range as bfloat16. As float16 they do not, so an overflow has to fail the run.
  const bool keeps_range = operands != DType::F16 || product.kernel->sum_type == DType::F16 ||
                           std::ranges::any_of(steps, compiler::checks_overflow);
  return !is_integer(operands) && size_of(operands) <= 2 && stores_narrow && keeps_range;
}

void describe_epilogue(Product& product, ProductProblem& problem) {
  int widest = 2;
  problem.stored_bytes = 0;
  problem.half_result = may_round_sums(product);
  for (const ir::Instruction& instruction : product.epilogue->instructions) {
    const int bytes = static_cast<int>(size_of(instruction.stored));
    if (instruction.code == ir::Code::Store) {
      problem.stored_bytes += bytes;
      widest = std::max(widest, bytes);
    } else if (instruction.code == ir::Code::Load) {
      const bool by_row = ir::mentions_loop(instruction, 1);
      product.row_constants |= by_row && product.kernel->arguments[instruction.slot].constant;
      if (by_row && ir::mentions_loop(instruction, 2)) problem.loaded_bytes += bytes;
      if (!by_row) problem.column_bytes += bytes;
    }
    problem.epilogue_effort += instruction.code == ir::Code::Apply ? effort_of(instruction.op) : 0;
  }
  problem.run = common_width(kVectorBytes / widest, {product.n});
}

Operand operand_of(DType dtype, compiler::Precision precision) {
  switch (dtype) {
    case DType::F16: return Operand::F16;
    case DType::BF16: return Operand::BF16;
    case DType::F8E4M3FN: return Operand::E4M3;
    case DType::I8: return Operand::I8;
    case DType::U8: return Operand::U8;
    default: return precision == compiler::Precision::Fp32 ? Operand::F32 : Operand::TF32;
  }
}

ProductProblem describe(Product& product, const Context& context) {
  const Access a = access_of(product.a, product.m, product.k);
  const Access b = access_of(product.b, product.n, product.k);
  ProductProblem problem{.type = operand_of(product.a.argument.dtype, context.emission.precision()),
                         .groups = context.extent(product.groups),
                         .m = context.extent(product.m),
                         .n = context.extent(product.n),
                         .k = context.extent(product.k),
                         .taps = context.extent(product.taps()),
                         .rank = static_cast<int>(product.axes.size()),
                         .a = a.copies,
                         .b = b.copies,
                         .exact_depth = !product.axes.empty() && !is_one(product.groups)};
  // A tensor map cannot be empty, and a product with no depth still has results.
  problem.fits_tma = problem.type != Operand::F32 && a.fits_tma && b.fits_tma && sym::proves_less(0, product.k) &&
                     (!problem.exact_depth || product.k.is_constant()) &&
                     (product.axes.empty() || conv_fits_tma(product, context.emission));
  problem.fits_thin = product.axes.empty() && is_one(product.groups) && problem.type != Operand::F32 &&
                      bytes_of(problem.type) > 1 && product.n.is_constant() && product.k.constant() > 0 &&
                      problem.a.along_k && problem.a.vector * bytes_of(problem.type) == kVectorBytes;
  if (problem.fits_tma && can_read_patches(product)) {
    std::ranges::transform(product.axes, problem.patch.begin(), [&](const ConvAxis& axis) {
      const std::int64_t taps = context.extent(axis.taps);
      return PatchAxis{context.extent(axis.output), static_cast<int>(taps),
                       static_cast<int>((taps - 1) * axis.dilation)};
    });
  }
  describe_epilogue(product, problem);
  return problem;
}

}  // namespace

Expr Product::taps() const {
  Expr count = 1;
  for (const ConvAxis& axis : axes) count *= axis.taps;
  return count;
}

Expr Product::tap_step() const {
  for (std::size_t i = axes.size(); i-- > 0;) {
    if (!is_one(axes[i].taps)) return b.spatial[i];
  }
  return b.line;
}

bool Product::has_dense_taps() const { return has_even_taps(*this, k * b.k); }

Product analyze_product(Context& context, const Kernel& kernel) {
  const auto* matmul = std::get_if<compiler::MatMulKernel>(&kernel.work);
  Product product = matmul != nullptr ? analyze(context, kernel, *matmul)
                                      : analyze(context, kernel, std::get<compiler::ConvKernel>(kernel.work));
  product.kernel = &kernel;
  product.problem = describe(product, context);
  return product;
}

}  // namespace snugrt::cuda
