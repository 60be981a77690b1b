#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "sym/expr.h"

namespace snugrt::sym {

/// Flattens expressions into words for a file, storing each distinct one once. Entries are numbered in order, and refer
/// only to earlier ones. Engine files hold these words, so their meaning is fixed:
///
///   a polynomial:  -1, offset, terms, then for each term: coefficient, factors, and each factor's entry
///   an atom:       its AtomKind, id, the entry of a, the entry of b
class TableWriter {
 public:
  /// Returns the entry's number.
  std::int32_t add(const Expr& e);
  const std::vector<std::int64_t>& words() const { return words_; }

 private:
  struct Hash {
    std::size_t operator()(const Expr& e) const { return e.hash(); }
  };

  std::vector<std::int64_t> words_;
  std::unordered_map<Expr, std::int32_t, Hash> entries_;
};

/// The entries that a TableWriter wrote. Throws Error if the words are malformed.
std::vector<Expr> read_table(std::span<const std::int64_t> words);

}  // namespace snugrt::sym
