#include "base/error.h"

#include "base/internal_error.h"

namespace snugrt {

void throw_error(fmt::string_view format, fmt::format_args args) { throw Error(fmt::vformat(format, args)); }

void throw_internal_error(const char* what, const std::source_location& where) {
  throw InternalError(
      fmt::format("internal error, please report it: {} ({}:{})", what, where.file_name(), where.line()));
}

}  // namespace snugrt
