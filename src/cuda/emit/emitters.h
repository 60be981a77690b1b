#pragma once

#include "cuda/emit/context.h"

// The steps for each kind of kernel, products apart.
namespace snugrt::cuda {

/// A LoopKernel with no inner axes, and one with them.
Steps emit_elementwise(Context& context, const Kernel& kernel, const compiler::LoopKernel& loop);
Steps emit_reduction(Context& context, const Kernel& kernel, const compiler::LoopKernel& loop);

/// Each output channel reads the one input channel of the same number, through a window that is small enough to spell
/// out.
bool is_depthwise(std::int64_t groups, const Shape& weight_shape);
Steps emit_depthwise(Context& context, const Kernel& kernel, const compiler::ConvKernel& conv);

/// Whether there is a kernel for attention with these head sizes.
bool has_attention_kernel(DType dtype, const Expr& key_size, const Expr& value_size);
Steps emit_attention(Context& context, const Kernel& kernel, const compiler::AttentionKernel& attention);

Steps emit_scan(Context& context, const Kernel& kernel, const compiler::ScanKernel& scan);
Steps emit_sort(Context& context, const Kernel& kernel, const compiler::SortKernel& sort);

}  // namespace snugrt::cuda
