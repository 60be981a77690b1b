#include "watchdog.h"

#include <algorithm>

namespace snugrt::server {

void Watchdog::Alarm::set() {
  const std::lock_guard lock(watchdog_.mutex_);
  watchdog_.deadlines_[this] = Clock::now() + watchdog_.timeout_;
}

void Watchdog::Alarm::clear() {
  const std::lock_guard lock(watchdog_.mutex_);
  watchdog_.deadlines_.erase(this);
}

void Watchdog::expire_overdue() {
  const auto is_overdue = [now = Clock::now()](const auto& entry) { return entry.second <= now; };
  const std::lock_guard lock(mutex_);
  for (;;) {
    const auto overdue = std::find_if(deadlines_.begin(), deadlines_.end(), is_overdue);
    if (overdue == deadlines_.end()) return;
    const std::function<void()> expire = deadlines_.extract(overdue).key()->expire_;
    expire();
  }
}

}  // namespace snugrt::server
