#include "protobuf.h"

#include <cstring>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "record.h"

namespace snugrt::server::protobuf {
namespace {

/// One field of a message. A value of the wrong wire type reads as empty, as it would be unknown to protobuf itself.
struct Entry {
  std::uint32_t number = 0;
  std::string_view bytes;
  std::optional<std::uint64_t> scalar;  ///< A varint, or the bits of a fixed-width number.
};

[[noreturn]] void refuse_malformed() { refuse(Status::Invalid, "the request is not a valid protobuf message"); }

template <typename Visit>
void for_each_entry(std::string_view message, const Visit& visit) {
  using Wire = protozero::pbf_wire_type;
  try {
    for (protozero::pbf_reader reader(message.data(), message.size()); reader.next();) {
      Entry entry{reader.tag()};
      if (reader.wire_type() == Wire::length_delimited) {
        const protozero::data_view view = reader.get_view();
        entry.bytes = {view.data(), view.size()};
      } else {
        entry.scalar = reader.wire_type() == Wire::varint    ? reader.get_uint64()
                       : reader.wire_type() == Wire::fixed32 ? reader.get_fixed32()
                                                             : reader.get_fixed64();
      }
      visit(entry);
    }
  } catch (const protozero::exception&) {
    refuse_malformed();
  }
}

/// The last one counts.
Entry find_entry(std::string_view message, std::uint32_t number) {
  Entry found;
  for_each_entry(message, [&](const Entry& entry) { found = entry.number == number ? entry : found; });
  return found;
}

std::string text_of(std::string_view message, std::uint32_t number) {
  return std::string(find_entry(message, number).bytes);
}

/// For a repeated integer field, packed or not.
template <typename Visit>
void for_each_integer(const Entry& entry, const Visit& visit) {
  if (entry.scalar) return visit(*entry.scalar);
  const char* const end = entry.bytes.data() + entry.bytes.size();
  for (const char* at = entry.bytes.data(); at != end;) visit(protozero::decode_varint(&at, end));
}

/// Visits the keys of a map of InferParameter, with the value if it is an integer.
template <typename Visit>
void for_each_parameter(std::string_view message, std::uint32_t number, const Visit& visit) {
  for_each_entry(message, [&](const Entry& entry) {
    if (entry.number != number) return;
    std::int64_t integer = 0;
    for_each_entry(find_entry(entry.bytes, 2).bytes, [&](const Entry& value) { integer = value.scalar.value_or(0); });
    visit(find_entry(entry.bytes, 1).bytes, integer);
  });
}

/// The field of InferTensorContents that holds a type; zero for the 16-bit floats, which travel only raw.
template <typename T>
constexpr std::uint32_t contents_field() {
  if (std::is_same_v<T, bool>) return 1;
  if (std::is_integral_v<T>) return (std::is_signed_v<T> ? 2 : 4) + (sizeof(T) == 8 ? 1 : 0);
  return sizeof(T) == 4 ? 6 : sizeof(T) == 8 ? 7 : 0;
}

template <typename T>
void fill(const std::string& input, std::string_view contents, std::span<T> elements) {
  std::size_t count = 0;
  const auto append = [&](const void* little_endian) {
    if (count < elements.size()) std::memcpy(&elements[count], little_endian, sizeof(T));
    ++count;
  };
  for_each_entry(contents, [&](const Entry& entry) {
    require(entry.number == contents_field<T>(), "the contents of input '{}' are not of its datatype", input);
    if constexpr (std::is_integral_v<T>) {
      for_each_integer(entry, [&](std::uint64_t value) {
        require(static_cast<std::uint64_t>(static_cast<T>(value)) == value, "a value of input '{}' is out of range",
                input);
        append(&value);
      });
    } else {
      if (entry.scalar) append(&*entry.scalar);
      if (entry.bytes.size() % sizeof(T) != 0) refuse_malformed();
      for (std::size_t at = 0; at < entry.bytes.size(); at += sizeof(T)) append(&entry.bytes[at]);
    }
  });
  require(count == elements.size(), "input '{}' has {} values, but its shape calls for {}", input, count,
          elements.size());
}

std::pair<std::string, Tensor> read_input(std::string_view input, const std::string_view* raw,
                                          const std::shared_ptr<const void>& owner) {
  const std::string name = text_of(input, 1);
  const DType dtype = datatype_named(text_of(input, 2)).dtype;
  Extents shape;
  for_each_entry(input, [&](const Entry& entry) {
    if (entry.number != 3) return;
    for_each_integer(entry,
                     [&](std::uint64_t extent) { append_extent(name, shape, static_cast<std::int64_t>(extent)); });
  });
  for_each_parameter(input, 4, [&](std::string_view key, std::int64_t /*value*/) {
    refuse(Status::Invalid, "the parameter '{}' of input '{}' is not supported", key, name);
  });
  if (raw != nullptr) return {name, view_input(name, dtype, shape, *raw, owner)};

  const std::string_view contents = find_entry(input, 5).bytes;
  const Tensor tensor = make_tensor(dtype, shape, count_elements(name, shape, std::ssize(contents)));
  with_elements(tensor, [&](auto elements) { fill(name, contents, elements); });
  return {name, tensor};
}

WantedOutput read_output(std::string_view output) {
  WantedOutput wanted{text_of(output, 1)};
  for_each_parameter(output, 2, [&](std::string_view key, std::int64_t value) {
    require(key == "classification", "the parameter '{}' of output '{}' is not supported", key, wanted.name);
    wanted.classes = value;
  });
  return wanted;
}

}  // namespace

InferRequest read_infer(std::string_view message, const std::shared_ptr<const void>& owner, std::string& id) {
  constexpr std::size_t kMostEntries = 1 << 16;  // An entry of two bytes takes far more once it is read.
  id = text_of(message, 3);
  InferRequest request{read_model_id(message)};
  for_each_parameter(message, 4, [&](std::string_view key, std::int64_t value) {
    if (key == "timeout") request.timeout = std::chrono::microseconds(value);
    check_request_parameter(key);
  });
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> raw;
  for_each_entry(message, [&](const Entry& entry) {
    if (entry.number == 5) inputs.push_back(entry.bytes);
    if (entry.number == 6) request.outputs.push_back(read_output(entry.bytes));
    if (entry.number == 7) raw.push_back(entry.bytes);
    require(inputs.size() + request.outputs.size() + raw.size() <= kMostEntries, "the request has too many tensors");
  });
  require(raw.empty() || raw.size() == inputs.size(), "the request has {} inputs, but raw contents for {}",
          inputs.size(), raw.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    request.inputs.push_back(read_input(inputs[i], raw.empty() ? nullptr : &raw[i], owner));
  }
  return request;
}

std::string write_infer(const InferResult& result, const std::string& id) {
  constexpr char kRawOutputContents = 6 << 3 | 2;
  std::vector<Record> described;
  std::size_t bytes = 0;
  for (const Output& output : result.outputs) {
    described.push_back(describe(output));
    bytes += 1 + protozero::max_varint_length + output.bytes();
  }
  std::string message = describe_answer(result.model, id, described).protobuf();
  message.reserve(message.size() + bytes);
  for (const Output& output : result.outputs) {
    protozero::add_varint_to_buffer(&(message += kRawOutputContents), output.bytes());
    output.append_bytes(message);
  }
  return message;
}

std::string write_streamed(const std::string& answer, const std::string& error) {
  std::string message;
  protozero::pbf_writer writer(message);
  writer.add_string(1, as_utf8(error));
  writer.add_message(2, answer);
  return message;
}

ModelId read_model_id(std::string_view message) { return {text_of(message, 1), text_of(message, 2)}; }

bool read_index(std::string_view message) { return find_entry(message, 2).scalar.value_or(0) != 0; }

std::string read_control(std::string_view message, bool is_load) {
  if (is_load) for_each_parameter(message, 3, [](std::string_view key, std::int64_t) { refuse_load_parameter(key); });
  return text_of(message, 2);
}

}  // namespace snugrt::server::protobuf
