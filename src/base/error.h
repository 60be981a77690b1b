#pragma once

#include <fmt/core.h>

#include <source_location>

#include "snugrt/error.h"

namespace snugrt {

[[noreturn]] void throw_error(fmt::string_view format, fmt::format_args args);
[[noreturn]] void throw_internal_error(const char* what, const std::source_location& where);

/// Throws Error with a formatted message.
template <typename... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> format, const Args&... args) {
  throw_error(format, fmt::make_format_args(args...));
}

/// For conditions that bad input can break. The arguments are evaluated either way, so keep them cheap.
template <typename... Args>
void check(bool condition, fmt::format_string<const Args&...> format, const Args&... args) {
  if (!condition) [[unlikely]] {
    throw_error(format, fmt::make_format_args(args...));
  }
}

/// For conditions that only a bug in SnugRT can break.
inline void invariant(bool condition, const char* what, std::source_location where = std::source_location::current()) {
  if (!condition) [[unlikely]] {
    throw_internal_error(what, where);
  }
}

}  // namespace snugrt
