#pragma once

#include <memory>
#include <optional>
#include <string>

#include "service.h"

namespace snugrt::server {

struct HttpRequest {
  std::string method;
  std::string path;
  std::optional<std::string> json_length;  ///< The header Inference-Header-Content-Length.
  std::string encoding;                    ///< Content-Encoding.
  bool from_browser = false;               ///< It has an Origin.
  std::shared_ptr<const std::string> body;
};

struct HttpAnswer {
  Status status = Status::Ok;
  std::string body;
  const char* content_type = "application/json";
  std::optional<std::size_t> json_length;
};

/// The way back to one client. Thread-safe, and harmless after the client has left.
class HttpExchange {
 public:
  virtual ~HttpExchange() = default;

  virtual void answer(HttpAnswer answer) = 0;
  /// In place of that, server-sent events.
  virtual void send_event(const std::string& data, bool last) = 0;
  virtual bool is_streaming() const = 0;
  virtual bool has_left() const = 0;
  /// See Admission::Ticket::claim.
  virtual void claim(std::int64_t bytes) = 0;
};

/// Throws Failure if it is above the limit.
void check_request_size(std::uint64_t bytes, const Options& options);

/// Answers now or later, and never throws.
void route(Service& service, HttpRequest request, const std::shared_ptr<HttpExchange>& exchange);

}  // namespace snugrt::server
