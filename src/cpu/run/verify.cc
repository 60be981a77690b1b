#include "cpu/run/verify.h"

#include <algorithm>

#include "cpu/run/memory.h"

namespace snugrt::cpu {
namespace {

bool is_below(int64_t value, std::size_t end) { return value >= 0 && static_cast<std::size_t>(value) < end; }

bool is_part(int64_t first, int64_t count, std::size_t size) {
  return first >= 0 && count >= 0 && static_cast<std::size_t>(first + count) <= size;
}

DType checked_type(int64_t number) {
  require_sound(is_below(number, kDTypeCount), "has an unknown type");
  return static_cast<DType>(number);
}

std::size_t checked_size(DType type) { return size_of(checked_type(static_cast<int>(type))); }

/// What a launch offers its code.
struct Operands {
  const engine::Launch& launch;

  void parameters(std::initializer_list<Parameter> all) const {
    for (const Parameter one : all) require_sound(is_below(one, launch.parameters.size()), "names a missing parameter");
  }

  void buffer(std::int32_t position, bool written = false) const {
    require_sound(is_below(position, launch.buffers.size()), "names a missing buffer");
    require_sound(!written || launch.buffers[position].written, "writes a buffer that it may only read");
  }

  template <int Rank>
  DType view(const ViewCode<Rank>& code, bool written = false) const {
    buffer(code.buffer, written);
    parameters({code.offset});
    for (const Parameter stride : code.strides) parameters({stride});
    return checked_type(code.dtype);
  }

  template <int Rank>
  void floats(const ViewCode<Rank>& code) const {
    const DType type = view(code);
    require_sound(type == DType::F32 || is_half(type), "multiplies a type that it cannot");
  }
};

/// How a kernel runs some bytecode.
struct Setting {
  std::size_t variables;
  Span block;  ///< The axes along which a block may have more than one point.
  bool has_sums;
};

class BytecodeVerifier {
 public:
  BytecodeVerifier(const Bytecode& code, const Operands& operands, Setting setting)
      : code_(code), operands_(operands), setting_(setting) {}

  void verify() {
    const auto& ends = code_.section_ends;
    require_sound(std::is_sorted(ends.begin(), ends.end()) && (ends.empty() || ends[0] >= 0) &&
                      (ends.empty() ? 0 : ends.back()) == std::ssize(code_.instructions),
                  "has sections that do not cover it");
    for (const ScalarStep& step : code_.launch_steps) {
      require_sound(step.code == ScalarCode::Load, "computes a scalar too early");
      scalars({step.result});
      operands_.parameters({step.a});
    }
    for (const ScalarStep& step : code_.block_steps) verify_step(step);
    for (section_ = 0; section_ < std::ssize(ends); ++section_) {
      for (id_ = code_.section_begin(section_); id_ < ends[section_]; ++id_)
        verify_instruction(code_.instructions[id_]);
    }
    require_sound(code_.result == kNone || is_below(code_.result, code_.instructions.size()), "has no such result");
  }

  /// For code that its kernel runs as one section.
  void verify_single() {
    require_sound(code_.section_ends.size() == 1, "has the wrong number of sections");
    verify();
  }

  void verify_result(DType type) {
    verify_single();
    section_ = 0;
    dense(code_.result, setting_.block, size_of(type));
  }

 private:
  void scalars(std::initializer_list<ScalarId> all) const {
    for (const ScalarId one : all) require_sound(is_below(one, code_.scalar_count()), "names a missing scalar");
  }

  void verify_step(const ScalarStep& step) const {
    require_sound(step.code > ScalarCode::Load && step.code <= ScalarCode::Max, "has an unknown scalar step");
    scalars({step.result});
    if (step.code == ScalarCode::Variable)
      return require_sound(is_below(step.a, setting_.variables), "names a missing variable");
    scalars({step.a, step.b});
    if (step.code == ScalarCode::MultiplyAdd || step.c != kNone) scalars({step.c});
  }

  const Instruction& earlier(ValueId id) const {
    require_sound(is_below(id, id_) && has_result(code_.instructions[id].code), "uses a value that does not exist");
    // A pass may not run at all.
    const auto section =
        std::upper_bound(code_.section_ends.begin(), code_.section_ends.end(), id) - code_.section_ends.begin();
    require_sound(section == section_ || section % 2 == 0, "uses a value from another pass");
    return code_.instructions[id];
  }

  /// An operand that is read through its mask.
  void lanes(ValueId id, Span span, std::size_t bytes) const {
    const Instruction& operand = earlier(id);
    require_sound((operand.span == span || operand.span == Span::Single) && size_of(operand.type) == bytes,
                  "has an operand of the wrong size");
  }

  /// An operand that is read as plain memory.
  void dense(ValueId id, Span span, std::size_t bytes) const {
    lanes(id, span, bytes);
    require_sound(earlier(id).span == span && earlier(id).code != Opcode::Repeat, "has an operand with too few lanes");
  }

