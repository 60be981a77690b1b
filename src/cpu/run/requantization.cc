#include "cpu/run/requantization.h"

#include <bit>
#include <cmath>

namespace snugrt::cpu {
namespace {

/// Takes a store's links in order, each only if its operands are of the kind that the loop reads.
class LinkMatcher {
 public:
  LinkMatcher(const Bytecode& code, const Instruction& store) : code_(code), links_(code.links_of(store)) {}

  bool is_done() const { return links_.empty(); }

  /// The operand, as it was before it was repeated down the rows.
  ValueId take_by_column(LinkCode wanted) {
    if (!is_next(wanted)) return kNone;
    ValueId operand = links_[0].operand;
    if (code_.instructions[operand].code == Opcode::Repeat) operand = code_.instructions[operand].a;
    if (has_rows(code_.instructions[operand].span)) return kNone;
    advance();
    return operand;
  }

  bool take_quantize(ValueId& scale, CodeRange& codes) {
    if (!is_next(LinkCode::Quantize)) return false;
    const Link& link = advance();
    scale = link.operand;
    return (link.zero_point == kNone || as_small_whole(link.zero_point, codes.zero_point)) &&
           as_small_whole(link.low, codes.low) && as_small_whole(link.high, codes.high) && codes.low <= codes.high;
  }

  int take_shift() {
    if (!is_next(LinkCode::AddWhole) || !is_constant(links_[0].operand)) return 0;
    return static_cast<std::uint8_t>(bits(advance().operand));
  }

 private:
  bool is_next(LinkCode wanted) const { return !links_.empty() && links_[0].code == wanted; }
  bool is_constant(ValueId id) const { return id != kNone && code_.instructions[id].code == Opcode::Constant; }
  std::uint32_t bits(ValueId id) const {
    return static_cast<std::uint32_t>(std::bit_cast<std::uint64_t>(code_.instructions[id].bits));
  }

  const Link& advance() {
    const Link& link = links_[0];
    links_ = links_.subspan(1);
    return link;
  }

  bool as_small_whole(ValueId id, int& whole) const {
    if (!is_constant(id)) return false;
    const auto value = std::bit_cast<float>(bits(id));
    if (value != std::trunc(value) || std::abs(value) > 255) return false;
    whole = static_cast<int>(value);
    return true;
  }

  const Bytecode& code_;
  std::span<const Link> links_;
};

}  // namespace

std::optional<Requantization> find_requantization(const Bytecode& code) {
  for (ValueId id = 0; id < std::ssize(code.instructions); ++id) {
    const Instruction& store = code.instructions[id];
    if (store.code != Opcode::Store || store.span != Span::Full || size_of(store.type) != 1 ||
        code.instructions[store.a].code != Opcode::Accumulator) {
      continue;
    }
    LinkMatcher links(code, store);
    Requantization found{.store = id,
                         .subtrahend = links.take_by_column(LinkCode::Sub),
                         .factor = links.take_by_column(LinkCode::Mul),
                         .addend = links.take_by_column(LinkCode::Add)};
    if (!links.take_quantize(found.scale, found.codes)) continue;
    found.codes.shift = links.take_shift();
    if (links.is_done()) return found;
  }
  return std::nullopt;
}

}  // namespace snugrt::cpu
