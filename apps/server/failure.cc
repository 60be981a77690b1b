#include "failure.h"

namespace snugrt::server {

Failure Failure::current() {
  try {
    throw;
  } catch (const Failure& failure) {
    return failure;
  } catch (const OutOfBudget& error) {
    return {Status::Unavailable, error.what()};
  } catch (const Error& error) {
    return {Status::Invalid, error.what()};
  } catch (const std::exception& error) {
    return {Status::Internal, error.what()};
  }
}

void throw_failure(Status status, fmt::string_view format, fmt::format_args arguments) {
  constexpr std::size_t kLongest = 2000;  // It may quote a request, and gRPC carries it in a header.
  throw Failure(status, fmt::vformat(format, arguments).substr(0, kLongest));
}

}  // namespace snugrt::server
