#include "compiler/fusion/kernel_builder.h"

#include <algorithm>
#include <set>
#include <utility>

#include "compiler/bytes_of.h"
#include "compiler/fusion/loops.h"
#include "compiler/fusion/merge.h"
#include "ir/dependence.h"
#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::compiler {

KernelBuilder::KernelBuilder(const GraphIndex& index, const Hints& hints, const FusionOptions& options,
                             Schedule& schedule, std::function<BufferId(ValueId)> constant_buffer)
    : index_(index),
      hints_(hints),
      options_(options),
      schedule_(schedule),
      constant_buffer_(std::move(constant_buffer)),
      roles_(assign_roles(index, hints, options)),
      layouts_(roles_.size()) {}

void KernelBuilder::Draft::store(BufferId buffer, DType dtype, const Expr& offset, const ir::Scalar& value) {
  builder.add({.code = ir::Code::Store,
               .type = value.type(),
               .stored = dtype,
               .args = {value.reg(), -1, -1},
               .slot = buffer,
               .index = {offset}});
}

BufferId KernelBuilder::new_buffer(const ir::TensorType& type, const std::string& name) {
  const Expr bytes = bytes_of(type);
  const auto kind = hints_.follows_from_inputs(bytes) ? engine::BufferKind::Scratch : engine::BufferKind::Dynamic;
  return schedule_.add_buffer({.kind = kind, .bytes = bytes, .name = name}, type.dtype);
}

void KernelBuilder::place(ValueId value, BufferId buffer, const Expr& offset) {
  layouts_[value] = {buffer, sym::dense_strides(index_.type(value).shape), offset};
}

Layout KernelBuilder::new_layout(ValueId value, const Shape& shape, const std::vector<int>& slowest_first) {
  Layout layout{new_buffer({index_.type(value).dtype, shape}, source_of(value)), Shape(shape.size())};
  Expr stride = 1;
  for (auto axis = slowest_first.rbegin(); axis != slowest_first.rend(); ++axis) {
    if (*axis >= std::ssize(shape)) continue;
    layout.strides[*axis] = stride;
    stride *= shape[*axis];
  }
  return layout;
}

void KernelBuilder::compute(const ir::Node& node) {
  if (node.as<ir::Map>() != nullptr || node.as<ir::Reduce>() != nullptr) return compute_pointwise(node);
  if (node.as<ir::Concat>() != nullptr) return compute_concat(node);
  if (node.as<ir::Scatter>() != nullptr) return compute_scatter(node);
  if (node.as<ir::Scan>() != nullptr || node.as<ir::Sort>() != nullptr) return compute_rows(node);
  compute_product(node);
}

void KernelBuilder::compute_pointwise(const ir::Node& node) {
  const ValueId value = node.outputs[0];
  const ir::TensorType& type = index_.type(value);
  const auto* reduce = node.as<ir::Reduce>();
  const Shape inner = reduce != nullptr ? reduce->extents : Shape();
  Shape space = type.shape;
  space.insert(space.end(), inner.begin(), inner.end());
  const std::vector<Expr> variables = sym::loop_variables(space);

  Draft draft;
  ir::Scalar result = evaluate(draft, node, variables);
  if (reduce != nullptr) {
    result = draft.builder.add(
        {.code = ir::Code::Reduce, .type = result.type(), .op = reduce->op, .args = {result.reg(), -1, -1}});
  }
  // The result keeps the order of what it is made from, and is stored once along axes that it ignores: an expanded
  // attention mask takes a row for each sequence.
  const ir::Body body = draft.builder.finish(result);
  Shape outer = type.shape;
  std::vector<int> order = order_by_loads(body, space, hints_);
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (ir::mentions_loop(body, axis) || outer[axis] == 0) continue;
    outer[axis] = 1;
    std::erase(order, axis);
  }
  layouts_[value] = new_layout(value, outer, order);
  draft.store(layouts_[value].buffer, type.dtype,
              sym::dot(std::span(variables).first(outer.size()), layouts_[value].strides), result);
  add_loop(draft, outer, inner);
}

