#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/bytes.h"
#include "ir/body.h"

namespace snugrt::ir {

using ValueId = int;
struct Node;

/// A list of nodes in an order that can run. It may use any value that an enclosing block defined before it.
struct Block {
  std::vector<ValueId> parameters;
  std::vector<Node> nodes;
  std::vector<ValueId> results;
};

/// Entry `index` of Graph::weights. The compiler never looks at its contents.
struct Weight {
  int index = 0;
};

/// A small constant that is part of the program. Dense and row-major.
struct Literal {
  Bytes bytes;
};

/// out[i0, i1, ...] = body. Loop variable k is axis k; Load slots are the node's inputs.
struct Map {
  Body body;
};

/// out[i0, ...] = `op` of the body over further loop variables, which follow the output's and run over `extents`.
struct Reduce {
  Op op = Op::Add;
  Shape extents;
  Body body;
};

struct Concat {
  int axis = 0;
};

/// Inputs: base, positions, updates. The I64 positions span the updates' leading axes, or all of them, so updates[i] is
/// a run of elements or just one. The output is base, row-major, with that as its run number positions[i]: in range, or
/// negative to skip it. Without `combine`, which of several updates to one position wins is unspecified.
struct Scatter {
  std::optional<Op> combine;
};

/// The inclusive running `op` (Add or Mul) along the last axis.
struct Scan {
  Op op = Op::Add;
};

/// The I64 indices that sort the last axis. Stable. NaN counts as the largest.
struct Sort {
  bool descending = false;
};

/// a[..., M, K] times b[..., K, N], with equal leading axes and one type: F16, BF16 or F32. Sums are F32.
struct MatMul {};

/// For each spatial axis. The padding at the far end follows from the output's size.
struct Window {
  std::vector<std::int64_t> strides;
  std::vector<std::int64_t> dilations;
  std::vector<Expr> pads_before;
};

/// Channels-last, with 1 to 3 spatial axes: input [N, spatial..., C] and weight [O, taps..., C / groups] give
/// [N, spatial..., O]. Types are as for MatMul.
struct Conv {
  Window window;
  std::int64_t groups = 1;
};

/// What an Attention's input 3, an I32 matrix, says about its keys.
enum class KeyTable : std::uint8_t {
  None,  ///< There is no such input.
  /// [S, 2], for packed sequences: a promise that query s scores -inf outside keys [table[s, 0], table[s, 1]), so that
  /// kernels may skip them. Neither bound falls as s grows.
  Spans,
  /// [B, T], for a paged cache: k and v are pools [1, H, R, D], and key t of entry b is their row table[b, t]. Entries
  /// outside [0, R) follow all others and stand for no key. S is 1, key_end is T, and empty rows give zeros.
  Rows,
};

/// Inputs: q[B, H, S, D], k[B, G, T, D], v[B, G, T, E], then whatever `score` loads. The output is [B, H, S, E].
/// G divides H, and head h uses key head h / (H / G). Types are as for MatMul.
struct Attention {
  /// Over (b, h, s, t): turns the Accumulator, q . k, into the F32 argument of the softmax. Scale, masks and biases
  /// all live here.
  Body score;
  /// Over (b, h, s), and never falling as s grows: keys from here on take no part. T, unless attention is causal.
  Expr key_end;
  /// A row with no key, or with every score at -inf, gives zeros. Otherwise it gives NaN, as a plain softmax does.
  bool zero_empty_rows = false;
  KeyTable table = KeyTable::None;
};

/// Reads the I64 input back to the host and binds symbols[i] to its element i. No outputs.
struct BindDim {
  std::vector<int> symbols;
};

/// Fails the run with `message` unless the condition is non-zero. No inputs or outputs.
struct Require {
  Expr condition;
  std::string message;
};

/// Runs blocks[0] if the condition is non-zero, else blocks[1]; the outputs are that block's results. An extent in
/// which the results differ is a fresh symbol in the output.
struct If {
  Expr condition;
};

/// Runs blocks[0] while `counter`, a symbol that starts at zero, is below `limit` and the first carried value, a Bool
/// scalar, is true. The inputs are the first values of the block's parameters, and its first results are their next
/// values; an extent that changes is a fresh symbol in the parameter. Further results are stacked along a new first
/// axis of extent `counter`. The outputs are the last carried values, then the stacks.
struct While {
  int counter = 0;
  Expr limit;
};

/// Calls the function registered under `name` with host copies of the inputs, dense and row-major.
struct HostCall {
  std::string name;
  std::string attributes;  ///< Opaque to all but the function.
};

/// Engine files store positions, so add primitives at the end.
using Primitive = std::variant<Weight, Literal, Map, Reduce, Concat, Scatter, Scan, Sort, MatMul, Conv, Attention,
                               BindDim, Require, If, While, HostCall>;

struct Node {
  Primitive primitive;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<Block> blocks;  ///< If and While only.
  int source = 0;             ///< A position in Graph::sources.

  template <typename T>
  const T* as() const {
    return std::get_if<T>(&primitive);
  }
};

}  // namespace snugrt::ir
