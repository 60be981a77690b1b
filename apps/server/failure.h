#pragma once

#include <fmt/core.h>

#include <string>

#include "snugrt/error.h"

namespace snugrt::server {

/// The values are HTTP's.
enum class Status {
  Ok = 200,
  Invalid = 400,
  Forbidden = 403,
  NotFound = 404,
  WrongMethod = 405,
  TooLarge = 413,
  Internal = 500,
  Unsupported = 501,
  Unavailable = 503,
  TimedOut = 504,
};

/// What a client is told in place of an answer.
class Failure : public Error {
 public:
  Failure(Status status, const std::string& message) : Error(message), status_(status) {}

  /// The exception that is being handled. An engine's own errors are about its inputs.
  static Failure current();
  Status status() const { return status_; }

 private:
  Status status_;
};

[[noreturn]] void throw_failure(Status status, fmt::string_view format, fmt::format_args arguments);

template <typename... Arguments>
[[noreturn]] void refuse(Status status, fmt::format_string<const Arguments&...> format, const Arguments&... arguments) {
  throw_failure(status, format, fmt::make_format_args(arguments...));
}

template <typename... Arguments>
void require(bool condition, fmt::format_string<const Arguments&...> format, const Arguments&... arguments) {
  if (!condition) throw_failure(Status::Invalid, format, fmt::make_format_args(arguments...));
}

template <typename... Arguments>
void note(fmt::format_string<const Arguments&...> format, const Arguments&... arguments) {
  fmt::print(stderr, "snugrt: {}\n", fmt::vformat(format, fmt::make_format_args(arguments...)));
}

}  // namespace snugrt::server
