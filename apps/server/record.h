#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace snugrt::server {

/// A field's name in JSON, and its number in the protocol's gRPC messages.
struct Field {
  const char* name;
  int number;
};

/// A message of the protocol, described once and written both as JSON and as protobuf.
class Record {
 public:
  Record& text(Field field, std::string_view value);
  Record& texts(Field field, const std::vector<std::string>& values);
  Record& number(Field field, std::int64_t value);
  Record& numbers(Field field, const std::vector<std::int64_t>& values);
  Record& flag(Field field, bool value);
  /// An enum's value.
  Record& choice(Field field, std::string_view name, int number);
  Record& record(Field field, const Record& value);
  Record& records(Field field, const std::vector<Record>& values);
  /// A field that protobuf lacks.
  Record& json_only(const char* name, std::string_view json);

  std::string json() const { return "{" + members_ + "}"; }
  const std::string& protobuf() const { return protobuf_; }

 private:
  std::string members_;
  std::string protobuf_;
};

/// If it is not UTF-8 already, each byte beyond ASCII becomes '?'.
std::string as_utf8(std::string_view text);

std::string to_json(std::string_view text);
std::string to_json(const std::vector<std::string>& texts);
std::string to_json(const std::vector<Record>& records);

}  // namespace snugrt::server
