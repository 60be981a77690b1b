#include <algorithm>

#include "cuda/emit/attention_source.h"
#include "cuda/emit/emitters.h"
#include "cuda/emit/hook.h"
#include "cuda/emit/schedule.h"
#include "ir/body_builder.h"
#include "ir/dependence.h"
#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::cuda {
namespace {

/// The factor by which `reg` is the Accumulator, or zero.
double multiple_of_product(const ir::Body& body, ir::Reg reg) {
  const ir::Instruction& instruction = body[reg];
  if (instruction.code == ir::Code::Accumulator) return 1;
  if (instruction.code != ir::Code::Apply || ir::info(instruction.op).arity != 2) return 0;
  const ir::Instruction& left = body[instruction.args[0]];
  const ir::Instruction& right = body[instruction.args[1]];
  if (right.code == ir::Code::Constant && (instruction.op == ir::Op::Mul || instruction.op == ir::Op::Div)) {
    const double constant = right.number.real();
    return multiple_of_product(body, instruction.args[0]) * (instruction.op == ir::Op::Mul ? constant : 1 / constant);
  }
  const bool scaled = left.code == ir::Code::Constant && instruction.op == ir::Op::Mul;
  return scaled ? multiple_of_product(body, instruction.args[1]) * left.number.real() : 0;
}

/// The factor f for which `reg` is f times the Accumulator plus terms without it, or zero. Choosing a constant that
/// would swamp any product counts as adding it.
double slope_in_product(const ir::Body& body, ir::Reg reg) {
  const std::vector<bool> has_product =
      derived_from(body, [](const ir::Instruction& step) { return step.code == ir::Code::Accumulator; });
  const auto swamps = [&](ir::Reg at) { return body[at].code == ir::Code::Constant && body[at].number.real() < -1e30; };
  while (body[reg].code == ir::Code::Apply && (body[reg].op == ir::Op::Add || body[reg].op == ir::Op::Select)) {
    auto [kept, other, condition] = body[reg].args;
    if (has_product[other]) std::swap(kept, other);
    if (has_product[other] || (body[reg].op == ir::Op::Select && (has_product[condition] || !swamps(other)))) return 0;
    reg = kept;
  }
  return multiple_of_product(body, reg);
}

ir::Body with_zero_product(const ir::Body& score, const Shape& extents) {
  ir::BodyBuilder builder;
  const auto result = builder.splice(score, sym::loop_variables(extents), {}, [&](ir::Instruction& instruction) {
    const bool is_product = instruction.code == ir::Code::Accumulator;
    return is_product ? std::optional(builder.constant(ir::Number::of_real(0), DType::F32)) : std::nullopt;
  });
  return builder.finish(result);
}

}  // namespace

AttentionProblem::AttentionProblem(const Kernel& kernel, const compiler::AttentionKernel& attention)
    : kernel(kernel),
      attention(attention),
      dtype(kernel.arguments[attention.q.argument].dtype),
      batch(attention.q.shape[0]),
      heads(attention.q.shape[1]),
      key_heads(attention.k.shape[1]),
      queries(attention.q.shape[2]),
      keys(attention.keys()),
      key_size(static_cast<int>(attention.q.shape[3].offset())),
      value_size(static_cast<int>(attention.v.shape[3].offset())),
      plain_scale(multiple_of_product(attention.score, attention.score.result)) {
  // The rows of a warp may belong to any of the query heads that share a key head.
  const bool per_key =
      !ir::mentions_loop(attention.score, 2) && (heads == key_heads || !ir::mentions_loop(attention.score, 1));
  if (plain_scale == 0 && per_key && attention.table_kind != ir::KeyTable::Rows) {
    plain_scale = slope_in_product(attention.score, attention.score.result);
    has_key_bias = true;
  }
  if (!(plain_scale > 1e-20 && plain_scale < 1e20)) plain_scale = 0;
  has_key_bias = has_key_bias && plain_scale > 0;
}

Operand AttentionProblem::operand() const {
  return dtype == DType::F16 ? Operand::F16 : dtype == DType::BF16 ? Operand::BF16 : Operand::TF32;
}

