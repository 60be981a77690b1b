// Kernels that take their operands as strided views.
#include "base/error.h"
#include "compiler/fusion/kernel_builder.h"
#include "compiler/fusion/loops.h"
#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::compiler {
namespace {

bool is_contiguous(const View& view, std::size_t axis) { return view.shape[axis] == 1 || view.strides[axis] == 1; }

// Whether the axes up to `end` are dense, given the stride of the last of them.
bool is_dense(const View& view, std::size_t end, std::optional<Expr> stride) {
  for (std::size_t axis = end; axis-- > 0;) {
    if (view.shape[axis] == 1) continue;
    if (view.strides[axis] == 0 || view.strides[axis] != stride.value_or(view.strides[axis])) return false;
    stride = view.strides[axis] * view.shape[axis];
  }
  return true;
}

bool is_whole(const View& view) { return view.offset == 0 && is_dense(view, view.shape.size(), 1); }

// A shape whose leading axes are joined, leaving `rank` in all.
Shape with_rank(const Shape& shape, std::size_t rank) {
  const std::size_t kept = std::min(rank - 1, shape.size());
  Shape result(shape.end() - static_cast<std::ptrdiff_t>(kept), shape.end());
  result.insert(result.begin(), sym::product(std::span(shape).first(shape.size() - kept)));
  return result;
}

View dense_view(BufferId buffer, const Shape& shape) {
  const Expr offset = sym::flatten(sym::loop_variables(shape), shape);
  return {buffer, 0, shape, as_affine(offset, static_cast<int>(shape.size())).value().strides};
}

}  // namespace

std::optional<View> KernelBuilder::try_view(ValueId value, const Shape& shape) {
  const Shape& own = index_.type(value).shape;
  std::vector<Expr> index = sym::loop_variables(shape);
  if (shape != own) {
    // Only the first axis of `shape` differs: it joins the value's leading axes.
    std::vector<Expr> leading = sym::unflatten(index[0], {own.begin(), own.end() - std::ssize(shape) + 1});
    leading.insert(leading.end(), index.begin() + 1, index.end());
    index = std::move(leading);
  }
  if (const ir::Instruction* load = index_.view(value); load != nullptr && layouts_[value].buffer < 0) {
    std::vector<Expr> composed;
    for (const Expr& e : load->index) composed.push_back(sym::substitute_loops(e, index));
    index = std::move(composed);
    value = index_.producer(value)->inputs[0];
  }
  const Layout& stored = layout(value);
  const std::optional<Affine> affine = as_affine(sym::dot(index, stored.strides), static_cast<int>(shape.size()));
  if (!affine) return std::nullopt;
  for (const Expr& stride : affine->strides) {
    if (!sym::proves_non_negative(stride)) return std::nullopt;
  }
  return View{stored.buffer, stored.offset + affine->base, shape, affine->strides};
}

View KernelBuilder::operand(ValueId value, const Shape& shape, const std::function<bool(const View&)>& accepts) {
  const std::optional<View> view = try_view(value, shape);
  if (view && accepts(*view)) return *view;
  const ValueId base = index_.view(value) != nullptr ? index_.producer(value)->inputs[0] : value;
  if (roles_[base] == Role::Folded && options_.fold_constants && index_.is_constant(value))
    return dense_view(constant_buffer_(value), shape);
  if (!segment_.dense_copies.contains(value)) {
    const BufferId buffer = new_buffer(index_.type(value), source_of(value));
    write(value, buffer);
    segment_.dense_copies[value] = buffer;
  }
  return dense_view(segment_.dense_copies[value], shape);
}

BufferId KernelBuilder::dense_buffer(ValueId value) {
  return operand(value, index_.type(value).shape, is_whole).argument;
}

void KernelBuilder::compute_product(const ir::Node& node) {
  const ValueId value = node.outputs[0];
  const ir::TensorType& type = index_.type(value);
  const auto shape_of = [&](int input) -> const Shape& { return index_.type(node.inputs[input]).shape; };
  const auto is_constant = [&](const View& view) {
    return schedule_.program.buffers[view.argument].kind == engine::BufferKind::Constant;
  };

  Kernel kernel{.sources = {source_of(value)}, .sum_type = type.dtype};
  if (const auto* conv = node.as<ir::Conv>()) {
    const std::size_t channels = type.shape.size() - 1;
    const auto by_pixel = [&](const View& view) {
      return is_contiguous(view, channels) && is_dense(view, channels, std::nullopt);
    };
    const auto constant_or_dense = [&](const View& view) {
      return (is_constant(view) && options_.fold_constants) || is_whole(view);
    };
    kernel.work =
        ConvKernel{operand(node.inputs[0], shape_of(0), by_pixel),
                   operand(node.inputs[1], shape_of(1), constant_or_dense), conv->window, conv->groups, type.shape};
  } else if (const auto* attention = node.as<ir::Attention>()) {
    const auto rows = [&](int input) {
      return operand(node.inputs[input], shape_of(input), [](const View& view) { return is_contiguous(view, 3); });
    };
    AttentionKernel work{rows(0), rows(1), rows(2), {}, attention->key_end, attention->zero_empty_rows};
    work.table_kind = attention->table;
    if (attention->table != ir::KeyTable::None) work.table = operand(node.inputs[3], shape_of(3), is_whole);
    Draft score;
    const Shape space{type.shape[0], type.shape[1], type.shape[2], work.keys()};
    work.score = score.builder.finish(evaluate(score, node, sym::loop_variables(space)));
    kernel.work = std::move(work);
  } else {
    const auto matrices = [&](int input) {
      return operand(node.inputs[input], with_rank(shape_of(input), 3), [](const View& view) {
        return view.strides[1] == 1 || view.strides[2] == 1 || (view.shape[1] == 1 && view.shape[2] == 1);
      });
    };
    kernel.work = MatMulKernel{matrices(0), matrices(1)};
  }

  const Shape space = iteration_space(kernel);
  const std::vector<Expr> variables = sym::loop_variables(space);
  Expr offset = sym::flatten(variables, space);
  if (node.as<ir::Attention>() != nullptr) {
    // A token's heads lie side by side, as the projection that follows reads them.
    layouts_[value] = new_layout(value, type.shape, {0, 2, 1, 3});
    offset = sym::dot(variables, layouts_[value].strides);
  } else {
    place(value, new_buffer(type, source_of(value)));
  }
  if (sym::product(type.shape) == 0) return;
  Draft epilogue;
  epilogue.store(layouts_[value].buffer, type.dtype, offset, epilogue.builder.accumulator());
  *storing_body(kernel) = epilogue.builder.finish();
  add_kernel(std::move(kernel));
}

void KernelBuilder::compute_rows(const ir::Node& node) {
  const ValueId value = node.outputs[0];
  const Shape shape = with_rank(index_.type(value).shape, 2);
  const View input = operand(node.inputs[0], shape, is_whole);
  place(value, new_buffer(index_.type(value), source_of(value)));
  const View output = dense_view(layouts_[value].buffer, shape);
  Kernel kernel{.sources = {source_of(value)}};
  if (const auto* scan = node.as<ir::Scan>()) {
    kernel.work = ScanKernel{scan->op, input, output};
  } else {
    kernel.work = SortKernel{node.as<ir::Sort>()->descending, input, output};
  }
  add_kernel(std::move(kernel), false);
}

}  // namespace snugrt::compiler
