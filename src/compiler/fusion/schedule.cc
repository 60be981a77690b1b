#include "compiler/fusion/schedule.h"

#include "base/overloaded.h"
#include "sym/shape.h"

namespace snugrt::compiler {

BufferId Schedule::add_buffer(engine::Buffer buffer, DType dtype) {
  program.buffers.push_back(std::move(buffer));
  buffer_types.push_back(dtype);
  return static_cast<BufferId>(buffer_types.size()) - 1;
}

ir::Body* storing_body(Kernel& kernel) {
  return std::visit(
      Overloaded{[](LoopKernel& loop) { return &loop.body; }, [](ScanKernel&) -> ir::Body* { return nullptr; },
                 [](SortKernel&) -> ir::Body* { return nullptr; }, [](auto& product) { return &product.epilogue; }},
      kernel.work);
}

Shape iteration_space(const Kernel& kernel) {
  return std::visit(
      Overloaded{
          [](const LoopKernel& loop) {
            Shape space = loop.outer;
            space.insert(space.end(), loop.inner.begin(), loop.inner.end());
            return space;
          },
          [](const MatMulKernel& product) { return Shape{product.a.shape[0], product.a.shape[1], product.b.shape[2]}; },
          [](const ConvKernel& conv) {
            return Shape{1, sym::product(std::span(conv.output).first(conv.output.size() - 1)), conv.output.back()};
          },
          [](const AttentionKernel& attention) {
            return Shape{attention.q.shape[0], attention.q.shape[1], attention.q.shape[2], attention.v.shape[3]};
          },
          [](const auto& rows) { return rows.input.shape; }},
      kernel.work);
}

void for_each_slot(Kernel& kernel, const std::function<void(int&, bool)>& visit) {
  const auto visit_body = [&](ir::Body& body) {
    for (ir::Instruction& step : body.instructions) {
      if (step.code == ir::Code::Load || step.code == ir::Code::Store) visit(step.slot, step.code == ir::Code::Store);
    }
  };
  const auto read = [&](auto&... views) { (visit(views.argument, false), ...); };
  std::visit(Overloaded{[](LoopKernel&) {}, [&](MatMulKernel& product) { read(product.a, product.b); },
                        [&](ConvKernel& conv) { read(conv.input, conv.weight); },
                        [&](AttentionKernel& attention) {
                          read(attention.q, attention.k, attention.v);
                          if (attention.table_kind != ir::KeyTable::None) read(attention.table);
                          visit_body(attention.score);
                        },
                        [&](ScanKernel& scan) {
                          read(scan.input);
                          visit(scan.output.argument, true);
                        },
                        [&](SortKernel& sort) {
                          read(sort.input);
                          visit(sort.indices.argument, true);
                        }},
             kernel.work);
  if (ir::Body* body = storing_body(kernel)) visit_body(*body);
}

}  // namespace snugrt::compiler
