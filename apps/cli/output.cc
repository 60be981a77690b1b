#include "output.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

namespace snugrt::cli {

std::string to_text(const Json& json, int indent) {
  return json.dump(indent, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

void print_json(const Json& json) { fmt::print("{}\n", to_text(json, 2)); }

void print_json_error(const std::string& message) { print_json({{"error", message}}); }

std::string format_shape(const Extents& shape) {
  return shape.empty() ? "scalar" : fmt::format("{}", fmt::join(shape, "x"));
}

std::string format_shapes(const Shapes& shapes) {
  std::string text;
  for (const auto& [name, shape] : shapes)
    text += fmt::format("{}{}={}", text.empty() ? "" : " ", name, format_shape(shape));
  return text;
}

std::string describe_opening(const Engine& engine, double seconds) {
  return fmt::format("{} {} for {} in {:.2f} s", engine.cache_hit() ? "Loaded" : "Compiled", engine.name(),
                     engine.target(), seconds);
}

Table& Table::add(std::vector<std::string> row) {
  rows_.push_back(std::move(row));
  return *this;
}

void Table::print() const {
  std::vector<std::size_t> widths(alignment_.size());
  for (const auto& row : rows_) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  for (const auto& row : rows_) {
    std::string line;
    for (std::size_t column = 0; column < row.size(); ++column) {
      // fmt counts characters, so accents do not shift a column.
      line +=
          fmt::format(fmt::runtime(alignment_[column] == 'r' ? "  {:>{}}" : "  {:<{}}"), row[column], widths[column]);
    }
    fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

}  // namespace snugrt::cli
