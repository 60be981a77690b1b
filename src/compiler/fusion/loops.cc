#include "compiler/fusion/loops.h"

#include <algorithm>
#include <numeric>

#include "ir/body_builder.h"
#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::compiler {
namespace {

constexpr std::size_t kMaxAxes = 24;
constexpr std::int64_t kVectorElements = 16;

Shape space_of(const LoopKernel& loop) {
  Shape space = loop.outer;
  space.insert(space.end(), loop.inner.begin(), loop.inner.end());
  return space;
}

// Moves the kernel to `space`, of which `outer` axes are outer. Old variable i becomes old_variables[i].
void move_to(LoopKernel& loop, const Shape& space, std::size_t outer, const std::vector<Expr>& old_variables) {
  ir::BodyBuilder builder;
  builder.splice(loop.body, old_variables);
  const auto middle = space.begin() + static_cast<std::ptrdiff_t>(outer);
  loop = {{space.begin(), middle}, {middle, space.end()}, builder.finish()};
}

void for_each_expr(const ir::Body& body, const std::function<void(const Expr&)>& visit) {
  for (const ir::Instruction& step : body.instructions) {
    for (const Expr& e : step.index) visit(e);
    for (const Expr& e : step.guards) visit(e);
  }
}

struct AxisSplit {
  int axis;
  Expr slow;
  Expr fast;
};

std::optional<AxisSplit> find_split(const Expr& e, const Shape& space) {
  for (const sym::Term& term : e.terms()) {
    for (const sym::AtomRef& atom : term.factors) {
      if (atom->is_leaf() || !sym::has_kind(atom->a, sym::AtomKind::Loop)) continue;
      if (std::optional<AxisSplit> inner = find_split(atom->a, space)) return inner;
      if ((atom->kind != sym::AtomKind::FloorDiv && atom->kind != sym::AtomKind::Mod) || sym::has_variables(atom->b))
        continue;
      // In (stride * i + ...) / n, the part of i below n / stride is what stays in the remainder.
      for (int axis = 0; axis < std::ssize(space); ++axis) {
        const std::optional<Expr> stride = sym::stride_of(atom->a, axis);
        const std::optional<Expr> fast = stride && *stride != 0 ? sym::exact_quotient(atom->b, *stride) : std::nullopt;
        const std::optional<Expr> slow = fast && *fast != 1 && sym::proves_non_negative(*fast)
                                             ? sym::exact_quotient(space[axis], *fast)
                                             : std::nullopt;
        if (slow && *slow != 1) return AxisSplit{axis, *slow, *fast};
      }
    }
  }
  return std::nullopt;
}

// How far one step along each variable moves the offset, with indices from data at zero. It is the first step or the
// average, if that is less or the first is zero, as in upsampling.
std::vector<double> measure_strides(const Expr& offset, const Shape& space, const Hints& hints) {
  std::vector<double> strides(space.size());
  const auto at = [&](int axis, std::int64_t position) {
    return hints.generic(sym::substitute(offset, [&](const sym::Atom& atom) -> std::optional<Expr> {
      if (!atom.is_variable()) return std::nullopt;
      return atom.kind == sym::AtomKind::Loop && atom.id == axis ? position : 0;
    }));
  };
  for (int axis = 0; axis < std::ssize(space); ++axis) {
    const std::int64_t last = hints.generic(space[axis]) - 1;
    if (last > 0 && sym::depends_on_loop(offset, axis)) {
      strides[axis] = std::abs(static_cast<double>(at(axis, last) - at(axis, 0))) / static_cast<double>(last);
      const auto first_step = static_cast<double>(std::abs(at(axis, 1) - at(axis, 0)));
      if (first_step > 0) strides[axis] = std::min(strides[axis], first_step);
    }
  }
  return strides;
}

std::vector<int> order_by(const ir::Body& body, ir::Code code, const Shape& space, const Hints& hints) {
  const ir::Instruction* largest = nullptr;
  double most = 0;
  for (const ir::Instruction& step : body.instructions) {
    if (step.code != code) continue;
    double elements = 1;
    for (int axis = 0; axis < std::ssize(space); ++axis) {
      if (sym::depends_on_loop(step.index[0], axis)) elements *= static_cast<double>(hints.generic(space[axis]));
    }
    if (elements > most) std::tie(largest, most) = std::tuple(&step, elements);
  }
  std::vector<int> order(space.size());
  std::iota(order.begin(), order.end(), 0);
  if (largest == nullptr) return order;

  const std::vector<double> strides = measure_strides(largest->index[0], space, hints);
  // A gather of whole vectors, as in resizing channels-last features, keeps them whole.
  const auto unit = static_cast<int>(std::ranges::find(strides, 1.0) - strides.begin());
  const bool gathers_vectors = code == ir::Code::Load && sym::has_kind(largest->index[0], sym::AtomKind::Data) &&
                               unit < std::ssize(space) && space[unit] % kVectorElements == 0;
  if (gathers_vectors) std::rotate(order.begin() + unit, order.begin() + unit + 1, order.end());

  // Axes that the access ignores keep their places; the others are sorted among theirs.
  std::vector<int> moving;
  std::copy_if(order.begin(), order.end(), std::back_inserter(moving), [&](int axis) { return strides[axis] > 0; });
  std::stable_sort(moving.begin(), moving.end(), [&](int a, int b) { return strides[a] > strides[b]; });
  auto next = moving.begin();
  for (int& axis : order) axis = strides[axis] > 0 ? *next++ : axis;
  return order;
}

bool can_join(const ir::Body& body, int slow, int fast, const Expr& fast_extent) {
  bool joins = true;
  for_each_expr(body, [&](const Expr& e) {
    if (!joins || !sym::has_kind(e, sym::AtomKind::Loop)) return;
    const std::optional<Expr> slow_stride = sym::stride_of(e, slow);
    const std::optional<Expr> fast_stride = sym::stride_of(e, fast);
    joins = slow_stride && fast_stride && *slow_stride == *fast_stride * fast_extent;
  });
  return joins;
}

}  // namespace

