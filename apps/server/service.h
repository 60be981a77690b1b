#pragma once

#include <memory>

#include "admission.h"
#include "options.h"
#include "record.h"
#include "repository.h"
#include "watchdog.h"

namespace snugrt::server {

/// All that the two protocols share. Thread-safe.
struct Service {
  explicit Service(const Options& options)
      : options(options), admission(options.max_pending_bytes), watchdog(options.timeout()), repository(options) {}

  Record server_metadata() const;
  bool is_ready(const ModelId& id) const;
  Record model_metadata(const ModelId& id) const;
  Record model_config(const ModelId& id) const;
  /// Of every model, if the name is empty.
  Record model_statistics(const ModelId& id) const;
  std::vector<Record> index(bool only_ready) const;
  /// In Prometheus's text format.
  std::string metrics() const;

  const Options& options;
  Admission admission;
  Watchdog watchdog;
  Repository repository;
};

/// A port that takes requests until it is destroyed, which waits for nothing that a client does.
class Listener {
 public:
  virtual ~Listener() = default;
  virtual int port() const = 0;
};

/// Both throw Error if the address cannot be had.
std::unique_ptr<Listener> listen_for_http(Service& service);
std::unique_ptr<Listener> listen_for_grpc(Service& service);

/// "127.0.0.1:8000", "[::1]:8000"
inline std::string address_of(const std::string& host, int port) {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port) : fmt::format("[{}]:{}", host, port);
}

}  // namespace snugrt::server
