#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "snugrt/engine.h"

namespace snugrt::cli {

using Json = nlohmann::ordered_json;

std::string to_text(const Json& json, int indent = -1);
void print_json(const Json& json);
void print_json_error(const std::string& message);

/// "1x3x224x224", or "scalar".
std::string format_shape(const Extents& shape);
/// "x=1x3x224x224 mask=1x8"
std::string format_shapes(const Shapes& shapes);
/// "Compiled bert.onnx for cpu in 1.20 s"
std::string describe_opening(const Engine& engine, double seconds);

/// Columns of text. `alignment` has 'l' or 'r' for each.
class Table {
 public:
  explicit Table(std::string alignment) : alignment_(std::move(alignment)) {}
  Table& add(std::vector<std::string> row);
  void print() const;

 private:
  std::string alignment_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace snugrt::cli
