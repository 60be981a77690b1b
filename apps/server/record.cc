#include "record.h"

#include <fmt/core.h>
#include <simdjson.h>

#include <algorithm>
#include <protozero/pbf_writer.hpp>

#include "tensors.h"

namespace snugrt::server {
namespace {

template <typename T, typename Spell>
std::string json_list(const std::vector<T>& values, const Spell& spell) {
  std::string list = "[";
  for (const T& value : values) list.append(list.size() > 1 ? "," : "").append(spell(value));
  return list + "]";
}

}  // namespace

Record& Record::json_only(const char* name, std::string_view json) {
  members_.append(members_.empty() ? "\"" : ",\"").append(name).append("\":").append(json);
  return *this;
}

Record& Record::text(Field field, std::string_view value) {
  protozero::pbf_writer(protobuf_).add_string(field.number, as_utf8(value));
  return json_only(field.name, to_json(value));
}

Record& Record::texts(Field field, const std::vector<std::string>& values) {
  for (const std::string& value : values) protozero::pbf_writer(protobuf_).add_string(field.number, as_utf8(value));
  return json_only(field.name, to_json(values));
}

Record& Record::number(Field field, std::int64_t value) {
  protozero::pbf_writer(protobuf_).add_int64(field.number, value);
  return json_only(field.name, std::to_string(value));
}

Record& Record::numbers(Field field, const std::vector<std::int64_t>& values) {
  protozero::pbf_writer(protobuf_).add_packed_int64(field.number, values.begin(), values.end());
  return json_only(field.name, to_string(values));
}

Record& Record::flag(Field field, bool value) {
  protozero::pbf_writer(protobuf_).add_bool(field.number, value);
  return json_only(field.name, value ? "true" : "false");
}

Record& Record::choice(Field field, std::string_view name, int number) {
  protozero::pbf_writer(protobuf_).add_enum(field.number, number);
  return json_only(field.name, to_json(name));
}

Record& Record::record(Field field, const Record& value) {
  protozero::pbf_writer(protobuf_).add_message(field.number, value.protobuf_);
  return json_only(field.name, value.json());
}

Record& Record::records(Field field, const std::vector<Record>& values) {
  for (const Record& value : values) protozero::pbf_writer(protobuf_).add_message(field.number, value.protobuf_);
  return json_only(field.name, to_json(values));
}

std::string as_utf8(std::string_view text) {
  std::string valid(text);
  if (!simdjson::validate_utf8(text)) std::replace_if(valid.begin(), valid.end(), [](char c) { return c & 0x80; }, '?');
  return valid;
}

std::string to_json(std::string_view text) {
  std::string quoted = "\"";
  for (const char character : as_utf8(text)) {
    if (character == '"' || character == '\\' || static_cast<unsigned char>(character) < ' ') {
      quoted += fmt::format("\\u{:04x}", static_cast<int>(character));
    } else {
      quoted += character;
    }
  }
  return quoted + '"';
}

std::string to_json(const std::vector<std::string>& texts) {
  return json_list(texts, [](const std::string& text) { return to_json(text); });
}

std::string to_json(const std::vector<Record>& records) {
  return json_list(records, [](const Record& record) { return record.json(); });
}

}  // namespace snugrt::server