int AttentionProblem::row_alignment() const {
  const auto bytes = static_cast<std::int64_t>(size_of(dtype));
  int alignment = kVectorBytes;
  for (const View* view : {&attention.q, &attention.k, &attention.v}) {
    for (const Expr& e : {view->offset, view->strides[0], view->strides[1], view->strides[2], view->shape[3]}) {
      alignment = alignment_of(e * bytes, alignment);
    }
  }
  return alignment;
}

void AttentionProblem::declare_config(KernelSource& source, const std::string& members) const {
  source.declare(
      fmt::format("struct Config {{\n  using Element = {};\n  static constexpr ptx::Operand kOperand = {};\n"
                  "  static constexpr int kKeySize = {}, kValueSize = {};\n  static constexpr float kScale = {:.8e}F;\n"
                  "  static constexpr bool kPlainScore = {}, kKeyBias = {}, kZeroEmptyRows = {};\n{}}};",
                  storage_type(dtype), to_source(operand()), key_size, value_size, plain_scale > 0 ? plain_scale : 1.0,
                  plain_scale > 0, has_key_bias, attention.zero_empty_rows, members));
}

std::string AttentionProblem::sizes(KernelSource& source) const {
  std::string list;
  for (const Expr& size : {batch, key_heads, heads / key_heads, queries, keys}) list += source.int32(size) + ", ";
  // Asking makes a run fail clearly if a count that the kernels form would overflow.
  source.int32(batch * heads * sym::round_up(queries, 256));
  return "{" + list + "}";
}

std::string AttentionProblem::print_operand(KernelSource& source, const View& view) const {
  std::string text = "{" + source.pointer(kernel.arguments[view.argument]);
  text += " + " + source.integer(view.offset);
  for (int axis = 0; axis < 3; ++axis) text += ", " + source.integer(view.strides[axis]);
  return text + "}";
}

std::string AttentionProblem::print_operands(KernelSource& source) const {
  std::string text = print_operand(source, attention.q);
  text += ", " + print_operand(source, attention.k);
  return text + ", " + print_operand(source, attention.v);
}

std::string AttentionProblem::print_table(KernelSource& source) const {
  if (attention.table_kind == ir::KeyTable::None) return "nullptr";
  return source.pointer(kernel.arguments[attention.table.argument]);
}

std::string AttentionProblem::print_score(KernelSource& source) const {
  const Shape extents{batch, heads, queries, keys};
  std::string hooks = print_hook(source, kernel.arguments, plain_scale > 0 ? ir::Body() : attention.score, extents,
                                 {3, 2, is_half(dtype)});
  const ir::Body bias = has_key_bias ? with_zero_product(attention.score, extents) : ir::Body();
  hooks += ", " + print_hook(source, kernel.arguments, bias, extents, {3, 1, is_half(dtype)});
  return hooks + ", " + print_index_function(source, sym::clamp(attention.key_end, 0, keys), {batch, heads, queries});
}

std::string AttentionProblem::print_epilogue(KernelSource& source, int width) const {
  return print_hook(source, kernel.arguments, attention.epilogue, {batch, heads, queries, value_size}, {3, width});
}

Steps emit_attention(Context& context, const Kernel& kernel, const compiler::AttentionKernel& attention) {
  const AttentionProblem problem(kernel, attention);
  if (attention.table_kind == ir::KeyTable::Rows) return emit_paged_attention(context, problem);
  if (attention.table_kind == ir::KeyTable::Spans || !fits_wgmma_attention(context.gpu, problem))
    return emit_mma_attention(context, problem);

  // Hopper's kernel has the higher rate, but the longer start: it needs about a wave of whole tiles.
  const Expr scores = problem.batch * problem.heads * problem.queries * sym::min(problem.keys, 1024);
  const Expr large =
      sym::less(std::int64_t{context.gpu.multiprocessors} * 64 * 128, scores) * sym::less(48, problem.queries);
  if (large == 0) return emit_mma_attention(context, problem);
  Steps fast = emit_wgmma_attention(context, problem);
  if (large == 1) return fast;
  return {{engine::If{large, std::move(fast), emit_mma_attention(context, problem)}}};
}

}  // namespace snugrt::cuda
