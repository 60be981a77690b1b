#pragma once

namespace snugrt {

/// How many CPUs the process can keep busy: those in its affinity mask, or fewer under a container's quota.
int usable_cpus();

/// The CPU that the calling thread is on just now.
int current_cpu();

/// For debuggers and profilers; at most 15 characters.
void name_this_thread(const char* name);

/// From now on, the child of each fork calls `function` first. It has only the thread that forked.
void call_in_forked_child(void (*function)());

}  // namespace snugrt
