#pragma once

#include <map>
#include <string>
#include <vector>

#include "commands.h"
#include "snugrt/reports.h"

namespace snugrt::cli {

/// trtexec's flags, read in SnugRT's terms.
class ExecOptions {
 public:
  /// Says which flags are not needed, and throws UsageError for one that cannot be honoured.
  explicit ExecOptions(std::map<std::string, std::string> flags);

  bool has(const std::string& flag) const { return flags_.contains(flag); }
  const std::string& text(const std::string& flag) const { return flags_.at(flag); }

  /// The model, the compile options, the budget and the timing options.
  Arguments arguments() const;
  /// Those of --shapes, or else of --optShapes.
  Shapes run_shapes() const { return shapes(has("shapes") ? "shapes" : "optShapes"); }
  std::vector<double> percentiles() const;
  /// Reads NAME:VALUE,NAME:VALUE. A name that holds a colon or a comma may be in single quotes.
  std::map<std::string, std::string> pairs(const std::string& flag) const;
  /// Throws UsageError unless the flag is absent, or lists the types and layout that the ports have.
  void check_formats(const std::string& flag, const std::vector<PortInfo>& ports) const;

 private:
  double number(const std::string& flag, double fallback, double least, double most) const;
  Shapes shapes(const std::string& flag) const;
  std::string device() const;
  std::string precision() const;

  std::map<std::string, std::string> flags_;
};

}  // namespace snugrt::cli
