#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "snugrt/options.h"

namespace snugrt::server {

/// See docs/server.md.
struct Options {
  std::string repository;
  std::vector<std::string> models;  ///< Those to load at the start. Empty means all.
  CompileOptions compile;

  std::string host = "127.0.0.1";
  int http_port = 8000;
  int grpc_port = 8001;
  bool json = false;  ///< How to announce the ports.

  int max_batch_size = 32;
  int max_queue_size = 256;
  std::int64_t max_request_bytes = std::int64_t{64} << 20;
  std::int64_t max_pending_bytes = std::int64_t{512} << 20;
  double timeout_seconds = 30;

  std::chrono::microseconds timeout() const {
    return std::chrono::duration_cast<std::chrono::microseconds>(std::chrono::duration<double>(timeout_seconds));
  }
};

}  // namespace snugrt::server

/// The module's one entry. It returns once a SIGINT or SIGTERM has come and the accepted requests are answered.
extern "C" SNUGRT_API void snugrt_serve(const snugrt::server::Options& options);
