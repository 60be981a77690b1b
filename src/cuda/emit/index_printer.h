#pragma once

#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "cuda/emit/kernel_source.h"

namespace snugrt::cuda {

/// Prints integer expressions over a kernel's own variables. Whatever depends on symbols alone becomes a parameter,
/// and each part is an `int` where its range allows, so one kernel is right at every size.
class IndexPrinter {
 public:
  explicit IndexPrinter(KernelSource& source) : source_(source) {}

  KernelSource& source() const { return source_; }

  /// The `int` called `name`, which lies in [0, extent) wherever it matters.
  Expr int_variable(const std::string& name, const Expr& extent);
  /// The same for a variable of type_below(extent).
  Expr variable(const std::string& name, const Expr& extent);
  /// "int" or "i64": holds [0, extent), and the overshoot of a block that straddles the end.
  static std::string_view type_below(const Expr& extent);

  /// Text for `e`, whose loop variables all come from this printer. It may name parts in the current scope.
  std::string operator()(const Expr& e);
  /// A condition that `also` (if not empty) holds and all guards are >= 0. Empty if that is certain; "false" if it
  /// cannot be.
  std::string holds(std::span<const Expr> guards, const std::string& also = {});

 private:
  struct Variable {
    std::string name;
    bool is_int;
  };

  Expr add_variable(const std::string& name, const Expr& extent, bool is_int);
  double magnitude(const Expr& e) const;
  double magnitude(const sym::Atom& atom) const;
  bool fits_int(const Expr& e) const;
  std::string print_terms(const Expr& e);
  std::string print(const sym::Atom& atom);
  std::string print_division(const sym::Atom& atom);

  KernelSource& source_;
  std::vector<Variable> variables_;
  std::unordered_map<std::string, Expr> by_name_;
};

/// The largest power of two, up to `limit`, that divides `e` at every binding.
int alignment_of(const Expr& e, int limit);

}  // namespace snugrt::cuda
