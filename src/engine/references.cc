#include "engine/references.h"

#include <limits>
#include <set>

#include "base/error.h"
#include "base/overloaded.h"
#include "engine/steps.h"
#include "sym/transform.h"

namespace snugrt::engine {
namespace {

void expect(bool condition, const char* what) { check(condition, "the stored program is malformed: {}", what); }
bool is_below(int position, std::size_t count) { return position >= 0 && position < count; }

class ReferenceChecker {
 public:
  explicit ReferenceChecker(const Program& program) : program_(program) {}

  void run() const {
    for (const Port& input : program_.inputs) {
      port(input);
      for (const Expr& extent : input.shape) {
        const sym::Atom* atom = extent.as_atom();
        expect(extent.is_constant() || (atom != nullptr && atom->is_symbol()), "an input's extent is a formula");
      }
    }
    for (const Port& output : program_.outputs) port(output);
    for (const Require& requirement : program_.requirements) expression(requirement.condition);
    for (const Buffer& each : program_.buffers) definition(each);
    for (const BufferId id : program_.scratch_order) {
      buffer(id);
      const Buffer& scratch = program_.buffers[id];
      expect(scratch.first_step >= 0 && scratch.first_step <= scratch.last_step &&
                 scratch.last_step < std::numeric_limits<int>::max(),
             "a buffer has no lifetime");
    }
    for_each_step(program_.steps, [&](const Step& each, int) { step(each); });
  }

 private:
  void buffer(BufferId id) const { expect(is_below(id, program_.buffers.size()), "a buffer is unknown"); }
  void symbol(int id) const { expect(is_below(id, program_.symbols.size()), "a symbol is unknown"); }
  void expression(const Expr& e) const {
    sym::for_each_leaf(e, [&](const sym::Atom& atom) { symbol(atom.is_symbol() ? atom.id : -1); });
  }

  void port(const Port& port) const {
    expect(static_cast<int>(port.dtype) < kDTypeCount, "a type is unknown");
    buffer(port.buffer);
    for (const Expr& extent : port.shape) expression(extent);
    expression(port.padding_axes);
  }

  void definition(const Buffer& defined) const {
    const auto is_in = [&](BufferKind kind, std::size_t count) {
      return defined.kind == kind && is_below(defined.index, count);
    };
    expect(defined.kind == BufferKind::Scratch || defined.kind == BufferKind::Dynamic ||
               is_in(BufferKind::Input, program_.inputs.size()) || is_in(BufferKind::Output, program_.outputs.size()) ||
               is_in(BufferKind::Constant, program_.constants.size()),
           "a buffer stands for nothing");
    expression(defined.bytes);
    if (defined.kind == BufferKind::Constant) {
      const std::int64_t bytes = defined.bytes.constant().value_or(-1);
      expect(bytes >= 0 && bytes <= sym::kMaxSize * sizeof(double), "a constant has an impossible size");
    }
    for (const BufferId lower : defined.below) buffer(lower);
  }

  void step(const Step& step) const {
    for_each_buffer(step, [&](BufferId id) { buffer(id); });
    std::visit(Overloaded{[&](const Launch& launch) {
                            for (const Expr& parameter : launch.parameters) expression(parameter);
                          },
                          [&](const Read& read) {
                            for (const int id : read.symbols) symbol(id);
                          },
                          [&](const Assign& assign) {
                            expect(assign.symbols.size() == assign.values.size(), "a symbol has no value");
                            for (const int id : assign.symbols) symbol(id);
                          },
                          [&](const HostCall& call) {
                            for (const Port& input : call.inputs) port(input);
                            for (const Port& output : call.outputs) port(output);
                          },
                          [&](const Allocate& allocate) { buffer(allocate.buffer); },
                          [&](const Release& release) { buffer(release.buffer); },
                          [&](const If& branch) { expression(branch.condition); },
                          [](const auto& /*other*/) {}},  // Evaluating an expression checks its symbols.
               step.action);
  }

  const Program& program_;
};

}  // namespace

void check_references(const Program& program, std::size_t weights) {
  ReferenceChecker(program).run();
  std::set<const Program*> checked{nullptr};
  for (const Recipe& recipe : program.constants) {
    for (const int weight : recipe.weights) expect(is_below(weight, weights), "a weight is unknown");
    if (checked.insert(recipe.program.get()).second) check_references(*recipe.program, 0);
  }
}

}  // namespace snugrt::engine
