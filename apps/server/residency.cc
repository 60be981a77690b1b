#include "residency.h"

#include <algorithm>
#include <memory>

namespace snugrt::server {

Residency::Tenant::Tenant(Residency& residency, Engine engine) : residency_(residency), engine_(std::move(engine)) {
  const std::lock_guard lock(residency_.mutex_);
  residency_.tenants_.push_back(this);
}

Residency::Tenant::~Tenant() {
  const std::lock_guard lock(residency_.mutex_);
  engine_.sleep();  // So that no one finds its memory taken, and no tenant to ask for it.
  std::erase(residency_.tenants_, this);
  residency_.left_.notify_all();
}

void Residency::use(Tenant* tenant, const std::function<void()>& action) {
  std::unique_lock gate(gate_);
  enter(tenant);
  gate.unlock();
  try {
    return run_and_leave(tenant, action);
  } catch (const OutOfBudget&) {
    gate.lock();
  }
  for (bool was_last_try = false;; was_last_try = !make_room(tenant)) {
    try {
      enter(tenant);
      return run_and_leave(tenant, action);
    } catch (const OutOfBudget&) {
      if (was_last_try) throw;
    }
  }
}

bool Residency::make_room(const Tenant* except) {
  std::unique_lock lock(mutex_);
  for (;; left_.wait(lock)) {
    for (Tenant* tenant : tenants_) {
      if (tenant == except || tenant->users_ > 0 || !tenant->awake_) continue;
      tenant->engine_.sleep();
      tenant->awake_ = false;
      return true;
    }
    if (actions_ == 0) return false;
  }
}

void Residency::enter(Tenant* tenant) {
  const std::lock_guard lock(mutex_);
  ++actions_;
  if (tenant == nullptr) return;
  ++tenant->users_;
  const auto place = std::find(tenants_.begin(), tenants_.end(), tenant);
  std::rotate(place, place + 1, tenants_.end());
}

void Residency::run_and_leave(Tenant* tenant, const std::function<void()>& action) {
  const auto leave = [&](Residency* /*self*/) {
    const std::lock_guard lock(mutex_);
    --actions_;
    if (tenant != nullptr) --tenant->users_;
    left_.notify_all();
  };
  const std::unique_ptr<Residency, decltype(leave)> in_use(this, leave);
  if (tenant != nullptr && !tenant->awake_) {
    tenant->engine_.wake();
    if (!tenant->awake_.exchange(true)) ++tenant->wakes_;
  }
  action();
}

}  // namespace snugrt::server
