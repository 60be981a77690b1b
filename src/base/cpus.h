#pragma once

namespace snugrt {

/// How many CPUs the process can keep busy: those in its affinity mask, or fewer under a container's quota.
int usable_cpus();

/// The CPU that the calling thread is on just now.
int current_cpu();

}  // namespace snugrt
