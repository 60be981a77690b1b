#include "import/onnx/control_flow.h"

#include <algorithm>
#include <optional>

#include "base/error.h"

namespace snugrt::onnx {
namespace {

/// How some items lie in a list of tensors.
class Layout {
 public:
  /// The first call fixes the kinds of the items; later ones must agree with it.
  Values pack(const Items& items) {
    if (!fixed_) {
      for (const Item& item : items) slots_.push_back({item.index()});
      fixed_ = true;
    }
    check(items.size() == slots_.size(), "expected {} values, but found {}", slots_.size(), items.size());
    Values values;
    for (std::size_t i = 0; i < items.size(); ++i) {
      check(items[i].index() == slots_[i].kind, "an optional that is empty in only some runs is not supported");
      if (const auto* tensor = std::get_if<Value>(&items[i])) values.push_back(*tensor);
      if (const auto* sequence = std::get_if<Sequence>(&items[i])) {
        const Sequence::Packed packed = sequence->packed();
        slots_[i].rank = ops::common_rank(slots_[i].rank, packed.rank);
        values.insert(values.end(), {packed.values, packed.extents});
      }
    }
    return values;
  }

  /// Tensors beyond the layout follow as they are.
  Items unpack(const Values& values) const {
    Items items;
    auto next = values.begin();
    for (const Slot& slot : slots_) {
      items.emplace_back();
      if (slot.kind == kTensor) items.back() = *next++;
      if (slot.kind == kSequence) items.back() = Sequence(Sequence::Packed{*next++, *next++, slot.rank});
    }
    items.insert(items.end(), next, values.end());
    return items;
  }

 private:
  static constexpr std::size_t kTensor = 1;  // Positions in Item.
  static constexpr std::size_t kSequence = 2;

  struct Slot {
    std::size_t kind;
    std::optional<int> rank;  ///< Of a sequence's tensors.
  };
  std::vector<Slot> slots_;
  bool fixed_ = false;
};

}  // namespace

Items branch(Value flag, const Expr& condition, const std::function<Items(bool)>& build) {
  if (condition.is_constant()) return build(condition != 0);
  Layout layout;
  std::optional<std::vector<int>> first_ranks;
  const auto side = [&](bool taken) {
    Values values = layout.pack(build(taken));
    std::vector<int> ranks;
    for (const Value& value : values) ranks.push_back(value.rank());
    if (first_ranks.value_or(ranks) != ranks) {
      for (std::size_t i = 0; i < ranks.size(); ++i) ranks[i] = std::max(ranks[i], first_ranks->at(i));
      throw RanksDiffer{flag, ranks};
    }
    first_ranks = ranks;
    return values;
  };
  return layout.unpack(ops::if_else(flag.graph(), condition, [&] { return side(true); }, [&] { return side(false); }));
}

Items iterate(const Expr& limit, const Items& carried, const std::function<Items(const Expr&, const Items&)>& body) {
  Layout layout;
  return layout.unpack(ops::loop(limit, layout.pack(carried), [&](const Expr& iteration, const Values& values) {
    const Items results = body(iteration, layout.unpack(values));
    Values next = layout.pack({results.begin(), results.begin() + std::ssize(carried)});
    for (std::size_t i = carried.size(); i < results.size(); ++i) next.push_back(as_tensor(results[i]));
    return next;
  }));
}

}  // namespace snugrt::onnx
