#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace snugrt::generate {

/// The processes that Open MPI's launcher started together, or this one alone. Every rank makes the same calls in the
/// same order, the constructor included. The MPI library is loaded only if there are several.
class Ranks {
 public:
  /// Without `join`, it is alone whatever started it.
  explicit Ranks(bool join);
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  ~Ranks();

  int rank() const { return rank_; }
  int count() const { return count_; }
  /// This process's place among the launcher's on this machine.
  static int local_rank();

  /// Replaces each value by the least that any rank has there.
  void least(std::span<std::int64_t> values) const;
  bool all(bool condition) const;
  bool distinct_on_each_machine(std::int64_t value) const;
  void sum(const float* parts, float* totals, std::int64_t count) const;
  /// Gives every rank the bytes of rank 0.
  void share(std::span<std::byte> bytes) const;
  /// Ends every rank's process, for a failure that would leave the others waiting.
  [[noreturn]] void abort(const char* message) const;

 private:
  void* communicator_ = nullptr;
  int rank_ = 0;
  int count_ = 1;
};

}  // namespace snugrt::generate
