#include <algorithm>

#include "base/error.h"
#include "base/overloaded.h"
#include "ir/graph.h"
#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::ir {
namespace {

void expect(bool condition, const char* what) { check(condition, "{}", what); }

class Verifier {
 public:
  explicit Verifier(const Graph& graph) : graph_(graph), visible_(graph.types.size()), defined_(graph.types.size()) {}

  void block(const Block& block) {
    for (const ValueId id : block.parameters) define(id);
    for (const Node& each : block.nodes) {
      expect(each.source >= 0 && each.source < graph_.sources.size(), "a node has no source");
      try {
        node(each);
      } catch (const Error& error) {
        fail("malformed graph at '{}': {}", graph_.sources[each.source], error.what());
      }
    }
    for (const ValueId id : block.results) use(id);
    for (const ValueId id : block.parameters) visible_[id] = false;
    for (const Node& each : block.nodes) {
      for (const ValueId id : each.outputs) visible_[id] = false;
    }
  }

 private:
  void define(ValueId id) {
    expect(id >= 0 && id < graph_.types.size() && !defined_[id], "a value is defined twice");
    visible_[id] = defined_[id] = true;
    expect(graph_.types[id].rank() <= kMaxRank && size_of(graph_.types[id].dtype) > 0, "a rank is too high");
    for (const Expr& extent : graph_.types[id].shape) expr(extent);
  }

  void use(ValueId id) { expect(id >= 0 && id < visible_.size() && visible_[id], "a value is used out of its scope"); }
  void symbol(int id) { expect(id >= 0 && id < graph_.symbols.size(), "a symbol is unknown"); }

  void expr(const Expr& e, int variables = 0, const Body* body = nullptr, Reg at = 0) {
    sym::for_each_leaf(e, [&](const sym::Atom& atom) {
      if (atom.is_symbol()) symbol(atom.id);
      if (atom.kind == sym::AtomKind::Loop) expect(atom.id >= 0 && atom.id < variables, "a loop variable is unbound");
      if (atom.kind == sym::AtomKind::Data) {
        expect(atom.id >= 0 && atom.id < at && (*body)[atom.id].code == Code::Bound, "a data variable is unbound");
      }
    });
  }

  void body(const Node& owner, const Body& body, int variables, DType result) {
    for (Reg reg = 0; reg < body.size(); ++reg) {
      const Instruction& step = body[reg];
      const bool unary = step.code == Code::Convert || step.code == Code::Bitcast || step.code == Code::Narrow ||
                         step.code == Code::Bound;
      const int arity = step.code == Code::Apply ? info(step.op).arity : unary ? 1 : 0;
      for (int at = 0; at < 3; ++at)
        expect(at < arity ? step.args[at] >= 0 && step.args[at] < reg : step.args[at] == -1, "an operand is undefined");
      expect(step.type == register_type(step.type), "a register has a stored type");
      expect(step.code < Code::Accumulator || (step.code == Code::Accumulator && owner.as<Attention>() != nullptr),
             "an instruction is out of place");
      if (step.code == Code::Index || step.code == Code::Bound) expect(step.index.size() == 1, "an index is missing");
      if (step.code == Code::Load) {
        expect(step.slot >= 0 && step.slot < owner.inputs.size(), "a load has no input");
        const TensorType& type = graph_.types[owner.inputs[step.slot]];
        expect(step.stored == type.dtype && step.index.size() == type.shape.size(), "a load does not fit its input");
      }
      for (const Expr& e : step.index) expr(e, variables, &body, reg);
      for (const Expr& e : step.guards) expr(e, variables, &body, reg);
    }
    expect(body.result >= 0 && body.result < body.size() && body[body.result].type == register_type(result),
           "a body's result has the wrong type");
  }

