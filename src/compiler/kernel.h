#pragma once

#include <string>
#include <variant>
#include <vector>

#include "engine/program.h"
#include "ir/primitives.h"

namespace snugrt::compiler {

using sym::Expr;
using sym::Shape;

/// A buffer that a kernel touches. No two arguments of a kernel overlap.
struct Argument {
  engine::BufferId buffer = 0;
  DType dtype = DType::F32;
  Expr elements;  ///< Offsets stay below this, so it decides whether 32-bit arithmetic is enough.
  bool read = false;
  /// If it is both read and written, the kernel works in place: each element is loaded, if at all, only by the
  /// iteration that stores it, and the load must come first.
  bool written = false;
  /// It never changes between runs: it can be fetched early, and repacked by Emission::derive_constant.
  bool constant = false;
  /// Only kernels touch it, so it need not be written if none of them reads it.
  bool internal = false;
};

/// A strided window on an argument, in elements. A stride is zero along a broadcast axis or one of extent 1.
struct View {
  int argument = 0;
  Expr offset;
  Shape shape;
  Shape strides;
};

/// Runs `body` at every point of `outer` x `inner`; loop variables number the outer axes first. Points of `outer` are
/// independent. `inner` is empty unless the body has Reduce instructions: see ir::place for the passes that they need.
/// A Store that does not vary runs once a row, also when the row is empty.
///
/// Axes are merged where they can be, and ordered within `outer` and within `inner` so that the last moves fastest in
/// memory. In a reduction over columns, such as channels-last pooling, the unit stride belongs to the last outer axis.
struct LoopKernel {
  Shape outer;
  Shape inner;
  ir::Body body;
};

/// a[G, M, K] times b[G, K, N]. Unless it is constant, each operand has a unit stride along one of its last two axes.
struct MatMulKernel {
  View a;
  View b;
  ir::Body epilogue;  ///< Over (g, m, n), with the sum as its Accumulator. It ends in one or more stores.
};

/// See ir::Conv. The input is dense but for the stride between pixels, which may exceed C.
struct ConvKernel {
  View input;
  View weight;
  ir::Window window;
  std::int64_t groups = 1;
  Shape output;       ///< [N, spatial..., O]
  ir::Body epilogue;  ///< As for MatMulKernel, with g = 0, m the row-major output pixel and n the output channel.
};

/// See ir::Attention. The last axis of q, k and v has unit stride.
struct AttentionKernel {
  View q;
  View k;
  View v;
  ir::Body score;
  Expr key_end;
  bool zero_empty_rows = false;
  ir::Body epilogue;  ///< Over (b, h, s, e), with the output element as its Accumulator.
  ir::KeyTable table_kind = ir::KeyTable::None;
  View table;  ///< Dense, if there is one.

  const Expr& keys() const { return table_kind == ir::KeyTable::Rows ? table.shape[1] : k.shape[2]; }
};

/// See ir::Scan. Both views are dense [rows, length].
struct ScanKernel {
  ir::Op op = ir::Op::Add;
  View input;
  View output;
};

/// See ir::Sort. Both views are dense [rows, length].
struct SortKernel {
  bool descending = false;
  View input;
  View indices;
};

/// One fused unit of work. Any extent may be zero at run time.
struct Kernel {
  std::variant<LoopKernel, MatMulKernel, ConvKernel, AttentionKernel, ScanKernel, SortKernel> work;
  std::vector<Argument> arguments;   ///< What the slots of its bodies and its views refer to.
  std::vector<std::string> sources;  ///< Names from the user's model: never write them into generated code.
  /// It always runs straight after the kernel before it in the list, with no branch or other step between.
  bool follows_previous = false;
  /// In a MatMul or Conv, the type that the model gives the sums. If it is a half, a kernel may round them to it.
  DType sum_type = DType::F32;
};

std::string to_string(const Kernel& kernel);

}  // namespace snugrt::compiler
