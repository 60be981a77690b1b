#include "admission.h"

#include "failure.h"
#include "snugrt/memory.h"

namespace snugrt::server {

Admission::Ticket::Ticket(Admission& admission) : admission_(admission) {
  const std::lock_guard lock(admission_.mutex_);
  if (admission_.load_.draining) refuse(Status::Unavailable, "the server is shutting down");
  ++admission_.load_.requests;
}

Admission::Ticket::~Ticket() {
  const std::lock_guard lock(admission_.mutex_);
  --admission_.load_.requests;
  admission_.load_.bytes -= bytes_;
}

void Admission::Ticket::claim(std::int64_t bytes) {
  const std::lock_guard lock(admission_.mutex_);
  const std::int64_t others = admission_.load_.bytes - bytes_;
  if (bytes > bytes_ && others > 0 && others + bytes > admission_.limit_bytes_) {
    ++admission_.load_.refusals;
    refuse(Status::Unavailable, "the server is overloaded: other requests hold {} of the {} allowed",
           format_bytes(others), format_bytes(admission_.limit_bytes_));
  }
  admission_.load_.claims += bytes > 0 ? 1 : 0;
  admission_.load_.bytes = others + bytes;
  bytes_ = bytes;
}

void Admission::Ticket::hold(std::int64_t bytes) {
  const std::lock_guard lock(admission_.mutex_);
  admission_.load_.bytes += bytes - bytes_;
  bytes_ = bytes;
}

Admission::Load Admission::load() const {
  const std::lock_guard lock(mutex_);
  return load_;
}

void Admission::drain() {
  const std::lock_guard lock(mutex_);
  load_.draining = true;
}

}  // namespace snugrt::server
