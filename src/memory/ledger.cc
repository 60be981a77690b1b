#include "memory/ledger.h"

#include <algorithm>

#include "base/error.h"
#include "memory/heap.h"

namespace snugrt::memory {
namespace {

/// Asking the device how much is free takes too long to do for less. A host would grant any amount, and then kill us.
constexpr std::int64_t kWorthAskingBytes = std::int64_t{64} << 20;

}  // namespace

Ledger::Ledger(DeviceMemory& device, std::string device_name)
    : device_(device), device_name_(std::move(device_name)), capacity_(device.capacity().total_bytes) {}

Account Ledger::open_account(std::string owner, std::string purpose) {
  auto account = std::make_shared<MemoryRow>(MemoryRow{std::move(owner), std::move(purpose)});
  const std::lock_guard lock(mutex_);
  std::erase_if(accounts_, [](const auto& entry) { return entry.expired(); });
  accounts_.push_back(account);
  return account;
}

void Ledger::require_room(std::int64_t bytes, const MemoryRow& account) {
  const std::lock_guard lock(mutex_);
  if (budget_ && bytes > *budget_ - held_) refuse(bytes, account, /*over_budget=*/true);
  const std::int64_t fresh = bytes - (mapped_ - held_);
  if (fresh >= kWorthAskingBytes && fresh > device_.capacity().free_bytes) refuse(bytes, account, false);
}

std::int64_t Ledger::room() {
  const std::lock_guard lock(mutex_);
  const std::int64_t on_device = device_.capacity().free_bytes + mapped_ - held_;
  return budget_ ? std::min(on_device, *budget_ - held_) : on_device;
}

std::string Ledger::describe_holders() {
  const std::lock_guard lock(mutex_);
  return holders();
}

std::optional<std::int64_t> Ledger::budget() {
  const std::lock_guard lock(mutex_);
  return budget_;
}

void Ledger::set_budget(std::optional<std::int64_t> bytes) {
  check(bytes.value_or(0) >= 0, "a budget cannot be negative");
  const std::lock_guard lock(mutex_);
  if (bytes && mapped_ > *bytes) trim_heaps();
  if (bytes && mapped_ > *bytes) {
    throw OutOfBudget(fmt::format("cannot set the budget of {} to {}: {} is in use. {}", device_name_,
                                  format_bytes(*bytes), format_bytes(mapped_), holders()));
  }
  budget_ = bytes;
}

void Ledger::trim() {
  const std::lock_guard lock(mutex_);
  trim_heaps();
}

MemoryReport Ledger::report() {
  const DeviceMemory::Capacity capacity = device_.capacity();
  const std::int64_t process_bytes = device_.process_bytes();
  const std::lock_guard lock(mutex_);
  return {device_name_, mapped_, peak_, budget_, rows(), process_bytes, capacity.free_bytes, capacity.total_bytes};
}

void Ledger::reset_peak() {
  const std::lock_guard lock(mutex_);
  peak_ = mapped_;
}

void Ledger::make_room(std::int64_t bytes, const MemoryRow& account) {
  const auto over_budget = [&] { return budget_ && bytes > *budget_ - mapped_; };
  const auto fits = [&] {
    return !over_budget() && (bytes < kWorthAskingBytes || bytes <= device_.capacity().free_bytes);
  };
  if (fits()) return;
  trim_heaps();
  if (!fits()) refuse(bytes, account, over_budget());
}

void Ledger::trim_heaps() {
  if (std::none_of(heaps_.begin(), heaps_.end(), [](const Heap* heap) { return heap->has_idle_pages(); })) return;
  device_.drain();
  for (Heap* heap : heaps_) heap->unmap_idle_pages();
}

std::vector<MemoryRow> Ledger::rows() const {
  std::vector<MemoryRow> rows;
  for (const auto& entry : accounts_) {
    if (const Account account = entry.lock(); account && account->bytes > 0) rows.push_back(*account);
  }
  std::int64_t idle_scratch = 0;
  for (const Heap* heap : heaps_) idle_scratch += heap->use_ == Heap::Use::Scratch ? heap->mapped_ - heap->held_ : 0;
  if (idle_scratch > 0) rows.push_back({"pool", "scratch", idle_scratch});
  if (const std::int64_t idle = mapped_ - held_ - idle_scratch; idle > 0) rows.push_back({"pool", "idle", idle});
  std::stable_sort(rows.begin(), rows.end(), [](const auto& a, const auto& b) { return a.bytes > b.bytes; });
  return rows;
}

std::string Ledger::holders() const {
  constexpr std::size_t kShown = 5;
  std::vector<MemoryRow> largest = rows();
  if (largest.empty()) return "Nothing else holds memory.";
  largest.resize(std::min(largest.size(), kShown));
  std::string text = "The largest holders:";
  for (const MemoryRow& row : largest) {
    text += fmt::format(" {} ({}) {},", row.owner, row.purpose, format_bytes(row.bytes));
  }
  text.back() = '.';
  return text;
}

void Ledger::refuse(std::int64_t bytes, const MemoryRow& account, bool over_budget) const {
  const std::string limit = over_budget
                                ? fmt::format("the budget is {} ({} bytes)", format_bytes(*budget_), *budget_)
                                : fmt::format("the device has only {} of {} free",
                                              format_bytes(device_.capacity().free_bytes), format_bytes(capacity_));
  throw Refusal(
      fmt::format("'{}' needs {} ({} bytes) on {} for {}, but {} and SnugRT holds {}. {}", account.owner,
                  format_bytes(bytes), bytes, device_name_, account.purpose, limit, format_bytes(mapped_), holders()),
      this, over_budget);
}

void Ledger::refuse_whole(const Refusal& of_a_piece, std::int64_t bytes, const MemoryRow& account) {
  if (of_a_piece.ledger != this) throw OutOfBudget(of_a_piece.what());
  const std::lock_guard lock(mutex_);
  trim_heaps();
  const std::string purpose =
      fmt::format("{}, rounded up to pages of {}", account.purpose, format_bytes(device_.page_bytes()));
  refuse(bytes, {account.owner, purpose}, of_a_piece.over_budget && budget_);
}

Charge::Charge(Ledger& ledger, std::int64_t bytes, Account account)
    : ledger_(ledger), bytes_(bytes), account_(std::move(account)) {
  const std::lock_guard lock(ledger_.mutex_);
  ledger_.make_room(bytes_, *account_);
  enter(bytes_);
}

Charge::~Charge() {
  const std::lock_guard lock(ledger_.mutex_);
  enter(-bytes_);
}

void Charge::enter(std::int64_t bytes) {
  account_->bytes += bytes;
  ledger_.held_ += bytes;
  ledger_.mapped_ += bytes;
  ledger_.peak_ = std::max(ledger_.peak_, ledger_.mapped_);
}

}  // namespace snugrt::memory
