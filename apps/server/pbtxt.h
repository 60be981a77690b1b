#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace snugrt::server {

/// A field in protobuf's text format. A list reads as that many fields of one name.
struct TextField {
  std::string name;
  int line = 0;
  std::string value;
  std::vector<TextField> fields;

  /// These throw Failure, naming the line and the field.
  std::int64_t integer(std::int64_t least, std::int64_t most) const;
  [[noreturn]] void reject(std::string_view why) const;
};

/// Throws Failure, naming the line.
std::vector<TextField> parse_pbtxt(std::string_view text);

}  // namespace snugrt::server