  void verify_addresses(const Instruction& instruction) const {
    require_sound(instruction.address_count > 0, "has an access with no address");
    for (const Address& address : code_.addresses_of(instruction)) {
      scalars({address.base, address.row_stride, address.column_stride});
      if (address.by_row != kNone) lanes(address.by_row, has_rows(instruction.span) ? Span::Rows : Span::Single, 8);
      if (address.by_lane == kNone) continue;
      const Span table = earlier(address.by_lane).span;
      require_sound(has_columns(table) && (table | instruction.span) == instruction.span,
                    "has a table that does not fit");
      dense(address.by_lane, table, 8);
    }
  }

  void verify_chain(const Instruction& instruction) const {
    const std::size_t bytes = size_of(instruction.type);
    require_sound(bytes == 4 || (bytes < 4 && instruction.code == Opcode::Store), "has a chain of the wrong type");
    lanes(instruction.a, instruction.span, starts_chain(earlier(instruction.a).type) ? 1 : 4);
    for (const Link& link : code_.links_of(instruction)) {
      require_sound(link.code >= LinkCode::Add && link.code <= LinkCode::Sigmoid, "has an unknown link");
      if (has_operand(link.code)) lanes(link.operand, instruction.span, 4);
      if (link.zero_point != kNone) lanes(link.zero_point, Span::Single, 4);
      if (link.code != LinkCode::Quantize) continue;
      for (const ValueId limit : {link.low, link.high}) lanes(limit, Span::Single, 4);
    }
  }

  void verify_instruction(const Instruction& instruction) const {
    const Span span = instruction.span;
    const std::size_t bytes = checked_size(instruction.type);
    const std::size_t operand_bytes = checked_size(instruction.from);
    require_sound((span | setting_.block) == setting_.block && static_cast<int>(instruction.op) < ir::kOpCount &&
                      is_part(instruction.address, instruction.address_count, code_.addresses.size()) &&
                      is_part(instruction.link, instruction.link_count, code_.links.size()),
                  "has a malformed instruction");
    code_.for_each_operand(id_, [this](ValueId operand) { earlier(operand); });
    if (instruction.address_count > 0) verify_addresses(instruction);
    switch (instruction.code) {
      case Opcode::Nothing:
      case Opcode::Total: return;
      case Opcode::Constant: return require_sound(span == Span::Single, "has a malformed constant");
      case Opcode::Accumulator:
        return require_sound(setting_.has_sums && span == Span::Full && bytes == 4, "has no such sums");
      case Opcode::Chain: return verify_chain(instruction);
      case Opcode::Convert: return dense(instruction.a, span, operand_bytes);
      case Opcode::Bound: lanes(instruction.a, span, 8); [[fallthrough]];
      case Opcode::Index: return verify_addresses(instruction);
      case Opcode::Load: operands_.buffer(instruction.target); return verify_addresses(instruction);
      case Opcode::Store:
      case Opcode::Combine:
        operands_.buffer(instruction.target, true);
        verify_addresses(instruction);
        if (instruction.code == Opcode::Combine) return dense(instruction.a, span, operand_bytes);
        require_sound(instruction.from == instruction.type || instruction.from == ir::register_type(instruction.type),
                      "stores a value of the wrong type");
        return instruction.link_count > 0 ? verify_chain(instruction) : dense(instruction.a, span, operand_bytes);
      case Opcode::Apply: {
        const int arity = ir::info(instruction.op).arity;
        if (arity > 1) lanes(instruction.b, span, operand_bytes);
        if (arity > 2) lanes(instruction.c, span, 1);
        return lanes(instruction.a, span, operand_bytes);
      }
      case Opcode::FloorDiv:
      case Opcode::Mod: lanes(instruction.a, span, 8); return lanes(instruction.b, span, 8);
      case Opcode::Broadcast:
      case Opcode::Repeat:
        require_sound((earlier(instruction.a).span | span) == span, "repeats a value that does not fit");
        return dense(instruction.a, earlier(instruction.a).span, bytes);
      case Opcode::Fold:
        require_sound(span == Span::Columns && instruction.target > 0 && earlier(instruction.b).code == Opcode::Total,
                      "has a malformed fold");
        dense(instruction.a, span, bytes);
        return dense(instruction.b, span, bytes);
      case Opcode::Reduce:
        require_sound(earlier(instruction.b).code == Opcode::Total, "reduces into a value that cannot change");
        dense(instruction.b, span, bytes);
        return dense(instruction.a, setting_.block, bytes);
    }
    require_sound(false, "has an unknown instruction");
  }

  const Bytecode& code_;
  const Operands& operands_;
  Setting setting_;
  int section_ = 0;
  ValueId id_ = 0;
};

class KernelVerifier {
 public:
  explicit KernelVerifier(const engine::Launch& launch) : operands_{launch} {}

