#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace snugrt::hf {

/// A JSON object from a model's folder. A null entry counts as absent. Errors name the file and the entry.
class Config {
 public:
  explicit Config(std::string path);

  /// A positive integer.
  std::int64_t size(const std::string& name, std::optional<std::int64_t> fallback = {}) const;
  double real(const std::string& name, double fallback) const;
  bool flag(const std::string& name, bool fallback) const;
  std::string text(const std::string& name, const std::string& fallback) const;

  const std::string& path() const { return path_; }
  /// Each value as JSON.
  const std::map<std::string, std::string>& entries() const { return entries_; }

 private:
  std::string path_;
  std::map<std::string, std::string> entries_;
};

}  // namespace snugrt::hf