void KernelBuilder::compute_concat(const ir::Node& node) {
  const ValueId value = node.outputs[0];
  const auto size = [&](ValueId part) { return hints_.generic(sym::product(index_.type(part).shape)); };
  const ValueId largest = *std::max_element(node.inputs.begin(), node.inputs.end(),
                                            [&](ValueId a, ValueId b) { return size(a) < size(b); });
  const Shape& sample = index_.type(largest).shape;
  Draft probe;
  const ir::Body body = probe.builder.finish(element(probe, largest, sym::loop_variables(sample)));
  const Layout whole = new_layout(value, index_.type(value).shape, order_by_loads(body, sample, hints_));

  const int axis = node.as<ir::Concat>()->axis;
  Expr start;
  for (const ValueId part : node.inputs) {
    copy(part, {whole.buffer, whole.strides, start * whole.strides[axis]});
    start += index_.type(part).shape[axis];
  }
  layouts_[value] = whole;
}

void KernelBuilder::compute_scatter(const ir::Node& node) {
  const ValueId value = node.outputs[0];
  const bool in_place = in_place_.contains(value);
  const BufferId buffer = in_place ? in_place_[value] : new_buffer(index_.type(value), source_of(value));
  if (!in_place) write(node.inputs[0], buffer);
  place(value, buffer);

  const Shape& space = index_.type(node.inputs[2]).shape;
  const std::vector<Expr> variables = sym::loop_variables(space);
  const int listed = index_.type(node.inputs[1]).rank();
  const Shape run(space.begin() + listed, space.end());
  const Expr runs = sym::product(index_.type(value).shape) / sym::product(run);
  Draft draft;
  const ir::Scalar given = element(draft, node.inputs[1], {variables.begin(), variables.begin() + listed});
  // Shifted by one, so that a guard can tell the negative positions that are to be skipped.
  const Expr position = draft.builder.clamped_index(given + 1, runs + 1) - 1;
  const Expr offset = position * sym::product(run) + sym::flatten(std::span(variables).subspan(listed), run);
  const ir::Scalar update = element(draft, node.inputs[2], variables);
  const std::optional<ir::Op>& combine = node.as<ir::Scatter>()->combine;
  draft.builder.add({.code = ir::Code::Store,
                     .type = update.type(),
                     .stored = index_.type(value).dtype,
                     .op = combine.value_or(ir::Op::Add),
                     .combines = combine.has_value(),
                     .args = {update.reg(), -1, -1},
                     .slot = buffer,
                     .index = {offset},
                     .guards = {position}});
  // Nothing else reads a base that is updated in place, so whatever makes the runs may as well store them.
  if (in_place && !combine && !run.empty()) return add_loop(draft, space);
  add_kernel({LoopKernel{space, {}, draft.builder.finish()}, {}, {source_of(value)}}, false);
}

void KernelBuilder::copy(ValueId value, const Layout& to) {
  const ir::TensorType& type = index_.type(value);
  const std::vector<Expr> variables = sym::loop_variables(type.shape);
  Draft draft;
  draft.store(to.buffer, type.dtype, to.offset + sym::dot(variables, to.strides), element(draft, value, variables));
  if (draft.sources.empty()) draft.sources.push_back(source_of(value));
  add_loop(draft, type.shape);
}

void KernelBuilder::write(ValueId value, BufferId buffer, const Expr& offset) {
  copy(value, {buffer, sym::dense_strides(index_.type(value).shape), offset});
}

BufferId KernelBuilder::widened_flag(ValueId value) {
  const BufferId buffer = new_buffer({DType::I64, {}}, source_of(value));
  Draft draft;
  draft.store(buffer, DType::I64, 0, convert(element(draft, value, {}), DType::I64));
  add_loop(draft, {});
  return buffer;
}

