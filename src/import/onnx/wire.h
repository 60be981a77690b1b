#pragma once

#include <cstdint>
#include <protozero/pbf_reader.hpp>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"

namespace snugrt::onnx {

/// Walks the fields of one protobuf message in place. Unlike protozero, which asserts, it checks each wire type.
/// Damage throws Error or protozero::exception.
class Message {
 public:
  explicit Message(Bytes bytes)
      : bytes_(std::move(bytes)), reader_(reinterpret_cast<const char*>(bytes_.data()), bytes_.size()) {}

  bool next() { return reader_.next(); }
  std::uint32_t field() const { return reader_.tag(); }
  void skip() { reader_.skip(); }
  /// Whether a repeated number field holds a run of values, rather than one.
  bool is_packed() const { return reader_.wire_type() == Wire::length_delimited; }

  std::int64_t integer() { return expect(Wire::varint).get_int64(); }
  float real32() { return expect(Wire::fixed32).get_float(); }
  double real64() { return expect(Wire::fixed64).get_double(); }
  std::string string() { return expect(Wire::length_delimited).get_string(); }
  Message message() { return Message(bytes()); }
  Bytes bytes() {
    const protozero::data_view view = expect(Wire::length_delimited).get_view();
    return bytes_.slice(reinterpret_cast<const std::byte*>(view.data()) - bytes_.data(), view.size());
  }

  /// For a repeated field, packed or not.
  void append_integers(std::vector<std::int64_t>& values) {
    if (!is_packed()) return values.push_back(integer());
    for (const std::int64_t value : reader_.get_packed_int64()) values.push_back(value);
  }
  void append_reals32(std::vector<double>& values) {
    if (!is_packed()) return values.push_back(real32());
    for (const float value : reader_.get_packed_float()) values.push_back(value);
  }

 private:
  using Wire = protozero::pbf_wire_type;

  protozero::pbf_reader& expect(Wire wire) {
    check(reader_.wire_type() == wire, "the data is corrupted: protobuf field {} has the wrong wire type", field());
    return reader_;
  }

  Bytes bytes_;
  protozero::pbf_reader reader_;
};

}  // namespace snugrt::onnx
