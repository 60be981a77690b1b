#include "import/hf/config.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/mapped_file.h"

namespace snugrt::hf {
namespace {

using nlohmann::json;

constexpr std::int64_t kLargestSize = 1 << 24;
constexpr int kDeepestNesting = 64;

template <typename T>
T entry(const Config& config, const std::string& name, std::optional<T> fallback, const char* kind,
        bool (*is_valid)(const json&)) {
  const auto found = config.entries().find(name);
  if (found == config.entries().end()) {
    check(fallback.has_value(), "'{}' lacks \"{}\"", config.path(), name);
    return *fallback;
  }
  const json value = json::parse(found->second);
  check(is_valid(value), "\"{}\" in '{}' must be {}, not {:.60}", name, config.path(), kind, found->second);
  return value.get<T>();
}

}  // namespace

Config::Config(std::string path) : path_(std::move(path)) {
  const Bytes bytes = map_file(path_);
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  try {
    const json object = json::parse(text, [&](int depth, json::parse_event_t /*event*/, json& /*value*/) {
      check(depth < kDeepestNesting, "'{}' is nested too deeply", path_);
      return true;
    });
    check(object.is_object(), "'{}' does not hold a JSON object", path_);
    for (const auto& [name, value] : object.items()) {
      if (!value.is_null()) entries_[name] = value.dump();
    }
  } catch (const json::exception& error) {
    fail("'{}' is not valid JSON: {}", path_, error.what());
  }
}

std::int64_t Config::size(const std::string& name, std::optional<std::int64_t> fallback) const {
  return entry(*this, name, fallback, "an integer from 1 to 2^24",
               [](const json& value) { return value.is_number_integer() && value > 0 && value <= kLargestSize; });
}

double Config::real(const std::string& name, double fallback) const {
  return entry<double>(*this, name, fallback, "a number", [](const json& value) { return value.is_number(); });
}

bool Config::flag(const std::string& name, bool fallback) const {
  return entry<bool>(*this, name, fallback, "true or false", [](const json& value) { return value.is_boolean(); });
}

std::string Config::text(const std::string& name, const std::string& fallback) const {
  return entry<std::string>(*this, name, fallback, "a string", [](const json& value) { return value.is_string(); });
}

}  // namespace snugrt::hf
