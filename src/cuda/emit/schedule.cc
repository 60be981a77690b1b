#include "cuda/emit/schedule.h"

#include <algorithm>

#include "sym/transform.h"

namespace snugrt::cuda {
namespace {

constexpr int kMostLanes = 8;

/// It also sees through the divisions that a reshape leaves: x % 64 + x / 64 * 4096 counts as contiguous in x.
bool is_contiguous(const Expr& offset, int axis) {
  return std::ranges::any_of(offset.terms(), [&](const sym::Term& term) {
    if (term.coefficient != 1 || term.factors.size() != 1) return false;
    const sym::Atom& atom = *term.factors[0];
    return atom.kind == sym::AtomKind::Mod ? is_contiguous(atom.a, axis)
                                           : atom.kind == sym::AtomKind::Loop && atom.id == axis;
  });
}

}  // namespace

std::vector<ir::Reg> contiguous_accesses(const ir::Body& body, int axis) {
  std::vector<ir::Reg> found;
  for (ir::Reg reg = 0; reg < body.size(); ++reg) {
    const bool is_access = body[reg].code == ir::Code::Load || body[reg].code == ir::Code::Store;
    if (is_access && is_contiguous(body[reg].index[0], axis)) found.push_back(reg);
  }
  return found;
}

int vector_width(const ir::Body& body, int axis, const Expr& extent) {
  int wanted = 1;
  for (const ir::Reg reg : contiguous_accesses(body, axis)) {
    if (!body[reg].combines) wanted = std::max(wanted, kVectorBytes / static_cast<int>(size_of(body[reg].stored)));
  }
  return alignment_of(extent, std::min(wanted, kMostLanes));
}

void print_dependency_wait(KernelSource& source) { source.line("snug::take_turn();"); }

Argument workspace(Context& context, DType dtype, const Expr& elements) {
  return {.buffer = context.emission.workspace(elements * static_cast<std::int64_t>(size_of(dtype))),
          .dtype = dtype,
          .elements = elements,
          .read = true,
          .written = true};
}

}  // namespace snugrt::cuda
