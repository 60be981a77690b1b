#include "runtime/weight_streamer.h"

#include <chrono>

#include "base/files.h"
#include "base/mapped_file.h"
#include "memory/ledger.h"

namespace snugrt::runtime {
namespace {

using Pack = std::function<void(int, std::byte*)>;

std::vector<Bytes> pack_into_file(const StreamingPlan& plan, std::byte* window, const Pack& pack) {
  SpillFile file;
  for (const Transfer& transfer : plan.transfers) {
    pack(transfer.constant, window);
    file.append({window, static_cast<std::size_t>(transfer.bytes)});
  }
  return std::move(file).finish();
}

std::vector<Bytes> pack_into_locked_memory(Device& device, const StreamingPlan& plan, const Pack& pack) {
  const auto room_for = [](const Transfer& t) { return memory::round_up(t.bytes, engine::kBufferAlignment); };
  std::int64_t total = 0;
  for (const Transfer& transfer : plan.transfers) total += room_for(transfer);
  const std::shared_ptr<std::byte> memory(device.allocate_host(total),
                                          [&device, total](std::byte* address) { device.free_host(address, total); });
  std::vector<Bytes> sources;
  std::byte* next = memory.get();
  for (const Transfer& transfer : plan.transfers) {
    pack(transfer.constant, next);
    sources.emplace_back(std::span(next, transfer.bytes), memory);
    next += room_for(transfer);
  }
  return sources;
}

}  // namespace

WeightStreamer::WeightStreamer(Device& device, StreamingPlan plan, std::byte* window, const Pack& pack)
    : device_(device),
      plan_(std::move(plan)),
      window_(window),
      sources_(device.is_host() ? pack_into_file(plan_, window, pack) : pack_into_locked_memory(device, plan_, pack)),
      arrived_(sources_.size()),
      step_done_(device.create_event(/*timed=*/false)),
      copies_(device.create_stream(), [&device](Stream stream) { device.destroy_stream(stream); }) {
  for (auto& event : arrived_) event = device.create_event(/*timed=*/false);
}

void WeightStreamer::copy(std::size_t transfer) {
  std::byte* const to = window_ + plan_.transfers[transfer].offset;
  for_each_piece(sources_[transfer].span(), [&](std::span<const std::byte> piece, std::size_t offset) {
    device_.copy(to + offset, piece.data(), std::ssize(piece), copies_.get());
  });
  arrived_[transfer]->record(copies_.get());
}

void WeightStreamer::run(Stream stream, int steps, const std::function<void(int)>& queue_step) {
  const std::lock_guard lock(mutex_);
  const std::vector<Transfer>& transfers = plan_.transfers;
  std::size_t copied = 0;
  std::size_t awaited = 0;
  try {
    for (int step = 0; step < steps; ++step) {
      const auto is_due = [&] { return copied < transfers.size() && transfers[copied].after_step < step; };
      if (step > 0 && is_due()) {
        step_done_->record(stream);
        step_done_->hold(copies_.get());
      }
      while (is_due()) copy(copied++);

      const std::size_t before = awaited;
      while (awaited < transfers.size() && transfers[awaited].first_use == step) ++awaited;
      if (awaited > before) arrived_[awaited - 1]->hold(stream);
      queue_step(step);
    }
    device_.synchronize(stream);
  } catch (...) {
    device_.drain();  // The next run must find the window free.
    throw;
  }
}

double WeightStreamer::copy_seconds() {
  const std::lock_guard lock(mutex_);
  if (copy_seconds_ == 0) {
    const auto start = std::chrono::steady_clock::now();
    for (std::size_t transfer = 0; transfer < sources_.size(); ++transfer) copy(transfer);
    device_.synchronize(copies_.get());
    copy_seconds_ = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  return copy_seconds_;
}

}  // namespace snugrt::runtime