  void operator()(const LoopCode& code) const {
    const std::size_t rank = code.extents.size();
    const auto is_axis = [rank](int variable) { return variable == kNone || is_below(variable, rank); };
    require_sound(rank <= kMaxVariables && code.column_unit > 0 && code.column_unit <= LoopCode::kMaxResidentRow &&
                      is_below(code.outer_count, rank + 1) && is_axis(code.row_variable) &&
                      is_axis(code.column_variable) &&
                      (code.row_variable != code.column_variable || code.row_variable == kNone),
                  "has malformed loops");
    for (const Parameter extent : code.extents) operands_.parameters({extent});
    const Span block = (code.row_variable == kNone ? Span::Single : Span::Rows) |
                       (code.column_variable == kNone ? Span::Single : Span::Columns);
    for (const Bytecode* body : {&code.resident, &code.streamed})
      BytecodeVerifier(*body, operands_, {rank, block, false}).verify();
  }

  void operator()(const MatMulCode& code) const {
    operands_.floats(code.a);
    verify_product(code.product);
  }

  void operator()(const ConvCode& code) const {
    verify_image(code.image, code.product.b.type() == DType::I8);
    verify_product(code.product);
    const DType filters = code.product.b.type();
    const bool has_transform = code.product.packed && (filters == DType::F32 || filters == DType::I8);
    require_sound(code.product.blocks.depth == 0 && (!code.may_use_winograd || has_transform),
                  "has filters of the wrong form");
  }

  void operator()(const DepthwiseCode& code) const {
    verify_image(code.image, true);
    operands_.buffer(code.weights);
    verify_epilogue(code.epilogue);
  }

  void operator()(const AttentionCode& code) const {
    const AttentionCode::Sizes& sizes = code.sizes;
    operands_.parameters(
        {sizes.batch, sizes.heads, sizes.key_heads, sizes.queries, sizes.keys, sizes.depth, sizes.value_depth});
    if (code.spans.buffer != kNone) verify_table(code.spans);
    BytecodeVerifier(code.key_end, operands_, {4, Span::Rows, false}).verify_result(DType::I64);
    verify_attention(code);
  }

  void operator()(const PagedAttentionCode& code) const {
    const PagedAttentionCode::Sizes& sizes = code.sizes;
    operands_.parameters({sizes.batch, sizes.heads, sizes.keys, sizes.pool_rows, sizes.depth, sizes.value_depth});
    verify_table(code.table);
    verify_attention(code);
  }

  void operator()(const ScanCode& code) const {
    verify_rows(code.rows);
    require_sound(ir::register_type(code.rows.output.type()) == code.rows.register_type(), "scans into the wrong type");
  }

  void operator()(const SortCode& code) const {
    verify_rows(code.rows);
    operands_.buffer(code.keys, true);
    require_sound(code.rows.output.type() == DType::I64, "sorts into the wrong type");
  }

 private:
  void verify_attention(const auto& code) const {
    for (const ViewCode<3>* view : {&code.q, &code.k, &code.v}) operands_.floats(*view);
    BytecodeVerifier(code.score, operands_, {4, Span::Full, true}).verify_result(DType::F32);
    BytecodeVerifier(code.epilogue, operands_, {4, Span::Full, true}).verify_single();
  }

  void verify_table(const ViewCode<1>& table) const {
    require_sound(operands_.view(table) == DType::I32, "has a table of the wrong type");
  }

  void verify_rows(const RowsCode& code) const {
    operands_.parameters({code.rows, code.length});
    operands_.view(code.output, true);
    require_sound(ir::register_type(operands_.view(code.input)) == checked_type(code.register_dtype),
                  "reads the wrong type");
  }

  void verify_image(const ImageCode& code, bool may_be_bytes = false) const {
    if (!may_be_bytes || operands_.view(code.pixels) != DType::U8) operands_.floats(code.pixels);
    operands_.parameters({code.batch, code.channels});
    for (const WindowAxis<Parameter>& axis : code.axes) {
      operands_.parameters({axis.input, axis.output, axis.taps, axis.stride, axis.dilation, axis.pad});
    }
  }

  void verify_product(const ProductCode& code) const {
    operands_.parameters({code.groups, code.rows, code.columns, code.depth});
    const BlockFormat& blocks = code.blocks;
    if (blocks.depth != 0) {
      require_sound(operands_.view(code.b) == DType::I32 && code.packed && BlockFormat::allows_depth(blocks.depth) &&
                        (blocks.bits == 4 || blocks.bits == 8) &&
                        (blocks.header_words == 1 || blocks.header_words == 2),
                    "has malformed blocks");
    } else if (operands_.view(code.b) != DType::I8 || !code.packed) {
      operands_.floats(code.b);
    }
    verify_epilogue(code.epilogue);
  }

  void verify_epilogue(const EpilogueCode& code) const {
    const HeadCode& head = code.head;
    for (const ViewCode<2>* view : {&head.addends[0], &head.addends[1], &head.output}) {
      if (view->buffer == kNone) continue;
      require_sound(operands_.view(*view, view == &head.output) == DType::F32, "has an epilogue of the wrong type");
    }
    require_sound(code.rest.section_ends.size() == (head.output.buffer == kNone ? 1 : 0), "has a malformed epilogue");
    BytecodeVerifier(code.rest, operands_, {3, Span::Full, true}).verify();
  }

  Operands operands_;
};

}  // namespace

void verify(const Code& code, const engine::Launch& launch) { std::visit(KernelVerifier(launch), code); }

}  // namespace snugrt::cpu
