#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <limits>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <random>
#include <string>
#include <vector>

namespace snugrt::fuzz {

/// Changes one field of a message, at any depth, and keeps the lengths around it right. Changing bytes at random
/// seldom gives a number of another length that still parses.
class ProtobufMutator {
 public:
  explicit ProtobufMutator(unsigned seed) : random_(seed) {}

  std::string mutate(const std::string& message) {
    const std::vector<Field> fields = split(message);
    if (fields.empty()) return with_an_edge_value(message);
    // Larger fields hold more to change.
    std::vector<double> weights;
    for (const Field& field : fields) weights.push_back(static_cast<double>(field.payload.size() + 8));
    const std::size_t chosen = std::discrete_distribution<std::size_t>(weights.begin(), weights.end())(random_);

    std::string changed;
    for (std::size_t i = 0; i < fields.size(); ++i) changed += i == chosen ? replacement(fields[i]) : fields[i].whole;
    return changed;
  }

 private:
  struct Field {
    std::uint32_t number;
    protozero::pbf_wire_type type;
    std::string whole;
    std::string payload;
  };

  /// Empty if it is not a message.
  static std::vector<Field> split(const std::string& message) try {
    std::vector<Field> fields;
    protozero::pbf_reader reader(message);
    for (const char* start = message.data(); reader.next(); start = reader.data().data()) {
      Field& field = fields.emplace_back(Field{reader.tag(), reader.wire_type()});
      field.type == protozero::pbf_wire_type::length_delimited ? void(field.payload = reader.get_bytes())
                                                               : reader.skip();
      field.whole.assign(start, reader.data().data());
    }
    return fields;
  } catch (const protozero::exception&) {
    return {};
  }

  std::string replacement(const Field& field) {
    std::string written;
    protozero::pbf_writer writer(written);
    const unsigned choice = random_() % 16;
    if (choice < 2) return choice == 0 ? "" : field.whole + field.whole;
    switch (field.type) {
      case protozero::pbf_wire_type::varint: writer.add_int64(field.number, edge_value()); break;
      case protozero::pbf_wire_type::length_delimited: writer.add_bytes(field.number, mutate(field.payload)); break;
      default: writer.add_float(field.number, static_cast<float>(edge_value()) / static_cast<float>(random_() % 3));
    }
    return written;
  }

  std::string with_an_edge_value(std::string bytes) {
    const std::int64_t value = edge_value();
    const std::size_t count = bytes.size() / sizeof value;
    if (count > 0) std::memcpy(&bytes[random_() % count * sizeof value], &value, sizeof value);
    return bytes;
  }

  std::int64_t edge_value() {
    constexpr std::array<std::int64_t, 8> kLarge{
        17, 1 << 16, (1LL << 31) - 1, 1LL << 32, 1LL << 40, 1LL << 62, std::numeric_limits<std::int64_t>::max(), 1000};
    const std::int64_t size = random_() % 2 == 0 ? random_() % 8 : kLarge[random_() % kLarge.size()];
    return random_() % 3 == 0 ? ~size : size;
  }

  std::mt19937 random_;
};

}  // namespace snugrt::fuzz
