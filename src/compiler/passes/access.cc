#include "compiler/passes/access.h"

#include "ir/views.h"
#include "sym/transform.h"

namespace snugrt::compiler {
namespace {

Access follow(const ir::Node& node, const ir::Instruction& load, const ops::Index& at) {
  return {node.inputs[load.slot], substituted(load.index, at)};
}

}  // namespace

ops::Index substituted(const ops::Index& index, const ops::Index& variables) {
  ops::Index result;
  for (const Expr& e : index) result.push_back(sym::substitute_loops(e, variables));
  return result;
}

ir::Scalar expand_map(const GraphIndex& index, ops::Point& point, const Access& at, const Shape& guards,
                      const Loader& load) {
  const ir::Node& node = *index.producer(at.value);
  const auto resolve = [&](ir::Instruction& step) -> std::optional<ir::Scalar> {
    if (step.code != ir::Code::Load) return std::nullopt;
    return load({node.inputs[step.slot], step.index}, step.guards);
  };
  const ir::Scalar result = point.splice(*body_of(node), at.index, guards, resolve).value();
  const DType dtype = index.type(at.value).dtype;
  return is_float(dtype) ? result : point.narrow(result, dtype);
}

Access through_views(const GraphIndex& index, Access access) {
  while (const ir::Instruction* load = index.view(access.value)) {
    Access source = follow(*index.producer(access.value), *load, access.index);
    if (ir::complexity(source.index) > ir::kMaxIndexComplexity) break;
    access = std::move(source);
  }
  return access;
}

std::optional<Access> through_concat(const ir::Graph& graph, const ir::Node& concat, ops::Index at) {
  const int axis = concat.as<ir::Concat>()->axis;
  for (const ValueId part : concat.inputs) {
    const Expr& extent = graph.types[part].shape[axis];
    if (sym::proves_non_negative(at[axis]) && sym::proves_less(at[axis], extent)) return Access{part, at};
    at[axis] = at[axis] - extent;
  }
  return std::nullopt;
}

std::optional<BinaryAccess> as_binary(const GraphIndex& index, const Access& access) {
  const auto* map = index.made_by<ir::Map>(access.value);
  if (map == nullptr || map->body.size() != 3) return std::nullopt;
  const ir::Instruction& result = map->body[map->body.result];
  if (result.code != ir::Code::Apply || info(result.op).arity != 2) return std::nullopt;
  const ir::Instruction& left = map->body[result.args[0]];
  const ir::Instruction& right = map->body[result.args[1]];
  for (const ir::Instruction* load : {&left, &right}) {
    if (load->code != ir::Code::Load || !load->guards.empty() || load->stored != index.type(access.value).dtype)
      return std::nullopt;
  }
  const ir::Node& node = *index.producer(access.value);
  return BinaryAccess{result.op, through_views(index, follow(node, left, access.index)),
                      through_views(index, follow(node, right, access.index))};
}

ir::Reg before_rounding(const ir::BodyBuilder& body, ir::Reg reg) {
  while (body[reg].code == ir::Code::Narrow && is_half(body[reg].stored)) reg = body[reg].args[0];
  return reg;
}

std::optional<double> uniform_real(const GraphIndex& index, ValueId value) {
  const auto* map = index.made_by<ir::Map>(value);
  if (map == nullptr || map->body.size() != 1 || map->body[0].code != ir::Code::Constant ||
      !is_float(map->body[0].type))
    return std::nullopt;
  return map->body[0].number.real();
}

ir::Value view_of(Rewriter& rewriter, const Access& access, const sym::Shape& shape) {
  return ops::reindex(rewriter[access.value], shape, [&](const ops::Index&) { return access.index; });
}

}  // namespace snugrt::compiler
