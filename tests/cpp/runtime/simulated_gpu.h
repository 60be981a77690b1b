#pragma once

#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <random>
#include <stdexcept>

#include "runtime/host_device.h"

namespace snugrt::testing {

/// A device whose queued work runs only when the host waits, in a random order that keeps to streams and events, so
/// that a missing wait gives a wrong answer. Its one kernel, over int32, is
///
///   buffers[2][i] = 3 * buffers[0][i] + buffers[1][i], for i < parameters[0]
///
/// and sets fault 1 if it reads a negative number from buffers[0]. For one thread only.
class SimulatedGpu final : public runtime::HostDevice {
 public:
  using Stream = runtime::Stream;
  using Call = runtime::Call;

  explicit SimulatedGpu(unsigned seed) : random_(seed) {}

  int maps_until_full = -1;  ///< If not negative, map fails after this many more calls.
  int recordings = 0;
  int replays = 0;
  int updates = 0;
  int copies = 0;
  int waits = 0;

  std::int64_t process_bytes() const override {
    std::int64_t total = 0;
    for (const auto& mapping : mappings_) total += mapping.second;
    return total;
  }
  bool map(std::byte* address, std::int64_t bytes) override {
    if (maps_until_full == 0) return false;
    if (maps_until_full > 0) --maps_until_full;
    mappings_[address] = bytes;
    return HostDevice::map(address, bytes);
  }
  void unmap(std::byte* address, std::int64_t bytes) noexcept override {
    if (mappings_.at(address) != bytes) std::terminate();
    mappings_.erase(address);
    HostDevice::unmap(address, bytes);
  }

  std::string name() const override { return "cuda:0"; }
  std::string description() const override { return "a simulated GPU"; }
  bool is_host() const override { return false; }

  std::unique_ptr<runtime::Executable> load(const engine::Program&, std::span<const engine::Launch* const>) override {
    return std::make_unique<Code>(*this);
  }
  void copy(std::byte* to, const std::byte* from, std::int64_t bytes, Stream stream) override {
    ++copies;
    if (is_device_address(from)) return queue(stream, [=] { std::memcpy(to, from, bytes); });
    queue(stream, [to, staged = std::vector(from, from + bytes)] { std::memcpy(to, staged.data(), staged.size()); });
  }
  Stream create_stream() override { return &stream_names_.emplace_back(); }
  void synchronize(Stream stream) override {
    ++waits;
    advance_until([&] { return queues_[stream].empty(); });
  }
  void drain() noexcept override {
    for (const auto& queue : queues_) synchronize(queue.first);
  }
  std::unique_ptr<runtime::Event> create_event(bool /*timed*/) override { return std::make_unique<Mark>(*this); }

  void queue(Stream stream, std::function<void()> work) {
    queues_[stream].push_back([work = std::move(work)] { return work(), true; });
  }

 private:
  struct Mark final : runtime::Event {
    explicit Mark(SimulatedGpu& gpu) : gpu(gpu) {}
    void record(Stream stream) override {
      gpu.queue(stream, [flag = reached = std::make_shared<bool>(false)] { *flag = true; });
    }
    void hold(Stream stream) override {
      gpu.queues_[stream].push_back([flag = reached] { return *flag; });
    }
    void wait() override {
      gpu.advance_until([&] { return *reached; });
    }
    double seconds_since(const Event& /*start*/) const override { return 0; }

    SimulatedGpu& gpu;
    std::shared_ptr<bool> reached = std::make_shared<bool>(true);
  };

  static std::function<void()> kernel(const Call& call, std::uint32_t* fault) {
    const auto words = [&](int i) { return reinterpret_cast<std::uint32_t*>(call.buffers[i]); };
    return [a = words(0), b = words(1), out = words(2), count = call.parameters[0], fault] {
      for (std::int64_t i = 0; i < count; ++i) {
        if (static_cast<std::int32_t>(a[i]) < 0) *fault = 1;
        out[i] = 3 * a[i] + b[i];
      }
    };
  }

  /// Like a CUDA graph, it has the addresses of when it was recorded or updated.
  struct Graph final : runtime::Recording {
    Graph(SimulatedGpu& gpu, std::uint32_t* fault) : gpu(gpu), fault(fault) { ++gpu.recordings; }
    void update(int position, const Call& call) override {
      ++gpu.updates;
      kernels[position] = kernel(call, fault);
    }
    void replay(Stream stream) override {
      ++gpu.replays;
      for (const auto& work : kernels) gpu.queue(stream, work);
    }

    SimulatedGpu& gpu;
    std::uint32_t* fault;
    std::vector<std::function<void()>> kernels;
  };

  struct Code final : runtime::Executable {
    explicit Code(SimulatedGpu& gpu) : gpu(gpu) {}
    void run(std::span<const Call> calls, Stream stream, std::uint32_t* fault) const override {
      for (const Call& call : calls) gpu.queue(stream, kernel(call, fault));
    }
    std::unique_ptr<runtime::Recording> record(std::span<const Call> calls, std::uint32_t* fault) const override {
      auto graph = std::make_unique<Graph>(gpu, fault);
      for (const Call& call : calls) graph->kernels.push_back(kernel(call, fault));
      return graph;
    }

    SimulatedGpu& gpu;
  };

  bool is_device_address(const std::byte* address) const {
    const auto next = mappings_.upper_bound(address);
    return next != mappings_.begin() && address < std::prev(next)->first + std::prev(next)->second;
  }

  /// Lets one stream at a time run ahead, often as far as it can.
  void advance_until(const std::function<bool()>& done) {
    for (int idle = 0; !done(); ++idle) {
      if (idle > 10000) throw std::logic_error("the streams wait for each other");
      auto& queue = std::next(queues_.begin(), random_() % queues_.size())->second;
      for (auto burst = 1U << random_() % 8; burst > 0 && !queue.empty() && queue.front()(); --burst) {
        queue.pop_front();
        idle = 0;
      }
    }
  }

  std::mt19937 random_;
  std::map<const std::byte*, std::int64_t> mappings_;
  std::deque<char> stream_names_;
  std::map<Stream, std::deque<std::function<bool()>>> queues_;  ///< An entry returns false while it has to wait.
};

}  // namespace snugrt::testing
