#pragma once

#ifdef SNUGRT_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
#endif

// gRPC orders what it passes between threads, but inside a library that ThreadSanitizer cannot see. These tell it.
namespace snugrt::server {

/// Before giving `object` to gRPC.
inline void hand_over([[maybe_unused]] void* object) {
#ifdef SNUGRT_THREAD_SANITIZER
  __tsan_release(object);
#endif
}

/// When gRPC gives it back.
inline void take_over([[maybe_unused]] void* object) {
#ifdef SNUGRT_THREAD_SANITIZER
  __tsan_acquire(object);
#endif
}

}  // namespace snugrt::server
