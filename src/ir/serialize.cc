#include "ir/serialize.h"

#include "base/error.h"
#include "base/flat.h"
#include "base/overloaded.h"
#include "ir/graph_generated.h"
#include "sym/table.h"

namespace snugrt::ir {
namespace {

using flatbuffers::Offset;

static_assert(std::variant_size_v<Primitive> == stored::Primitive_MAX, "graph.fbs lists the primitives in order");

template <typename Enum>
std::uint8_t code_of(Enum value) {
  return static_cast<std::uint8_t>(value);
}

/// Children are written in separate statements, so that every C++ compiler puts them in the same order.
class Writer {
 public:
  Bytes write(const Graph& graph) && {
    const auto main = block(graph.main);
    const auto input_names = out_.CreateVectorOfStrings(graph.input_names);
    const auto outputs = flat::write_each(out_, graph.outputs, [&](const Output& output) {
      return stored::CreateOutput(out_, out_.CreateString(output.name), output.updates_input,
                                  table_.add(output.padding_axes));
    });
    const auto types = flat::write_each(out_, graph.types, [&](const TensorType& type) {
      return stored::CreateTensorType(out_, code_of(type.dtype), expressions(type.shape));
    });
    const auto symbols = out_.CreateVectorOfStrings(graph.symbols);
    const auto sources = out_.CreateVectorOfStrings(graph.sources);
    const auto words = out_.CreateVector(table_.words());
    return flat::finish(out_, stored::CreateGraph(out_, main, input_names, outputs, types, symbols, sources, words));
  }

 private:
  Offset<flatbuffers::Vector<std::int32_t>> expressions(const std::vector<Expr>& list) {
    return flat::write_each(out_, list, [&](const Expr& e) { return table_.add(e); });
  }

  Offset<stored::Body> body(const Body& body) {
    const auto instructions = flat::write_each(out_, body.instructions, [&](const Instruction& instruction) {
      const auto& [code, type, stored_as, op, combines, args, slot, number, index, guards] = instruction;
      const auto index_list = expressions(index);
      return stored::CreateInstruction(out_, code_of(code), code_of(type), code_of(stored_as), code_of(op), combines,
                                       args[0], args[1], args[2], slot, number.bits, index_list, expressions(guards));
    });
    return stored::CreateBody(out_, instructions, body.result);
  }

  Offset<void> primitive(const Primitive& primitive) {
    return std::visit(
        Overloaded{
            [&](const Weight& p) { return stored::CreateWeight(out_, p.index).Union(); },
            [&](const Literal& p) {
              const auto* bytes = reinterpret_cast<const std::uint8_t*>(p.bytes.data());
              return stored::CreateLiteral(out_, out_.CreateVector(bytes, p.bytes.size())).Union();
            },
            [&](const Map& p) { return stored::CreateMap(out_, body(p.body)).Union(); },
            [&](const Reduce& p) {
              const auto extents = expressions(p.extents);
              return stored::CreateReduce(out_, code_of(p.op), extents, body(p.body)).Union();
            },
            [&](const Concat& p) { return stored::CreateConcat(out_, p.axis).Union(); },
            [&](const Scatter& p) {
              return stored::CreateScatter(out_, p.combine.has_value(), code_of(p.combine.value_or(Op::Add))).Union();
            },
            [&](const Scan& p) { return stored::CreateScan(out_, code_of(p.op)).Union(); },
            [&](const Sort& p) { return stored::CreateSort(out_, p.descending).Union(); },
            [&](const MatMul&) { return stored::CreateMatMul(out_).Union(); },
            [&](const Conv& p) {
              const auto strides = out_.CreateVector(p.window.strides);
              const auto dilations = out_.CreateVector(p.window.dilations);
              return stored::CreateConv(out_, strides, dilations, expressions(p.window.pads_before), p.groups).Union();
            },
            [&](const Attention& p) {
              const auto& [score, key_end, zero_empty_rows, key_table] = p;
              const auto score_body = body(score);
              return stored::CreateAttention(out_, score_body, table_.add(key_end), zero_empty_rows,
                                             static_cast<std::uint8_t>(key_table))
                  .Union();
            },
            [&](const BindDim& p) { return stored::CreateBindDim(out_, out_.CreateVector(p.symbols)).Union(); },
            [&](const Require& p) {
              return stored::CreateRequire(out_, table_.add(p.condition), out_.CreateString(p.message)).Union();
            },
            [&](const If& p) { return stored::CreateIf(out_, table_.add(p.condition)).Union(); },
            [&](const While& p) { return stored::CreateWhile(out_, p.counter, table_.add(p.limit)).Union(); },
            [&](const HostCall& p) {
              const auto name = out_.CreateString(p.name);
              return stored::CreateHostCall(out_, name, out_.CreateString(p.attributes)).Union();
            },
        },
        primitive);
  }

  Offset<stored::Block> block(const Block& source) {
    const auto nodes = flat::write_each(out_, source.nodes, [&](const Node& node) {
      const auto kind = static_cast<stored::Primitive>(node.primitive.index() + 1);
      const auto details = primitive(node.primitive);
      const auto inputs = out_.CreateVector(node.inputs);
      const auto outputs = out_.CreateVector(node.outputs);
      const auto blocks = flat::write_each(out_, node.blocks, [&](const Block& inner) { return block(inner); });
      return stored::CreateNode(out_, kind, details, inputs, outputs, blocks, node.source);
    });
    const auto parameters = out_.CreateVector(source.parameters);
    return stored::CreateBlock(out_, parameters, nodes, out_.CreateVector(source.results));
  }

