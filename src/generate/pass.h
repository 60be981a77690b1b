#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/managed_device.h"
#include "snugrt/engine.h"

namespace snugrt::generate {

/// The port is a layer of the KV cache.
bool is_cache(const PortInfo& port);

/// An engine whose inputs and outputs, the KV cache apart, lie in one block with a twin on the host. So a run takes one
/// copy each way, and its addresses repeat, which keeps its CUDA graph as it is. Not thread-safe.
class Pass {
 public:
  /// The engine's inputs and outputs named "cache..." are `cache`, in order.
  Pass(Engine engine, runtime::ManagedDevice& device, std::span<const Tensor> cache);

  /// In whole pages.
  struct Footprint {
    std::int64_t scratch = 0;
    std::int64_t block = 0;
  };
  /// Thread-safe. Here and below, the shapes leave out the cache.
  Footprint footprint(const Shapes& shapes);
  std::int64_t held_bytes() const { return block_.bytes(); }

  /// Makes room for the inputs, whose contents are unspecified.
  void prepare(const Shapes& shapes);
  /// The host's copy of an input or an output, until the next call of prepare.
  template <typename T = std::int32_t>
  std::span<T> port(std::string_view name) {
    const Place& place = layout_->places.find(name)->second;
    return {reinterpret_cast<T*>(host_.data() + place.offset), static_cast<std::size_t>(place.bytes) / sizeof(T)};
  }
  /// Queues the run, and waits for it if it has outputs. Returns the size of its scratch.
  std::int64_t run(runtime::Stream stream);
  /// Frees the block. No run may be under way.
  void rest();

 private:
  struct Place {
    Extents shape;
    std::int64_t offset = 0;
    std::int64_t bytes = 0;
  };
  struct Layout {
    std::map<std::string, Place, std::less<>> places;
    std::int64_t inputs_end = 0;
    std::int64_t end = 0;
    std::int64_t scratch_bytes = 0;
  };

  Layout lay_out(const Shapes& shapes) const;
  std::shared_ptr<const Layout> layout_for(const Shapes& shapes);
  std::vector<Tensor> tensors_for(const std::vector<PortInfo>& ports) const;

  const Engine engine_;
  runtime::ManagedDevice& device_;
  const std::span<const Tensor> cache_;
  const memory::Account account_;
  memory::Heap heap_;
  memory::Block block_;
  std::vector<std::byte> host_;
  std::shared_ptr<const Layout> layout_;
  std::mutex layouts_mutex_;
  std::map<Shapes, std::shared_ptr<const Layout>> layouts_;
};

}  // namespace snugrt::generate
