#include "compiler/fusion/merge.h"

#include <algorithm>
#include <set>

#include "compiler/fusion/loops.h"
#include "compiler/fusion/schedule.h"
#include "ir/body_builder.h"
#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::compiler {
namespace {

using ir::Code;
using ir::Instruction;

constexpr int kMaxInstructions = 384;
constexpr std::size_t kMaxBuffers = 32;
// Elementwise work joins a reduction only if rows are short enough to stay on chip or numerous enough to fill it.
constexpr std::int64_t kMaxRowOnChip = 16384;
constexpr std::int64_t kRowsToFillDevice = 128;

// A body with its iteration space.
struct Nest {
  const ir::Body& body;
  Shape space;
  std::size_t outer;

  bool has_rows() const { return outer < space.size(); }
  int variables() const { return static_cast<int>(space.size()); }
  Expr rows() const { return sym::product(std::span(space).first(outer)); }
  Expr row_length() const { return sym::product(std::span(space).subspan(outer)); }

  bool uses(const Expr& e, std::size_t first, std::size_t end) const {
    for (std::size_t axis = first; axis < end; ++axis) {
      if (sym::depends_on_loop(e, static_cast<int>(axis))) return true;
    }
    return false;
  }
  bool varies_in_row(const Expr& e) const { return uses(e, outer, space.size()); }
};

bool is_plain_access(const Instruction& step) {
  return (step.code == Code::Load || step.code == Code::Store) && step.guards.empty() && !step.combines &&
         !sym::has_kind(step.index[0], sym::AtomKind::Data);
}

std::vector<int> slowest_first(const Affine& affine, const Shape& space, const Hints& hints) {
  std::vector<int> axes;
  for (int axis = 0; axis < std::ssize(space); ++axis) {
    if (space[axis] != 1) axes.push_back(axis);
  }
  std::stable_sort(axes.begin(), axes.end(),
                   [&](int a, int b) { return hints.generic(affine.strides[a]) > hints.generic(affine.strides[b]); });
  return axes;
}

// The point of `space` at which `access` reaches `offset`, if it provably lies inside.
std::optional<std::vector<Expr>> solve(const Expr& access, const Shape& space, const Expr& offset, const Hints& hints) {
  const std::optional<Affine> affine = as_affine(access, static_cast<int>(space.size()));
  if (!affine) return std::nullopt;
  std::vector<Expr> point(space.size());
  Expr rest = offset - affine->base;
  for (const int axis : slowest_first(*affine, space, hints)) {
    const Expr& stride = affine->strides[axis];
    if (stride == 0 || !sym::proves_non_negative(stride)) return std::nullopt;
    point[axis] = rest / stride;
    rest = rest % stride;
    if (!sym::proves_non_negative(point[axis]) || !sym::proves_less(point[axis], space[axis])) return std::nullopt;
  }
  return rest == 0 ? std::optional(point) : std::nullopt;
}

// Whether no two points of `space` reach one element.
bool is_one_to_one(const Instruction& access, const Shape& space, const Hints& hints) {
  return access.code == Code::Store ||
         solve(access.index[0], space, access.index[0], hints) == sym::loop_variables(space);
}

// The variables of `to` for those of `from`, if the two differ only in axes of extent 1.
std::optional<std::vector<Expr>> same_point(const Shape& from, const Shape& to) {
  std::vector<Expr> point(from.size());
  int next = 0;
  const auto skip_units = [&] {
    while (next < std::ssize(to) && to[next] == 1) ++next;
  };
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == 1) continue;
    skip_units();
    if (next == std::ssize(to) || to[next] != from[axis]) return std::nullopt;
    point[axis] = sym::loop_variable(next++, from[axis]);
  }
  skip_units();
  return next == std::ssize(to) ? std::optional(point) : std::nullopt;
}

