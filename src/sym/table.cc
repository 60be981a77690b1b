#include "sym/table.h"

#include "base/error.h"
#include "sym/atom.h"

namespace snugrt::sym {
namespace {

constexpr std::int64_t kPolynomial = -1;

}  // namespace

std::int32_t TableWriter::add(const Expr& e) {
  if (const auto found = entries_.find(e); found != entries_.end()) return found->second;
  std::vector<std::int64_t> entry;
  if (const Atom* atom = e.as_atom()) {
    entry = {static_cast<std::int64_t>(atom->kind), atom->id, add(atom->a), add(atom->b)};
  } else {
    entry = {kPolynomial, e.offset(), std::ssize(e.terms())};
    for (const Term& term : e.terms()) {
      entry.insert(entry.end(), {term.coefficient, std::ssize(term.factors)});
      for (const AtomRef& factor : term.factors) entry.push_back(add(Expr(factor)));
    }
  }
  words_.insert(words_.end(), entry.begin(), entry.end());
  return entries_.emplace(e, static_cast<std::int32_t>(entries_.size())).first->second;
}

std::vector<Expr> read_table(std::span<const std::int64_t> words) {
  std::vector<Expr> entries;
  std::size_t position = 0;
  const auto word = [&] {
    check(position < words.size(), "a table of expressions is cut short");
    return words[position++];
  };
  const auto entry = [&] {
    const auto number = static_cast<std::uint64_t>(word());
    check(number < entries.size(), "a table of expressions refers to an entry that it lacks");
    return entries[number];
  };
  while (position < words.size()) {
    if (const std::int64_t tag = word(); tag == kPolynomial) {
      PlainSum sum{.offset = word()};
      for (std::int64_t terms = word(); terms > 0; --terms) {
        Expr product = word();
        for (std::int64_t factors = word(); factors > 0; --factors) product *= entry();
        sum.add(product);
      }
      entries.push_back(std::move(sum).finish());
    } else {
      check(tag >= 0 && tag <= static_cast<int>(AtomKind::Max), "a table of expressions has an unknown entry");
      const auto id = static_cast<int>(word());
      const Expr a = entry();
      entries.push_back(rebuild_atom(static_cast<AtomKind>(tag), id, a, entry()));
    }
  }
  return entries;
}

}  // namespace snugrt::sym
