#pragma once

#include <cstdint>
#include <mutex>

namespace snugrt::server {

/// Counts the requests in the server and the bytes that they hold, from first byte in to last byte out. Thread-safe.
class Admission {
 public:
  /// One request's share.
  class Ticket {
   public:
    /// Throws Failure if the server is draining.
    explicit Ticket(Admission& admission);
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket();

    /// Makes the share `bytes`. Throws Failure if that passes the limit while other requests hold some of it.
    void claim(std::int64_t bytes);
    /// Likewise, for bytes that exist already: they only keep later requests out.
    void hold(std::int64_t bytes);

   private:
    Admission& admission_;
    std::int64_t bytes_ = 0;
  };

  struct Load {
    std::int64_t requests = 0;
    std::int64_t bytes = 0;
    std::int64_t refusals = 0;
    std::int64_t claims = 0;  ///< How often memory has been granted.
    bool draining = false;
  };

  explicit Admission(std::int64_t limit_bytes) : limit_bytes_(limit_bytes) {}

  Load load() const;
  void drain();

 private:
  const std::int64_t limit_bytes_;
  mutable std::mutex mutex_;
  Load load_;
};

}  // namespace snugrt::server
