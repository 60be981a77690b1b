#include "base/cpus.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <thread>

#include "base/arithmetic.h"

namespace snugrt {

int usable_cpus() {
  cpu_set_t allowed;
  const bool has_mask = sched_getaffinity(0, sizeof(allowed), &allowed) == 0;
  const std::int64_t cpus = has_mask ? CPU_COUNT(&allowed) : std::max(std::thread::hardware_concurrency(), 1U);
  // Threads beyond a quota use it up early in each period, and then all of them stand still. No quota reads "max".
  std::int64_t quota = 0;
  std::int64_t period = 0;
  std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period;
  return static_cast<int>(quota > 0 && period > 0 ? std::min(cpus, ceil_div(quota, period)) : cpus);
}

int current_cpu() { return sched_getcpu(); }

void name_this_thread(const char* name) { pthread_setname_np(pthread_self(), name); }

void call_in_forked_child(void (*function)()) { pthread_atfork(nullptr, nullptr, function); }

}  // namespace snugrt