  void node(const Node& node) {
    for (const ValueId id : node.inputs) use(id);
    for (const Block& inner : node.blocks) block(inner);
    for (const ValueId id : node.outputs) define(id);
    const auto in = [&](int at) -> const TensorType& { return graph_.types[node.inputs[at]]; };
    const auto out = [&]() -> const TensorType& { return graph_.types[node.outputs[0]]; };
    const auto arity = [&](int least, int most, int outputs = 1) {
      expect(std::ssize(node.inputs) >= least && std::ssize(node.inputs) <= most &&
                 std::ssize(node.outputs) == outputs && node.blocks.empty(),
             "the number of inputs or outputs is wrong");
    };
    const auto product = [&](int operands, int least_rank, int most_rank) {
      const bool is_fp8 = node.as<MatMul>() != nullptr && in(0).dtype == DType::F8E4M3FN && out().dtype == DType::F32;
      // Target::legalize may hand its own kernels a quantised weight, in a form that only they know.
      const bool quantised = operands == 2 && is_integer(in(1).dtype);
      for (int at = 0; at < operands; ++at) {
        const bool is_float = in(at).dtype == in(0).dtype && (is_fp8 || register_type(in(at).dtype) == DType::F32);
        expect((is_float || quantised) && in(at).rank() == out().rank(), "a product's operands differ in type or rank");
      }
      expect(register_type(out().dtype) == DType::F32 && out().rank() >= least_rank && out().rank() <= most_rank,
             "a product has the wrong type");
    };
    const auto holds = [&](const Bytes& bytes) {
      return sym::product(out().shape) * static_cast<std::int64_t>(size_of(out().dtype)) ==
             static_cast<std::int64_t>(bytes.size());
    };
    constexpr int kAny = 1 << 30;
    std::visit(
        Overloaded{
            [&](const Weight& weight) {
              arity(0, 0);
              expect(weight.index >= 0 && weight.index < graph_.weights.size(), "a weight is unknown");
              const SourceWeight& source = graph_.weights[weight.index];
              expect(out() == TensorType{source.dtype, sym::to_shape(source.shape)}, "a weight has the wrong type");
            },
            [&](const Literal& literal) {
              arity(0, 0);
              expect(holds(literal.bytes), "a literal has the wrong size");
            },
            [&](const Map& map) {
              arity(0, kAny);
              body(node, map.body, out().rank(), out().dtype);
            },
            [&](const Reduce& reduce) {
              arity(0, kAny);
              for (const Expr& extent : reduce.extents) expr(extent);
              body(node, reduce.body, out().rank() + static_cast<int>(reduce.extents.size()), out().dtype);
            },
            [&](const Concat& concat) {
              arity(1, kAny);
              expect(concat.axis >= 0 && concat.axis < out().rank(), "the axis is out of range");
              for (int at = 0; at < node.inputs.size(); ++at)
                expect(in(at).dtype == out().dtype && in(at).rank() == out().rank(), "the parts differ");
            },
            [&](const Scatter&) {
              arity(3, 3);
              expect(in(0).dtype == out().dtype && in(1).dtype == DType::I64 && in(2).dtype == out().dtype &&
                         in(1).rank() <= in(2).rank() && in(0).rank() == out().rank(),
                     "a scatter's operands do not agree");
            },
            [&](const Scan&) {
              arity(1, 1);
              expect(in(0).rank() > 0 && in(0).shape == out().shape, "a scan has the wrong shape");
            },
            [&](const Sort&) {
              arity(1, 1);
              expect(in(0).rank() > 0 && in(0).shape == out().shape && out().dtype == DType::I64,
                     "a sort has the wrong type");
            },
            [&](const MatMul&) {
              arity(2, 2);
              product(2, 2, kMaxRank);
            },
            [&](const Conv& conv) {
              arity(2, 2);
              product(2, 3, 5);
              const std::size_t axes = out().shape.size() - 2;
              const Window& window = conv.window;
              expect(conv.groups > 0 && window.strides.size() == axes && window.dilations.size() == axes &&
                         window.pads_before.size() == axes,
                     "the window has the wrong rank");
            },
            [&](const Attention& attention) {
              arity(3, kAny);
              product(3, 4, 4);
              if (attention.table != KeyTable::None) {
                arity(4, kAny);
                expect(attention.table <= KeyTable::Rows && in(3).dtype == DType::I32 && in(3).rank() == 2,
                       "a key table is malformed");
              }
              expr(attention.key_end, 3);
              body(node, attention.score, 4, DType::F32);
            },
            [&](const BindDim& bind) {
              arity(1, 1, 0);
              expect(in(0).dtype == DType::I64 && sym::product(in(0).shape) == std::ssize(bind.symbols),
                     "a binding has the wrong size");
              for (const int id : bind.symbols) symbol(id);
            },
            [&](const Require& require) {
              arity(0, 0, 0);
              expr(require.condition);
            },
            [&](const If& branch) {
              expr(branch.condition);
              expect(node.blocks.size() == 2, "a branch is missing");
              for (const Block& inner : node.blocks)
                expect(inner.parameters.empty() && inner.results.size() == node.outputs.size(), "the branches differ");
            },
            [&](const While& loop) {
              symbol(loop.counter);
              expr(loop.limit);
              expect(node.blocks.size() == 1 && !node.inputs.empty() &&
                         node.blocks[0].parameters.size() == node.inputs.size() &&
                         node.blocks[0].results.size() == node.outputs.size() &&
                         node.outputs.size() >= node.inputs.size(),
                     "a loop's values do not agree");
            },
            [&](const HostCall&) { arity(0, kAny, static_cast<int>(node.outputs.size())); }},
        node.primitive);
  }

  const Graph& graph_;
  std::vector<bool> visible_;
  std::vector<bool> defined_;
};

}  // namespace

void verify(const Graph& graph) {
  expect(graph.input_names.size() == graph.main.parameters.size() && graph.outputs.size() == graph.main.results.size(),
         "malformed graph: its inputs or outputs have no names");
  for (const Output& output : graph.outputs) {
    expect(output.updates_input < std::ssize(graph.input_names), "malformed graph: an output updates no input");
  }
  Verifier(graph).block(graph.main);
}

}  // namespace snugrt::ir
