#pragma once

#include <exception>
#include <map>

namespace snugrt::cli {

/// Puts off SIGINT, SIGTERM and SIGHUP until it is destroyed, so that a file is finished or removed first.
class HeldSignals {
 public:
  /// Not an Error, so that nothing takes it for a failure to recover from.
  struct Interrupted : std::exception {};

  HeldSignals();
  ~HeldSignals();
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;

  /// Throws Interrupted if one has arrived.
  void check() const;

 private:
  std::map<int, void (*)(int)> previous_handlers_;
};

}  // namespace snugrt::cli
