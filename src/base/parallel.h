#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace snugrt {

/// How many threads it pays to start for a pass over this much memory.
int threads_for_bytes(std::int64_t bytes);

/// Calls `visit` for each number below `count`, on the caller and on threads that last only as long as the call.
/// The first exception stops further visits, and reaches the caller.
void for_each_in_parallel(std::size_t count, int threads, const std::function<void(std::size_t)>& visit);

}  // namespace snugrt
