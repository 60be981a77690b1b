#include "json.h"

#include <fmt/compile.h>
#include <simdjson.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "record.h"

namespace snugrt::server {
namespace {

using simdjson::dom::array;
using simdjson::dom::element;
using simdjson::dom::object;
using Member = simdjson::simdjson_result<element>;

template <typename T>
T get(Member member, const char* what, const char* kind) {
  T value{};
  require(member.get(value) == simdjson::SUCCESS, "{} must be {}", what, kind);
  return value;
}

std::string text_of(Member member, const char* what) {
  return std::string(get<std::string_view>(member, what, "a string"));
}

bool is_given(Member member) { return member.error() == simdjson::SUCCESS && !member.is_null(); }

/// `spare` bytes may be read past the end.
object parse(simdjson::dom::parser& parser, std::string_view json, std::size_t spare = 0) {
  static_assert(kJsonPadding >= simdjson::SIMDJSON_PADDING);
  const Member root = parser.parse(json.data(), json.size(), /*realloc_if_needed=*/spare < kJsonPadding);
  require(root.error() == simdjson::SUCCESS, "the request is not JSON: {}", simdjson::error_message(root.error()));
  return get<object>(root, "the request", "an object");
}

template <typename Visit>
void for_each_parameter(object holder, const Visit& visit) {
  if (!is_given(holder["parameters"])) return;
  for (auto [key, value] : get<object>(holder["parameters"], "'parameters'", "an object")) {
    visit(key, Member(std::move(value)));
  }
}

template <typename T>
bool convert(element from, T& to) {
  if constexpr (std::is_same_v<T, bool>) {
    return from.get(to) == simdjson::SUCCESS;
  } else if constexpr (std::is_integral_v<T>) {
    std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t> wide = 0;
    const bool is_integer = from.get(wide) == simdjson::SUCCESS;
    to = static_cast<T>(wide);
    return is_integer && to == wide;
  } else {
    double wide = 0;
    const bool is_number = from.get(wide) == simdjson::SUCCESS;
    to = T(wide);
    return is_number;
  }
}

/// Lists may be nested or flat. Returns how many values there are, which may be more than fit.
template <typename T>
std::size_t fill(const std::string& input, array values, std::span<T> elements, std::size_t position) {
  for (const element value : values) {
    if (array inner; value.get(inner) == simdjson::SUCCESS) {
      position = fill(input, inner, elements, position);
    } else if (position++ < elements.size() && !convert(value, elements[position - 1])) {
      refuse(Status::Invalid, "value {} of input '{}' is not of its datatype", position - 1, input);
    }
  }
  return position;
}

/// Takes the input's bytes, if it has any, off the front of `binary`.
std::pair<std::string, Tensor> read_input(object input, const std::shared_ptr<const std::string>& body,
                                          std::string_view& binary) {
  const std::string name = text_of(input["name"], "an input's 'name'");
  const DType dtype = datatype_named(text_of(input["datatype"], "an input's 'datatype'")).dtype;
  Extents shape;
  for (element extent : get<array>(input["shape"], "an input's 'shape'", "a list")) {
    append_extent(name, shape, get<std::int64_t>(std::move(extent), "an extent", "an integer"));
  }
  std::optional<std::uint64_t> size;
  for_each_parameter(input, [&](std::string_view key, Member value) {
    require(key == "binary_data_size", "the parameter '{}' of input '{}' is not supported", key, name);
    size = get<std::uint64_t>(value, "'binary_data_size'", "a count");
  });
  if (size) {
    require(*size <= binary.size(), "input '{}' has {} bytes, but only {} follow", name, *size, binary.size());
    return {name, view_input(name, dtype, shape, std::exchange(binary, binary.substr(*size)).substr(0, *size), body)};
  }
  const Tensor tensor = make_tensor(dtype, shape, count_elements(name, shape, std::ssize(*body) / 2));
  with_elements(tensor, [&](auto elements) {
    const std::size_t count = fill(name, get<array>(input["data"], "an input's 'data'", "a list"), elements, 0);
    require(count == elements.size(), "input '{}' has {} values, but its shape calls for {}", name, count,
            elements.size());
  });
  return {name, tensor};
}

WantedOutput read_output(object output, AnswerFormat& format) {
  WantedOutput wanted{text_of(output["name"], "an output's 'name'")};
  for_each_parameter(output, [&](std::string_view key, Member value) {
    if (key == "binary_data") {
      format.outputs[wanted.name] = get<bool>(value, "'binary_data'", "true or false");
    } else {
      require(key == "classification", "the parameter '{}' of output '{}' is not supported", key, wanted.name);
      wanted.classes = get<std::int64_t>(value, "'classification'", "a count");
    }
  });
  return wanted;
}

constexpr std::size_t kLongestValue = 32;

/// Returns the end of what it wrote.
template <typename T>
char* write_value(char* to, T value) {
  const auto write = [&](std::string_view word) { return std::ranges::copy(word, to).out; };
  if constexpr (std::is_same_v<T, bool>) {
    return write(value ? "true" : "false");
  } else {
    if (std::isfinite(value)) return fmt::format_to(to, FMT_COMPILE("{}"), value);
    return write(std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity");  // As Python's parsers read them.
  }
}

void append_values(std::string& json, const Tensor& tensor) {
  constexpr std::size_t kUsualValue = 12;
  json.reserve(json.size() + tensor.elements() * kUsualValue);
  char block[4096] = "[";
  char* end = block + 1;
  with_elements(tensor, [&](auto elements) {
    for (const auto value : elements) {
      if (std::end(block) - end <= kLongestValue) json.append(block, std::exchange(end, block));
      end = write_value(end, widen(value));
      *end++ = ',';
    }
  });
  json.append(block, end - (tensor.elements() > 0 ? 1 : 0)) += ']';
}

/// Large values go straight into the body, so records are left open for further members.
std::string left_open(const Record& record) {
  std::string json = record.json();
  json.back() = ',';
  return json;
}

}  // namespace

InferRequest read_infer(const std::shared_ptr<const std::string>& body, std::size_t json_bytes, AnswerFormat& format) {
  simdjson::dom::parser parser;
  const object root = parse(parser, std::string_view(*body).substr(0, json_bytes), body->capacity() - json_bytes);
  InferRequest request;
  if (is_given(root["id"])) format.id = text_of(root["id"], "'id'");
  for_each_parameter(root, [&](std::string_view key, Member value) {
    if (key == "binary_data_output") format.binary = get<bool>(value, "'binary_data_output'", "true or false");
    if (key == "timeout") request.timeout = std::chrono::microseconds(get<std::int64_t>(value, "'timeout'", "a count"));
    check_request_parameter(key);
  });
  std::string_view binary = std::string_view(*body).substr(json_bytes);
  for (element input : get<array>(root["inputs"], "'inputs'", "a list")) {
    request.inputs.push_back(read_input(get<object>(std::move(input), "an input", "an object"), body, binary));
  }
  require(binary.empty(), "{} bytes at the end of the request belong to no input", binary.size());
  if (!is_given(root["outputs"])) return request;
  for (element output : get<array>(root["outputs"], "'outputs'", "a list")) {
    request.outputs.push_back(read_output(get<object>(std::move(output), "an output", "an object"), format));
  }
  return request;
}

std::optional<std::size_t> write_infer(const InferResult& result, const AnswerFormat& format, std::string& body) {
  std::vector<const Output*> binary;
  std::size_t binary_bytes = 0;
  body = left_open(describe_answer(result.model, format.id, {})) + R"("outputs":[)";
  for (const Output& output : result.outputs) {
    body.append(body.ends_with('[') ? "" : ",").append(left_open(describe(output)));
    const auto listed = format.outputs.find(output.name);
    if (listed != format.outputs.end() ? listed->second : format.binary) {
      body += fmt::format(R"("parameters":{{"binary_data_size":{}}})", output.bytes());
      binary.push_back(&output);
      binary_bytes += output.bytes();
    } else if (output.tensor) {
      append_values(body += R"("data":)", output.tensor);
    } else {
      body += R"("data":)" + to_json(output.texts);
    }
    body += '}';
  }
  body += "]}";
  const std::size_t json_bytes = body.size();
  body.reserve(json_bytes + binary_bytes);
  for (const Output* output : binary) output->append_bytes(body);
  return binary.empty() ? std::nullopt : std::optional(json_bytes);
}

GenerateRequest read_generate(std::string_view body, std::string& id) {
  simdjson::dom::parser parser;
  const object root = parse(parser, body);
  GenerateRequest request{.text = text_of(root["text_input"], "'text_input'")};
  if (is_given(root["id"])) id = text_of(root["id"], "'id'");
  const auto take = [&](std::string_view key, Member value) {
    if (key == "stream") return;  // The path says it.
    request.parameters.emplace_back(key == "max_tokens" ? "max_new_tokens" : key, simdjson::minify(value));
  };
  for (auto [key, value] : root) {
    if (key != "id" && key != "text_input" && key != "parameters") take(key, std::move(value));
  }
  for_each_parameter(root, take);
  return request;
}

std::string write_generated(const GeneratedText& text, const std::string& id) {
  Record record = describe_answer(text.model, id, {});
  record.json_only("text_output", to_json(text.text));
  if (!text.finish_reason.empty()) record.json_only("finish_reason", to_json(text.finish_reason));
  return record.json();
}

bool read_index(std::string_view body) {
  simdjson::dom::parser parser;
  const Member ready = parse(parser, body.empty() ? "{}" : body)["ready"];
  return is_given(ready) && get<bool>(ready, "'ready'", "true or false");
}

void check_load(std::string_view body) {
  simdjson::dom::parser parser;
  for_each_parameter(parse(parser, body.empty() ? "{}" : body),
                     [](std::string_view key, Member /*value*/) { refuse_load_parameter(key); });
}

std::string write_failure(const Failure& failure) {
  return Record().json_only("error", to_json(failure.what())).json();
}

}  // namespace snugrt::server
