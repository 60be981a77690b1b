#include "generate/kv_cache.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "base/error.h"

namespace snugrt::generate {

using memory::Heap;

KvCache::KvCache(runtime::ManagedDevice& device, const std::string& owner, std::int64_t layers, DType dtype,
                 Extents row_shape)
    : account_(device.ledger().open_account(owner, "KV pages")),
      page_bytes_(device.device().page_bytes()),
      row_bytes_(runtime::tensor_bytes(dtype, row_shape)),
      // A heap then pads no slab, so each starts at a whole row.
      slab_unit_(round_up(std::max<std::int64_t>(page_bytes_ / row_bytes_, 1),
                          Heap::kAlignment / std::gcd(row_bytes_, Heap::kAlignment))) {
  const std::int64_t capacity = device.device().capacity().total_bytes / row_bytes_;
  row_shape.insert(row_shape.begin(), std::min<std::int64_t>(capacity, INT32_MAX));
  for (std::int64_t layer = 0; layer < layers; ++layer) {
    Heap& heap = heaps_.emplace_back(device.ledger(), Heap::Use::Cache);
    tensors_.emplace_back(heap.place(0, *account_).data(), dtype, row_shape, device.id());
  }
}

void KvCache::grow(std::int64_t rows) {
  const std::int64_t count = round_up(rows, slab_unit_);
  Slab slab;
  // The heaps all have one history, so they all choose the same offset.
  for (Heap& heap : heaps_) slab.layers.push_back(heap.allocate(count * row_bytes_, account_));
  const std::int64_t first = (slab.layers[0].data() - tensors_[0].as<std::byte>()) / row_bytes_;
  if (first + count > tensors_[0].shape()[0]) throw OutOfBudget("the KV cache has run out of addresses");
  slab.users.resize(count);
  slab.free.resize(count);
  std::iota(slab.free.rbegin(), slab.free.rend(), first);
  slabs_.emplace(first, std::move(slab));
  rows_ += count;
  free_rows_ += count;
}

Row KvCache::take() {
  // The lowest slabs fill first, which lets the others empty.
  const auto found = std::ranges::find_if(slabs_, [](const auto& entry) { return !entry.second.free.empty(); });
  invariant(found != slabs_.end(), "a row of the KV cache was taken, but none is free");
  auto& [first, slab] = *found;
  const Row row = slab.free.back();
  slab.free.pop_back();
  slab.users[row - first] = 1;
  --free_rows_;
  return row;
}

void KvCache::retain(std::span<const Row> rows) {
  for (const Row row : rows) {
    auto& [first, slab] = slab_of(row);
    ++slab.users[row - first];
  }
}

void KvCache::release(std::span<const Row> rows) {
  // Backwards, so that a run of rows is taken again in order.
  for (auto row = rows.rbegin(); row != rows.rend(); ++row) {
    auto& [first, slab] = slab_of(*row);
    if (--slab.users[*row - first] > 0) continue;
    slab.free.push_back(*row);
    ++free_rows_;
  }
}

void KvCache::shrink() {
  std::erase_if(slabs_, [&](const auto& entry) {
    const Slab& slab = entry.second;
    if (slab.free.size() < slab.users.size()) return false;
    rows_ -= std::ssize(slab.free);
    free_rows_ -= std::ssize(slab.free);
    return true;
  });
}

std::int64_t KvCache::bytes_for(std::int64_t rows) const {
  return std::ssize(heaps_) * round_up(round_up(rows, slab_unit_) * row_bytes_, page_bytes_);
}

}  // namespace snugrt::generate
