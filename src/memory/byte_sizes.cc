#include <array>
#include <cctype>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "snugrt/memory.h"

namespace snugrt {

std::int64_t parse_bytes(std::string_view text) {
  double number = -1;
  const char* end = text.data() + text.size();
  std::string unit;
  for (const char* c = std::from_chars(text.data(), end, number).ptr; c != end; ++c) {
    if (*c != ' ') unit += static_cast<char>(std::tolower(static_cast<unsigned char>(*c)));
  }
  double scale = unit.empty() || unit == "b" ? 1 : NAN;
  if (const auto prefix = std::string_view("kmgt").find(unit[0]); prefix != std::string_view::npos) {
    if (unit.substr(1) == "b") scale = std::pow(1000, prefix + 1);
    if (unit.substr(1) == "ib") scale = std::pow(1024, prefix + 1);
  }
  const double bytes = number * scale;
  check(bytes >= 0 && bytes < 0x1p62, "'{}' is not a size; write one such as 4096, 500MB or 8GiB", text);
  return std::llround(bytes);
}

std::string format_bytes(std::int64_t bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB"};
  auto value = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; std::abs(value) >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return fmt::format("{:.{}f} {}", value, unit == 0 ? 0 : 1, kUnits[unit]);
}

}  // namespace snugrt
