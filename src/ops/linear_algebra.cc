#include "ops/linear_algebra.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <string>

#include "base/error.h"
#include "ops/arithmetic.h"
#include "ops/elementwise.h"
#include "ops/products.h"
#include "ops/rearrange.h"
#include "ops/recurrent.h"
#include "ops/reduce.h"
#include "ops/search.h"
#include "ops/values.h"
#include "ops/views.h"
#include "sym/shape.h"

namespace snugrt::ops {
namespace {

/// A character for each axis. Those under an ellipsis get the codes n, ..., 2, 1, which no letter has.
using Labels = std::string;

struct Labelled {
  Value value;
  Labels labels;
};

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

/// The distinct labels that pass the test, in order.
Labels chosen(const Labels& labels, const std::function<bool(char)>& test) {
  Labels result;
  for (const char label : labels) {
    if (!has(result, label) && test(label)) result += label;
  }
  return result;
}

Labels expand_ellipsis(const std::string& term, int count) {
  const std::size_t dots = term.find("...");
  Labels labels = dots == Labels::npos ? term : term.substr(0, dots) + term.substr(dots + 3);
  for (const unsigned char label : labels) check(std::isalpha(label) != 0, "'{}' is not a valid einsum term", term);
  for (int code = 1; dots != Labels::npos && code <= count; ++code) labels.insert(dots, 1, static_cast<char>(code));
  return labels;
}

class Contraction {
 public:
  void add(Value operand, const std::string& term) {
    const Labels labels = expand_ellipsis(term, operand.rank() - static_cast<int>(term.size()) + 3);
    check(labels.size() == operand.rank(), "the term '{}' does not fit an operand of {} axes", term, operand.rank());
    for (int axis = 0; axis < operand.rank(); ++axis) {
      Expr& extent = extents_.try_emplace(labels[axis], 1).first->second;
      extent = broadcast_shapes(operand.graph(), {extent}, {operand.dim(axis)}).front();
    }
    operands_.push_back({operand, labels});
  }

  int ellipsis_rank() const {
    return static_cast<int>(std::distance(extents_.begin(), extents_.upper_bound(char{ir::kMaxRank})));
  }

  /// The ellipsis, then the letters that occur once, in order.
  Labels implicit_output() const {
    const Labels all = labels_from(0);
    Labels output = expand_ellipsis("...", ellipsis_rank());
    for (const auto& [label, extent] : extents_) {
      if (label > ir::kMaxRank && std::count(all.begin(), all.end(), label) == 1) output += label;
    }
    return output;
  }

  Value result(const Labels& output) const {
    check(chosen(output, [&](char label) { return extents_.contains(label); }) == output,
          "the output of the einsum repeats a label, or has one that no operand has");
    Labelled result = reduced(operands_.front(), output + labels_from(1));
    for (std::size_t next = 1; next < operands_.size(); ++next) {
      const Labels needed = output + labels_from(next + 1);
      result = contracted(result, reduced(operands_[next], needed + result.labels), needed);
    }
    return arranged(result, output);
  }

 private:
  Labels labels_from(std::size_t first) const {
    Labels labels;
    for (std::size_t i = first; i < operands_.size(); ++i) labels += operands_[i].labels;
    return labels;
  }

  Shape shape_of(const Labels& labels) const {
    Shape shape;
    for (const char label : labels) shape.push_back(extents_.at(label));
    return shape;
  }

  /// Transposes, broadcasts, and takes the diagonal of a repeated label.
  Value arranged(const Labelled& x, const Labels& order) const {
    return reindex(broadcast_to(x.value, shape_of(x.labels)), shape_of(order), [&](const Index& at) {
      Index index;
      for (const char label : x.labels) index.push_back(at[order.find(label)]);
      return index;
    });
  }

  Labelled reduced(const Labelled& x, const Labels& needed) const {
    const Labels kept = chosen(x.labels, [&](char label) { return has(needed, label); });
    const Labels summed = chosen(x.labels, [&](char label) { return !has(needed, label); });
    const Value all = arranged(x, kept + summed);
    return {summed.empty() ? all : reduce(Op::Add, all, axis_range(std::ssize(kept), all.rank()), false), kept};
  }