void KernelBuilder::add_loop(Draft& draft, Shape outer, Shape inner) {
  LoopKernel loop{std::move(outer), std::move(inner), draft.builder.finish()};
  if (sym::product(loop.outer) == 0) return;
  split_divided_axes(loop);
  std::reverse(draft.sources.begin(), draft.sources.end());
  Kernel kernel{std::move(loop), {}, std::move(draft.sources)};

  std::set<int> writers;
  for_each_slot(kernel, [&](int& buffer, bool written) {
    if (!written && segment_.last_writer.contains(buffer)) writers.insert(segment_.last_writer[buffer]);
  });
  const int latest = writers.empty() ? -1 : *writers.rbegin();
  // Reductions over the same rows also join when neither needs the other, as a mean and a mean of squares do.
  const int previous = segment_.tasks.empty() ? -1 : segment_.tasks.back().kernel;
  const auto reduces = [](const Kernel& candidate) {
    const auto* rows = std::get_if<LoopKernel>(&candidate.work);
    return rows != nullptr && !rows->inner.empty();
  };
  const int sibling = previous > latest && reduces(kernel) && reduces(schedule_.kernels[previous]) ? previous : -1;
  if (try_merge(latest, kernel) || try_merge(sibling, kernel)) return;

  // A small operand, such as the scale of a modulated norm, may have come between a kernel and its host.
  const int host = writers.size() > 1 ? *std::next(writers.rbegin()) : -1;
  if (host >= 0 && can_hoist(latest, host) && try_merge(host, kernel)) return hoist(latest, host);
  add_kernel(std::move(kernel));
}

bool KernelBuilder::try_merge(int host, Kernel& kernel) {
  if (host < 0 || !options_.fuse || !open_to_merging_[host] || !merge(schedule_.kernels[host], kernel, hints_))
    return false;
  for_each_slot(kernel, [&](int& buffer, bool written) {
    if (written) segment_.last_writer[buffer] = std::max(host, segment_.last_writer[buffer]);
  });
  return true;
}

bool KernelBuilder::can_hoist(int position, int before) {
  constexpr int kMaxDistance = 8;
  Kernel& moved = schedule_.kernels[position];
  if (position - before > kMaxDistance || !std::holds_alternative<LoopKernel>(moved.work)) return false;
  std::map<BufferId, bool> writes;
  for_each_slot(moved, [&](int& buffer, bool written) { writes[buffer] = writes[buffer] || written; });
  bool independent = true;
  for (int passed = before; passed < position; ++passed) {
    for_each_slot(schedule_.kernels[passed], [&](int& buffer, bool written) {
      independent = independent && !(writes.contains(buffer) && (written || writes[buffer]));
    });
  }
  return independent;
}

// Tasks name kernels by position, so they stay as they are.
void KernelBuilder::hoist(int position, int before) {
  std::set<BufferId> stored;
  for (int at = before; at <= position; ++at) {
    for_each_slot(schedule_.kernels[at], [&](int& buffer, bool written) {
      if (written) stored.insert(buffer);
    });
  }
  for (const BufferId buffer : stored) {
    int& writer = segment_.last_writer[buffer];
    writer = writer == position ? before : writer < position ? writer + 1 : writer;
  }
  const auto rotate = [&](auto& list) {
    std::rotate(list.begin() + before, list.begin() + position, list.begin() + position + 1);
  };
  rotate(schedule_.kernels);
  rotate(open_to_merging_);
}

void KernelBuilder::add_kernel(Kernel kernel, bool open_to_merging) {
  const int position = static_cast<int>(schedule_.kernels.size());
  for_each_slot(kernel, [&](int& buffer, bool written) {
    if (written) segment_.last_writer[buffer] = position;
  });
  schedule_.kernels.push_back(std::move(kernel));
  open_to_merging_.push_back(open_to_merging);
  segment_.tasks.push_back({position});
}

void KernelBuilder::append(Task task) {
  segment_.last_writer.clear();
  segment_.tasks.push_back(std::move(task));
}

std::vector<Task> KernelBuilder::collect(const std::function<void()>& fill) {
  Segment outer = std::exchange(segment_, {});
  fill();
  for (const ValueId value : segment_.stored_late) layouts_[value] = {};
  return std::exchange(segment_, std::move(outer)).tasks;
}

}  // namespace snugrt::compiler
