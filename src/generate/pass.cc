#include "generate/pass.h"

#include "base/arithmetic.h"

namespace snugrt::generate {
namespace {

constexpr std::size_t kRememberedLayouts = 256;

}  // namespace

bool is_cache(const PortInfo& port) { return port.name.starts_with("cache"); }

Pass::Pass(Engine engine, runtime::ManagedDevice& device, std::span<const Tensor> cache)
    : engine_(std::move(engine)),
      device_(device),
      cache_(cache),
      account_(device.ledger().open_account(engine_.name(), "inputs and outputs")),
      heap_(device.ledger(), memory::Heap::Use::Scratch) {}

Pass::Layout Pass::lay_out(const Shapes& shapes) const {
  Shapes all = shapes;
  all["cache0"] = cache_[0].shape();
  const Plan plan = engine_.plan(all);

  Layout layout{.scratch_bytes = plan.scratch_bytes};
  const auto add = [&](const PortInfo& port, const Extents& shape) {
    const std::int64_t bytes = runtime::tensor_bytes(port.dtype, shape);
    layout.places[port.name] = {shape, layout.end, bytes};
    layout.end += round_up(bytes, engine::kIoAlignment);
  };
  for (const PortInfo& port : engine_.inputs()) {
    if (!is_cache(port)) add(port, shapes.at(port.name));
  }
  layout.inputs_end = layout.end;
  for (std::size_t at = 0; at < plan.output_shapes.size(); ++at) {
    if (!is_cache(engine_.outputs()[at])) add(engine_.outputs()[at], plan.output_shapes[at]);
  }
  return layout;
}

std::shared_ptr<const Pass::Layout> Pass::layout_for(const Shapes& shapes) {
  const std::lock_guard lock(layouts_mutex_);
  if (const auto found = layouts_.find(shapes); found != layouts_.end()) return found->second;
  if (layouts_.size() == kRememberedLayouts) layouts_.clear();
  return layouts_.emplace(shapes, std::make_shared<Layout>(lay_out(shapes))).first->second;
}

Pass::Footprint Pass::footprint(const Shapes& shapes) {
  const std::shared_ptr layout = layout_for(shapes);
  const std::int64_t page = device_.device().page_bytes();
  return {round_up(layout->scratch_bytes, page), round_up(layout->end, page)};
}

void Pass::prepare(const Shapes& shapes) {
  layout_ = layout_for(shapes);
  if (layout_->end > block_.bytes()) {
    block_ = {};
    block_ = heap_.allocate(layout_->end, account_);
  }
  host_.resize(layout_->end);
}

std::vector<Tensor> Pass::tensors_for(const std::vector<PortInfo>& ports) const {
  std::vector<Tensor> tensors;
  tensors.reserve(ports.size());
  auto layer = cache_.begin();
  for (const PortInfo& port : ports) {
    if (is_cache(port)) {
      tensors.push_back(*layer++);
    } else {
      const Place& place = layout_->places.at(port.name);
      tensors.emplace_back(block_.data() + place.offset, port.dtype, place.shape, device_.id());
    }
  }
  return tensors;
}

std::int64_t Pass::run(runtime::Stream stream) {
  runtime::Device& device = device_.device();
  device.copy(block_.data(), host_.data(), layout_->inputs_end, stream);
  const std::vector<Tensor> outputs = tensors_for(engine_.outputs());
  engine_.run(tensors_for(engine_.inputs()), {.stream = stream, .output_device = device_.id(), .outputs = outputs});
  if (const std::int64_t start = layout_->inputs_end; start < layout_->end) {
    device.copy(host_.data() + start, block_.data() + start, layout_->end - start, stream);
    device.synchronize(stream);
  }
  return layout_->scratch_bytes;
}

void Pass::rest() {
  block_ = {};
  host_ = std::vector<std::byte>();
}

}  // namespace snugrt::generate
