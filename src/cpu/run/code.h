#pragma once

#include <array>
#include <bit>
#include <limits>
#include <string>
#include <string_view>
#include <variant>

#include "cpu/run/bytecode.h"

// What Launch::code holds for the CPU. Buffers are positions in Launch::buffers; offsets and strides count elements.
namespace snugrt::cpu {

/// Packed weights are panels of this many columns, [panel, depth, column], whatever the instruction set.
inline constexpr int kPanelWidth = 16;

/// See compiler::View.
template <int Rank>
struct ViewCode {
  std::int32_t buffer = kNone;
  std::int32_t dtype = 0;
  Parameter offset = kNone;
  std::array<Parameter, Rank> strides{};

  DType type() const { return static_cast<DType>(dtype); }
  friend bool operator==(const ViewCode&, const ViewCode&) = default;
};

struct LoopCode {
  /// The longest row that is kept in registers.
  static constexpr std::int64_t kMaxResidentRow = 8192;

  std::vector<Parameter> extents;
  std::int32_t outer_count = 0;
  std::int32_t row_variable = kNone;
  std::int32_t column_variable = kNone;
  std::int32_t column_unit = 16;  ///< A block's columns are a multiple of this, or all that are left.
  bool transposes = false;        ///< Some access runs down the rows, so blocks should be square.
  bool serial = false;            ///< Several points may update one element.
  Bytecode resident;              ///< For blocks that hold the whole inner space. Either may be empty.
  Bytecode streamed;

  static auto fields(auto& self, auto visit) {
    return visit(self.extents, self.outer_count, self.row_variable, self.column_variable, self.column_unit,
                 self.transposes, self.serial, self.resident, self.streamed);
  }
};

/// How most epilogues start, and many end: sum + addends[0] + addends[1], held above `low` and then below `high`, and
/// stored. The views are F32 over (group, row) with contiguous columns, and any may be absent.
struct HeadCode {
  std::array<ViewCode<2>, 2> addends;
  std::uint32_t low_bits = std::bit_cast<std::uint32_t>(-std::numeric_limits<float>::infinity());
  std::uint32_t high_bits = std::bit_cast<std::uint32_t>(std::numeric_limits<float>::infinity());
  ViewCode<2> output;

  friend bool operator==(const HeadCode&, const HeadCode&) = default;
};

struct EpilogueCode {
  HeadCode head;
  Bytecode rest;  ///< Takes the head's result as its Accumulator. Empty if the head has an output.

  static auto fields(auto& self, auto visit) { return visit(self.head, self.rest); }
};

/// How a quantised right operand lies in 32-bit words. For each block of its depth a column has an F32 scale, perhaps
/// an F32 zero point, and then unsigned codes, low bits first. Without a zero point, it is the middle code.
struct BlockFormat {
  static constexpr std::int64_t kMaxDepth = 256;

  std::int32_t depth = 0;  ///< Zero if the operand is not in blocks.
  std::int32_t bits = 0;   ///< 4 or 8.
  std::int32_t header_words = 0;

  std::int64_t words() const { return header_words + depth * bits / 32; }
  static bool allows_depth(std::int64_t depth) { return depth >= 32 && kMaxDepth % depth == 0; }
};

/// [groups, rows, depth] times [groups, depth, columns], less the left operand.
struct ProductCode {
  Parameter groups = kNone;
  Parameter rows = kNone;
  Parameter columns = kNone;
  Parameter depth = kNone;
  ViewCode<3> b;
  /// b is in panels, and only its first stride counts. If it is I8, each step in depth is then a pair of its elements,
  /// and what looks like a float of the left operand is a pair of I16, unless that is an image of U8.
  bool packed = false;
  BlockFormat blocks;
  EpilogueCode epilogue;

  static auto fields(auto& self, auto visit) {
    return visit(self.groups, self.rows, self.columns, self.depth, self.b, self.packed, self.blocks, self.epilogue);
  }
};

struct MatMulCode {
  ViewCode<3> a;
  ProductCode product;

  static auto fields(auto& self, auto visit) { return visit(self.a, self.product); }
};

/// One spatial axis of a convolution.
template <typename T>
struct WindowAxis {
  T input;
  T output;
  T taps;
  T stride;
  T dilation;
  T pad;
};

/// The input of a convolution. Fewer than three spatial axes are padded in front.
struct ImageCode {
  ViewCode<4> pixels;  ///< The strides of the batch and the spatial axes.
  Parameter batch = kNone;
  Parameter channels = kNone;  ///< Of one group.
  std::array<WindowAxis<Parameter>, 3> axes{};
};

struct ConvCode {
  ImageCode image;
  ProductCode product;
  bool may_use_winograd = false;

  static auto fields(auto& self, auto visit) { return visit(self.image, self.product, self.may_use_winograd); }
};

/// A convolution of each channel by itself. The image counts as one group, and may be of U8.
struct DepthwiseCode {
  ImageCode image;
  std::int32_t weights = kNone;  ///< F32 [taps, channels].
  EpilogueCode epilogue;

  static auto fields(auto& self, auto visit) { return visit(self.image, self.weights, self.epilogue); }
};

struct AttentionCode {
  struct Sizes {
    Parameter batch, heads, key_heads, queries, keys, depth, value_depth;
  } sizes{};
  ViewCode<3> q;
  ViewCode<3> k;
  ViewCode<3> v;
  ViewCode<1> spans;  ///< See ir::KeyTable::Spans. It may be absent.
  bool zero_empty_rows = false;
  Bytecode key_end;  ///< Its result has a lane for each query.
  Bytecode score;
  Bytecode epilogue;

  static auto fields(auto& self, auto visit) {
    return visit(self.sizes, self.q, self.k, self.v, self.spans, self.zero_empty_rows, self.key_end, self.score,
                 self.epilogue);
  }
};

/// See ir::KeyTable::Rows. The rows of the score's and the epilogue's blocks are heads.
struct PagedAttentionCode {
  struct Sizes {
    Parameter batch, heads, keys, pool_rows, depth, value_depth;
  } sizes{};
  ViewCode<3> q;
  ViewCode<3> k;
  ViewCode<3> v;
  ViewCode<1> table;
  Bytecode score;
  Bytecode epilogue;

  static auto fields(auto& self, auto visit) {
    return visit(self.sizes, self.q, self.k, self.v, self.table, self.score, self.epilogue);
  }
};

/// Dense [rows, length] in and out.
struct RowsCode {
  ViewCode<1> input;
  ViewCode<1> output;
  Parameter rows = kNone;
  Parameter length = kNone;
  std::int32_t register_dtype = 0;  ///< Of the input.

  DType register_type() const { return static_cast<DType>(register_dtype); }
};

struct ScanCode {
  RowsCode rows;
  ir::Op op = ir::Op::Add;

  static auto fields(auto& self, auto visit) { return visit(self.rows, self.op); }
};

struct SortCode {
  RowsCode rows;
  bool descending = false;
  std::int32_t keys = kNone;  ///< Workspace: eight bytes for each element.

  static auto fields(auto& self, auto visit) { return visit(self.rows, self.descending, self.keys); }
};

using Code =
    std::variant<LoopCode, MatMulCode, ConvCode, DepthwiseCode, AttentionCode, ScanCode, SortCode, PagedAttentionCode>;

std::string encode(const Code& code);
/// Throws Error if the bytes are cut short or come from another version of this format.
Code decode(std::string_view bytes);

}  // namespace snugrt::cpu