  Labelled contracted(const Labelled& a, const Labelled& b, const Labels& needed) const {
    const Labels batch = chosen(a.labels, [&](char label) { return has(b.labels, label) && has(needed, label); });
    const Labels inner = chosen(a.labels, [&](char label) { return has(b.labels, label) && !has(needed, label); });
    const Labels rows = chosen(a.labels, [&](char label) { return !has(b.labels, label); });
    const Labels columns = chosen(b.labels, [&](char label) { return !has(a.labels, label); });
    const auto matrix = [&](const Labelled& x, const Labels& first, const Labels& second) {
      const Shape sides{sym::product(shape_of(first)), sym::product(shape_of(second))};
      return reshape(arranged(x, batch + first + second), joined({shape_of(batch), sides}));
    };
    const Value left = matrix(a, rows, inner);
    const Value right = matrix(b, inner, columns);
    const Labels labels = batch + rows + columns;
    return {reshape(inner.empty() ? left * right : matmul(left, right), shape_of(labels)), labels};
  }

  std::vector<Labelled> operands_;
  std::map<char, Expr> extents_;
};

/// Step `k` of Gaussian elimination with partial pivoting, on matrices [B, n, n] and the products of their pivots.
Values eliminate(const Expr& k, Value matrices, Value product) {
  GraphBuilder& graph = matrices.graph();
  const Value candidates = map(graph, matrices.dtype(), part(matrices.shape(), 0, 2), [&](Point& point) {
    const Index& at = point.at();
    return select(point.holds(Index{at[1] - k}), abs(point.load(matrices, {at[0], at[1], k})), -1);
  });
  const Value pivot_rows = arg_extreme(Op::Max, candidates, 1, false);
  const auto pivot_row = [&](Point& point) { return point.load(pivot_rows, {point.at()[0]}); };
  const auto entry = [&](Point& point, const Scalar& row, const Expr& column) {
    return point.load(matrices, {point.at()[0], point.clamped_index(row, matrices.dim(1)), column});
  };

  // Rows up to k are never read again, so only the pivot's own row needs its swap.
  const Value next = map(graph, matrices.dtype(), matrices.shape(), [&](Point& point) {
    const Scalar own = point.index(point.at()[1]);
    const Scalar row = select(equal(own, pivot_row(point)), point.index(k), own);
    const Scalar pivot = entry(point, pivot_row(point), k);
    const Scalar multiple = select(equal(pivot, 0), 0, entry(point, row, k) / pivot);
    return entry(point, row, point.at()[2]) - multiple * entry(point, pivot_row(point), point.at()[2]);
  });
  const Value signed_pivots = map(graph, product.dtype(), product.shape(), [&](Point& point) {
    const Scalar pivot = entry(point, pivot_row(point), k);
    return select(equal(pivot_row(point), point.index(k)), pivot, -pivot);
  });
  return {next, product * signed_pivots};
}

}  // namespace

Value einsum(std::string_view equation, const std::vector<Value>& operands) {
  check(equation.size() <= 4096, "the equation is longer than 4096 characters");
  std::string text(equation);
  std::erase(text, ' ');
  const std::size_t arrow = text.find("->");
  const std::string terms = text.substr(0, arrow) + ",";
  check(std::count(terms.begin(), terms.end(), ',') == operands.size(), "the equation '{}' does not have {} terms",
        equation, operands.size());

  Contraction contraction;
  std::size_t start = 0;
  for (const Value& operand : operands) {
    const std::size_t end = terms.find(',', start);
    contraction.add(operand, terms.substr(start, end - start));
    start = end + 1;
  }
  return contraction.result(arrow == std::string::npos
                                ? contraction.implicit_output()
                                : expand_ellipsis(text.substr(arrow + 2), contraction.ellipsis_rank()));
}

Value determinant(Value x) {
  expect_min_rank(x, 2, "the input");
  const Expr side = require_equal(x.graph(), x.dim(-2), x.dim(-1), "the sides of the matrix");
  const Shape batch = part(x.shape(), 0, x.rank() - 2);
  const Value matrices = reshape(widen(x), {sym::product(batch), side, side});
  const Value ones = full(x.graph(), matrices.dtype(), {matrices.dim(0)}, 1);
  const auto step = [](const Expr& k, const Values& carried) { return eliminate(k, carried[0], carried[1]); };
  return convert(reshape(repeat(x.graph(), side, {matrices, ones}, step)[1], batch), x.dtype());
}

}  // namespace snugrt::ops
