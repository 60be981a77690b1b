#include "runtime/weight_streamer.h"

#include <chrono>
#include <map>
#include <vector>

#include "base/arithmetic.h"
#include "base/files.h"
#include "base/mapped_file.h"
#include "base/parallel.h"

namespace snugrt::runtime {
namespace {

class FileStreamer final : public WeightStreamer {
 public:
  FileStreamer(const StreamingPlan& plan, const Pack& pack) {
    SpillFile file;
    std::vector<std::byte> memory;
    for (const Transfer& transfer : plan.transfers) {
      memory.resize(transfer.bytes + engine::kBufferAlignment);
      std::byte* packed = memory.data() + -reinterpret_cast<std::uintptr_t>(memory.data()) % engine::kBufferAlignment;
      pack(transfer.constant, packed);
      file.append({packed, static_cast<std::size_t>(transfer.bytes)});
    }
    constants_ = std::move(file).finish();
    for (std::size_t i = 0; i < constants_.size(); ++i) by_last_use_.emplace(plan.transfers[i].last_use, i);
  }

  std::byte* address(std::size_t transfer) const override {
    return const_cast<std::byte*>(constants_[transfer].data());
  }

 private:
  void run_alone(Stream /*stream*/, int steps, const std::function<void(int)>& queue_step) override {
    auto next = by_last_use_.begin();
    for (int step = 0; step < steps; ++step) {
      queue_step(step);
      for (; next != by_last_use_.end() && next->first == step; ++next) release_pages(constants_[next->second].span());
    }
  }

  void bring_all() override {
    constexpr std::size_t kCacheLine = 64;
    for (const Bytes& constant : constants_) {
      const volatile std::byte* bytes = constant.data();
      for (std::size_t i = 0; i < constant.size(); i += kCacheLine) static_cast<void>(bytes[i]);
      release_pages(constant.span());
    }
  }

  std::vector<Bytes> constants_;
  std::multimap<int, std::size_t> by_last_use_;
};

class CopyStreamer final : public WeightStreamer {
 public:
  CopyStreamer(Device& device, const StreamingPlan& plan, std::byte* window, const Pack& pack, int threads)
      : device_(device),
        transfers_(plan.transfers),
        window_(window),
        step_done_(device.create_event(/*timed=*/false)),
        copies_(device.create_stream(), [&device](Stream stream) { device.destroy_stream(stream); }) {
    std::int64_t total = 0;
    for (const Transfer& transfer : transfers_) {
      host_offsets_.push_back(total);
      total += round_up(transfer.bytes, engine::kBufferAlignment);
      arrived_.push_back(device.create_event(/*timed=*/false));
    }
    host_.reset(device.allocate_host(total), [&device, total](std::byte* memory) { device.free_host(memory, total); });
    for_each_in_parallel(transfers_.size(), threads,
                         [&](std::size_t i) { pack(transfers_[i].constant, host_.get() + host_offsets_[i]); });
  }

  std::byte* address(std::size_t transfer) const override { return window_ + transfers_[transfer].offset; }

 private:
  void copy(std::size_t transfer) {
    device_.copy(address(transfer), host_.get() + host_offsets_[transfer], transfers_[transfer].bytes, copies_.get());
    arrived_[transfer]->record(copies_.get());
  }

  void run_alone(Stream stream, int steps, const std::function<void(int)>& queue_step) override {
    std::size_t copied = 0;
    std::size_t awaited = 0;
    try {
      for (int step = 0; step < steps; ++step) {
        const auto is_due = [&] { return copied < transfers_.size() && transfers_[copied].after_step < step; };
        if (step > 0 && is_due()) {
          step_done_->record(stream);
          step_done_->hold(copies_.get());
        }
        while (is_due()) copy(copied++);

        const std::size_t before = awaited;
        while (awaited < transfers_.size() && transfers_[awaited].first_use == step) ++awaited;
        if (awaited > before) arrived_[awaited - 1]->hold(stream);
        queue_step(step);
      }
      device_.synchronize(stream);
    } catch (...) {
      device_.drain();  // The next run must find the window free.
      throw;
    }
  }

  void bring_all() override {
    for (std::size_t transfer = 0; transfer < transfers_.size(); ++transfer) copy(transfer);
    device_.synchronize(copies_.get());
  }

  Device& device_;
  const std::vector<Transfer>& transfers_;
  std::byte* const window_;
  const std::unique_ptr<Event> step_done_;
  const std::shared_ptr<void> copies_;  ///< Their stream.
  std::shared_ptr<std::byte> host_;
  std::vector<std::int64_t> host_offsets_;       ///< By transfer.
  std::vector<std::unique_ptr<Event>> arrived_;  ///< Likewise.
};

}  // namespace

std::unique_ptr<WeightStreamer> WeightStreamer::create(Device& device, const StreamingPlan& plan, std::byte* window,
                                                       const Pack& pack, int threads) {
  if (device.is_host()) return std::make_unique<FileStreamer>(plan, pack);
  return std::make_unique<CopyStreamer>(device, plan, window, pack, threads);
}

void WeightStreamer::run(Stream stream, int steps, const std::function<void(int)>& queue_step) {
  const std::lock_guard lock(mutex_);
  run_alone(stream, steps, queue_step);
}

double WeightStreamer::copy_seconds() {
  const std::lock_guard lock(mutex_);
  if (copy_seconds_ == 0) {
    const auto start = std::chrono::steady_clock::now();
    bring_all();
    copy_seconds_ = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  return copy_seconds_;
}

}  // namespace snugrt::runtime
