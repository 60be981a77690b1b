#include "runtime/constants.h"

#include <atomic>
#include <map>

#include "base/arithmetic.h"
#include "base/parallel.h"
#include "engine/program_codec.h"
#include "runtime/packer.h"
#include "snugrt/progress.h"

namespace snugrt::runtime {
namespace {

/// Stands for a constant's contents before they are made.
Digest key_of(const engine::Recipe& recipe, std::span<const engine::Weight> weights,
              std::map<const engine::Program*, Digest>& programs) {
  Hasher hasher;
  if (recipe.program) {
    const auto [entry, is_new] = programs.try_emplace(recipe.program.get());
    if (is_new) entry->second = engine::digest_of_behaviour(*recipe.program);
    hasher.add(entry->second);
  }
  for (const int weight : recipe.weights) hasher.add(*weights[weight].digest);
  return hasher.add(recipe.literal.span()).digest();
}

}  // namespace

std::int64_t total_bytes(const BlockSizes& blocks) {
  std::int64_t total = 0;
  for (const auto& block : blocks) total += block.second;
  return total;
}

Constants::Constants(const engine::Program& program, std::span<const engine::Weight> weights, StreamingPlan streaming,
                     ManagedDevice& device, memory::Account account)
    : program_(program),
      streaming_(std::move(streaming)),
      device_(device),
      account_(std::move(account)),
      window_(device.weights().place(streaming_.window_bytes, *account_)),
      addresses_(program.constants.size()),
      bytes_(window_.bytes()) {
  std::vector<std::int64_t> sizes = constant_sizes(program);
  for (const Transfer& transfer : streaming_.transfers) sizes[transfer.constant] = 0;
  std::map<const engine::Program*, Digest> programs;
  std::map<Digest, std::byte*> placed;
  for (int constant = 0; constant < sizes.size(); ++constant) {
    if (sizes[constant] == 0) continue;
    const Digest key = key_of(program.constants[constant], weights, programs);
    std::byte*& address = placed[key];
    if (address == nullptr) {
      const std::int64_t bytes = round_up(sizes[constant], memory::Heap::kAlignment);
      residents_.push_back({constant, bytes, device.weights().hold(key, bytes, *account_)});
      address = residents_.back().hold.data();
      bytes_ += bytes;
    }
    addresses_[constant] = address;
  }
}

void Constants::list_missing(BlockSizes& blocks) const {
  if (window_.bytes() > 0) blocks[window_.data()] = window_.bytes();
  for (const Resident& resident : residents_) {
    if (!resident.hold.has_memory()) blocks[resident.hold.data()] = resident.bytes;
  }
}

void Constants::wake(std::span<const engine::Weight> weights, Device& cpu) {
  if (awake_) return;
  BlockSizes blocks;
  list_missing(blocks);
  device_.ledger().allocate_together(total_bytes(blocks), *account_, [&] { fill(weights, cpu); });
}

void Constants::fill(std::span<const engine::Weight> weights, Device& cpu) {
  awake_ = true;
  try {
    Packer packer(cpu, weights);
    const int threads = Packer::threads_for(constant_sizes(program_));
    std::atomic<std::int64_t> done = 0;
    for_each_in_parallel(residents_.size(), threads, [&](std::size_t i) {
      Resident& resident = residents_[i];
      ProgressScope::report("loading weights", static_cast<double>(done.fetch_add(resident.bytes)) / bytes_);
      resident.hold.wake(
          account_, [&](std::byte* to) { packer.pack(program_.constants[resident.constant], to, device_.device()); });
    });
    if (streaming_.transfers.empty()) return;
    window_.commit(account_);
    const auto pack = [&](int constant, std::byte* to) {
      ProgressScope::report("preparing streamed weights");
      packer.pack(program_.constants[constant], to, cpu);
    };
    streamer_ = WeightStreamer::create(device_.device(), streaming_, window_.data(), pack, threads);
    for (std::size_t i = 0; i < streaming_.transfers.size(); ++i) {
      addresses_[streaming_.transfers[i].constant] = streamer_->address(i);
    }
  } catch (...) {
    sleep();
    throw;
  }
}

void Constants::sleep() noexcept {
  if (!std::exchange(awake_, false)) return;
  device_.device().drain();
  streamer_.reset();
  window_.decommit();
  for (Resident& resident : residents_) resident.hold.sleep();
}

}  // namespace snugrt::runtime