// The guest's variables in terms of the host's, such that the two accesses meet and each guest point occurs once.
std::optional<std::vector<Expr>> align(const Nest& host, const Instruction& host_access, const Nest& guest,
                                       const Instruction& guest_access, const Hints& hints) {
  const bool whole = host.varies_in_row(host_access.index[0]);
  const Shape covered(host.space.begin(),
                      host.space.begin() + static_cast<std::ptrdiff_t>(whole ? host.space.size() : host.outer));
  if (sym::product(covered) != sym::product(guest.space)) return std::nullopt;
  const bool spreads_over_rows = whole && !guest.has_rows();
  if (spreads_over_rows && hints(host.row_length()) > kMaxRowOnChip && hints(host.rows()) < kRowsToFillDevice)
    return std::nullopt;

  std::optional<std::vector<Expr>> point;
  if (is_one_to_one(host_access, covered, hints)) {
    point = solve(guest_access.index[0], guest.space, host_access.index[0], hints);
  } else if (host.has_rows() && !as_affine(host_access.index[0], host.variables())) {
    // The passes of a norm over a view that cannot be solved for, such as a roll, still read it alike.
    point = same_point(guest.space, covered);
    if (point && sym::substitute_loops(guest_access.index[0], *point) != host_access.index[0]) return std::nullopt;
  }
  if (!point || !guest.has_rows()) return point;
  for (std::size_t axis = 0; axis < point->size(); ++axis) {
    if (axis < guest.outer ? host.varies_in_row((*point)[axis]) : host.uses((*point)[axis], 0, host.outer))
      return std::nullopt;
  }
  return whole && guest.rows() == host.rows() ? point : std::nullopt;
}

// Both bodies in one, the second taking what the first stores from its registers.
std::optional<ir::Body> concatenate(const ir::Body& first, std::span<const Expr> first_variables,
                                    const ir::Body& second, std::span<const Expr> second_variables) {
  ir::BodyBuilder builder;
  std::vector<Instruction> stores;
  builder.splice(first, first_variables, {}, [&](Instruction& step) {
    if (step.code == Code::Store) stores.push_back(step);
    return std::nullopt;
  });
  bool forwarded = true;
  builder.splice(second, second_variables, {}, [&](Instruction& step) -> std::optional<ir::Scalar> {
    const auto same_buffer = [&](const Instruction& store) { return store.slot == step.slot; };
    if (step.code != Code::Load || std::none_of(stores.begin(), stores.end(), same_buffer)) return std::nullopt;
    const auto store = std::find_if(stores.begin(), stores.end(), [&](const Instruction& candidate) {
      return same_buffer(candidate) && is_plain_access(candidate) && candidate.index == step.index;
    });
    forwarded = forwarded && store != stores.end();
    if (!forwarded) return std::nullopt;
    const ir::Scalar value(builder, store->args[0]);
    return is_float(step.stored) ? value : builder.narrow(value, step.stored);
  });
  return forwarded ? std::optional(builder.finish()) : std::nullopt;
}

bool is_too_large(const ir::Body& body) {
  std::set<int> buffers;
  for (const Instruction& step : body.instructions) {
    if (step.code == Code::Load || step.code == Code::Store) buffers.insert(step.slot);
  }
  return body.size() > kMaxInstructions || buffers.size() > kMaxBuffers;
}

}  // namespace

bool merge(Kernel& earlier, const Kernel& later, const Hints& hints) {
  ir::Body* const body = storing_body(earlier);
  auto* const earlier_loop = std::get_if<LoopKernel>(&earlier.work);
  const auto& later_loop = std::get<LoopKernel>(later.work);
  if (body == nullptr || (earlier_loop == nullptr && !later_loop.inner.empty())) return false;

  const Shape earlier_space = iteration_space(earlier);
  const Nest first{*body, earlier_space, earlier_loop != nullptr ? earlier_loop->outer.size() : earlier_space.size()};
  const Nest second{later_loop.body, iteration_space(later), later_loop.outer.size()};
  // Elementwise work adopts the space of a reduction, whichever comes first.
  const bool later_hosts = second.has_rows() && !first.has_rows();

  for (const Instruction& load : second.body.instructions) {
    if (load.code != Code::Load || !is_plain_access(load)) continue;
    for (const Instruction& access : first.body.instructions) {
      if (!is_plain_access(access) || access.slot != load.slot) continue;
      const auto point =
          later_hosts ? align(second, load, first, access, hints) : align(first, access, second, load, hints);
      if (!point) continue;
      std::optional<ir::Body> both =
          later_hosts ? concatenate(first.body, *point, second.body, sym::loop_variables(second.space))
                      : concatenate(first.body, sym::loop_variables(first.space), second.body, *point);
      if (!both || is_too_large(*both)) continue;
      if (later_hosts) *earlier_loop = later_loop;
      *body = std::move(*both);
      if (earlier_loop != nullptr) split_divided_axes(*earlier_loop);
      earlier.sources.insert(earlier.sources.end(), later.sources.begin(), later.sources.end());
      return true;
    }
  }
  return false;
}

}  // namespace snugrt::compiler