std::optional<Affine> as_affine(const Expr& offset, int variables) {
  if (sym::has_kind(offset, sym::AtomKind::Data)) return std::nullopt;
  Affine affine{sym::substitute_loops(offset, Shape(variables))};
  for (int variable = 0; variable < variables; ++variable) {
    const std::optional<Expr> stride = sym::stride_of(offset, variable);
    if (!stride || sym::has_variables(*stride)) return std::nullopt;
    affine.strides.push_back(*stride);
  }
  return affine;
}

std::vector<int> order_by_loads(const ir::Body& body, const Shape& space, const Hints& hints) {
  return order_by(body, ir::Code::Load, space, hints);
}

void split_divided_axes(LoopKernel& loop) {
  for (Shape space = space_of(loop); space.size() < kMaxAxes; space = space_of(loop)) {
    std::optional<AxisSplit> split;
    for_each_expr(loop.body, [&](const Expr& e) { split = split ? split : find_split(e, space); });
    if (!split) return;
    space[split->axis] = split->fast;
    space.insert(space.begin() + split->axis, split->slow);
    std::vector<Expr> variables = sym::loop_variables(space);
    variables[split->axis + 1] += variables[split->axis] * split->fast;
    variables.erase(variables.begin() + split->axis);
    move_to(loop, space, loop.outer.size() + (split->axis < std::ssize(loop.outer) ? 1 : 0), variables);
  }
}

void simplify_axes(LoopKernel& loop, const Hints& hints) {
  split_divided_axes(loop);
  const Shape space = space_of(loop);
  const auto is_outer = [&](int axis) { return axis < std::ssize(loop.outer); };
  const bool scatters =
      std::any_of(loop.body.instructions.begin(), loop.body.instructions.end(), [](const ir::Instruction& step) {
        return step.code == ir::Code::Store && sym::has_kind(step.index[0], sym::AtomKind::Data);
      });
  std::vector<int> order = order_by(loop.body, loop.inner.empty() ? ir::Code::Store : ir::Code::Load, space, hints);
  // Of several updates to one place, a device that works in order then keeps the last.
  if (scatters) std::sort(order.begin(), order.end());
  std::erase_if(order, [&](int axis) { return space[axis] == 1; });
  std::stable_partition(order.begin(), order.end(), is_outer);

  // Each run of axes that join is carried by its fastest; the others stay at zero.
  Shape joined;
  std::vector<int> carriers;
  for (const int axis : order) {
    const bool joins = !carriers.empty() && is_outer(carriers.back()) == is_outer(axis) &&
                       can_join(loop.body, carriers.back(), axis, space[axis]);
    if (joins) {
      joined.back() *= space[axis];
      carriers.back() = axis;
    } else {
      joined.push_back(space[axis]);
      carriers.push_back(axis);
    }
  }
  std::vector<Expr> variables(space.size());
  for (int at = 0; at < std::ssize(carriers); ++at) variables[carriers[at]] = sym::loop_variable(at, joined[at]);
  move_to(loop, joined, std::count_if(carriers.begin(), carriers.end(), is_outer), variables);
}

}  // namespace snugrt::compiler
