#pragma once

#include <exception>

namespace snugrt::cli {

/// Puts off SIGINT and SIGTERM until it is destroyed, so that a file is finished or removed first.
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
  using Handler = void (*)(int);
  Handler interrupt_;
  Handler terminate_;
};

}  // namespace snugrt::cli
