#pragma once

#include <string>

#include "cuda/emit/kernel_source.h"
#include "cuda/emit/wgmma_source.h"

namespace snugrt::cuda {

/// An AttentionKernel with its sizes named, and the parts of its source that all templates share.
struct AttentionProblem {
  AttentionProblem(const Kernel& kernel, const compiler::AttentionKernel& attention);

  /// What the tensor cores multiply, unless the kernel quantises.
  Operand operand() const;
  /// The largest power of two, up to 16, that divides the address and the length, in bytes, of every row.
  int row_alignment() const;

  /// Declares `struct Config` with the members that cuda/kernels/attention.cuh reads, and `members`.
  void declare_config(KernelSource& source, const std::string& members) const;
  /// A snug::AttentionSizes.
  std::string sizes(KernelSource& source) const;
  /// A snug::HeadTensor.
  std::string print_operand(KernelSource& source, const View& view) const;
  /// Three snug::HeadTensors: q, k and v.
  std::string print_operands(KernelSource& source) const;
  /// A pointer to the key table, or nullptr.
  std::string print_table(KernelSource& source) const;
  /// The score hook, the key bias hook and the key_end function, as three arguments.
  std::string print_score(KernelSource& source) const;
  std::string print_epilogue(KernelSource& source, int width) const;

  const Kernel& kernel;
  const compiler::AttentionKernel& attention;
  DType dtype;
  Expr batch;
  Expr heads;
  Expr key_heads;
  Expr queries;
  Expr keys;
  int key_size;
  int value_size;
  /// If the score only multiplies by a positive constant, and perhaps adds a key bias: that constant. Otherwise zero.
  double plain_scale;
  /// The score adds something that is the same for all queries, as a padding mask is.
  bool has_key_bias = false;
};

/// Flash attention on mma.sync: right for every problem that has_attention_kernel() accepts.
Steps emit_mma_attention(Context& context, const AttentionProblem& problem);

/// For ir::KeyTable::Rows.
Steps emit_paged_attention(Context& context, const AttentionProblem& problem);

/// The Hopper kernel needs at least one key.
bool fits_wgmma_attention(const Gpu& gpu, const AttentionProblem& problem);
Steps emit_wgmma_attention(Context& context, const AttentionProblem& problem);

}  // namespace snugrt::cuda