  flatbuffers::FlatBufferBuilder out_;
  sym::TableWriter table_;
};

class Reader {
 public:
  explicit Reader(const stored::Graph& graph) : table_(sym::read_table(flat::read(graph.expressions()))) {}

  const Expr& expression(std::int32_t entry) const {
    check(entry >= 0 && entry < table_.size(), "the graph refers to an expression that it lacks");
    return table_[entry];
  }

  TensorType type(const stored::TensorType& type) const { return {dtype(type.dtype()), expressions(type.shape())}; }

  Block block(const stored::Block& source) const {
    const auto node = [&](const stored::Node* n) {
      return Node{primitive(*n), flat::read(n->inputs()), flat::read(n->outputs()),
                  flat::read_each(n->blocks(), [&](const stored::Block* inner) { return block(*inner); }), n->source()};
    };
    return {flat::read(source.parameters()), flat::read_each(source.nodes(), node), flat::read(source.results())};
  }

 private:
  template <typename Enum>
  static Enum known(int code, int count) {
    check(code < count, "the graph uses a feature of a later release of SnugRT");
    return static_cast<Enum>(code);
  }
  static DType dtype(int code) { return known<DType>(code, kDTypeCount); }
  static Op op(int code) { return known<Op>(code, kOpCount); }

  std::vector<Expr> expressions(const flatbuffers::Vector<std::int32_t>* list) const {
    return flat::read_each(list, [&](std::int32_t entry) { return expression(entry); });
  }

  Body body(const stored::Body* body) const {
    const auto instruction = [&](const stored::Instruction* i) {
      return Instruction{known<Code>(i->code(), static_cast<int>(Code::Store) + 1),
                         dtype(i->type()),
                         dtype(i->stored()),
                         op(i->op()),
                         i->combines(),
                         {i->a(), i->b(), i->c()},
                         i->slot(),
                         Number{i->number()},
                         expressions(i->index()),
                         expressions(i->guards())};
    };
    return {flat::read_each(body->instructions(), instruction), body->result()};
  }

  Primitive primitive(const stored::Node& n) const {
    if (const auto* p = n.primitive_as_Weight()) return Weight{p->index()};
    if (const auto* p = n.primitive_as_Literal()) return Literal{Bytes::own(flat::read(p->bytes()))};
    if (const auto* p = n.primitive_as_Map()) return Map{body(p->body())};
    if (const auto* p = n.primitive_as_Reduce()) return Reduce{op(p->op()), expressions(p->extents()), body(p->body())};
    if (const auto* p = n.primitive_as_Concat()) return Concat{p->axis()};
    if (const auto* p = n.primitive_as_Scatter()) {
      return Scatter{p->combines() ? std::optional(op(p->op())) : std::nullopt};
    }
    if (const auto* p = n.primitive_as_Scan()) return Scan{op(p->op())};
    if (const auto* p = n.primitive_as_Sort()) return Sort{p->descending()};
    if (n.primitive_as_MatMul() != nullptr) return MatMul{};
    if (const auto* p = n.primitive_as_Conv()) {
      return Conv{{flat::read(p->strides()), flat::read(p->dilations()), expressions(p->pads_before())}, p->groups()};
    }
    if (const auto* p = n.primitive_as_Attention()) {
      return Attention{body(p->score()), expression(p->key_end()), p->zero_empty_rows(), KeyTable{p->key_table()}};
    }
    if (const auto* p = n.primitive_as_BindDim()) return BindDim{flat::read(p->symbols())};
    if (const auto* p = n.primitive_as_Require()) return Require{expression(p->condition()), p->message()->str()};
    if (const auto* p = n.primitive_as_If()) return If{expression(p->condition())};
    if (const auto* p = n.primitive_as_While()) return While{p->counter(), expression(p->limit())};
    if (const auto* p = n.primitive_as_HostCall()) return HostCall{p->name()->str(), p->attributes()->str()};
    fail("the graph uses a primitive of a later release of SnugRT");
  }

  std::vector<Expr> table_;
};

}  // namespace

Bytes serialize(const Graph& graph) { return Writer().write(graph); }

Graph deserialize(const Bytes& bytes, std::vector<SourceWeight> weights) {
  const stored::Graph* source = flat::verified<stored::Graph>(bytes.span());
  check(source != nullptr, "the stored graph is malformed");
  const Reader reader(*source);
  const auto text = [](const flatbuffers::String* string) { return string->str(); };
  const auto output = [&](const stored::Output* o) {
    return Output{o->name()->str(), o->updates_input(), reader.expression(o->padding_axes())};
  };
  const auto types = flat::read_each(source->types(), [&](const stored::TensorType* t) { return reader.type(*t); });
  Graph graph{reader.block(*source->main()),
              flat::read_each(source->input_names(), text),
              flat::read_each(source->outputs(), output),
              {types.begin(), types.end()},
              flat::read_each(source->symbols(), text),
              flat::read_each(source->sources(), text),
              std::move(weights)};
  verify(graph);
  return graph;
}

}  // namespace snugrt::ir
