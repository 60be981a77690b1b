// HTTP connections, on libmicrohttpd. A connection is suspended while a model works, so a few threads serve them all.

#include <microhttpd.h>
#include <netdb.h>
#include <poll.h>
#include <sched.h>

#include <algorithm>
#include <cstring>

#include "http_routes.h"
#include "json.h"

namespace snugrt::server {
namespace {

int socket_of(MHD_Connection* connection) {
  return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

Watchdog::Alarm& alarm_of(MHD_Connection* connection) {
  return *static_cast<Watchdog::Alarm*>(
      MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context);
}

class Exchange final : public HttpExchange, public std::enable_shared_from_this<Exchange> {
 public:
  Exchange(Service& service, MHD_Connection* connection) : service_(service), connection_(connection) {}

  /// The headers have come.
  MHD_Result begin(std::string_view path) {
    alarm_of(connection_).set();
    const auto length = std::strtoull(header("Content-Length").value_or("0").c_str(), nullptr, 10);
    try {
      if (path != "/v2/health/live") ticket_.emplace(service_.admission);
      check_request_size(length, service_.options);
      body_.reserve(length + kJsonPadding);
    } catch (const std::exception&) {
      refuse_body();
      // Most clients read nothing until they have sent all, so a body is taken and dropped, within reason.
      constexpr std::uint64_t kWorthDropping = 256 << 20;
      if (length > service_.options.max_request_bytes + kWorthDropping || header("Expect")) return respond();
    }
    return MHD_YES;
  }

  void receive(std::string_view piece) {
    if (dispatched_) return;
    try {
      check_request_size(body_.size() + piece.size(), service_.options);
      claim(static_cast<std::int64_t>(body_.size() + piece.size()));
      body_ += piece;
    } catch (const std::exception&) {
      refuse_body();
    }
  }

  /// All of the request has come. It is called again when the connection resumes.
  MHD_Result complete(const char* method, const char* path) {
    if (!std::exchange(dispatched_, true)) {
      alarm_of(connection_).clear();
      route(service_,
            {method, path, header("Inference-Header-Content-Length"), header("Content-Encoding").value_or(""),
             header("Origin").has_value(), std::make_shared<const std::string>(std::move(body_))},
            shared_from_this());
    }
    return respond();
  }

  /// The connection has finished with it, in whatever way.
  void detach() {
    alarm_of(connection_).set();
    const std::lock_guard lock(mutex_);
    connection_ = nullptr;
  }

  void answer(HttpAnswer answer) override {
    if (ticket_) ticket_->hold(std::ssize(answer.body));
    const std::lock_guard lock(mutex_);
    answer_ = std::move(answer);
    resume();
  }

  void send_event(const std::string& data, bool last) override {
    const std::lock_guard lock(mutex_);
    if (!std::exchange(streaming_, true)) answer_ = {.content_type = "text/event-stream"};
    answer_->body += "data: " + data + "\n\n";
    ended_ = last;
    if (last && connection_ != nullptr) alarm_of(connection_).set();
    resume();
  }

  bool is_streaming() const override {
    const std::lock_guard lock(mutex_);
    return streaming_;
  }

  bool has_left() const override {
    const std::lock_guard lock(mutex_);
    if (connection_ == nullptr) return true;
    pollfd watched{socket_of(connection_), POLLRDHUP};  // The library does not watch a suspended connection.
    return poll(&watched, 1, 0) > 0;
  }

  void claim(std::int64_t bytes) override {
    if (!ticket_) refuse(Status::Invalid, "this path takes no body");
    ticket_->claim(bytes);
  }

 private:
  std::optional<std::string> header(const char* name) const {
    const char* value = MHD_lookup_connection_value(connection_, MHD_HEADER_KIND, name);
    return value == nullptr ? std::nullopt : std::optional<std::string>(value);
  }

  /// For the exception that is being handled.
  void refuse_body() {
    const Failure failure = Failure::current();
    dispatched_ = true;
    std::string().swap(body_);
    answer({failure.status(), write_failure(failure)});
  }

  // These two need the mutex held.
  void suspend() {
    suspended_ = true;
    MHD_suspend_connection(connection_);
  }
  void resume() {
    if (std::exchange(suspended_, false)) MHD_resume_connection(connection_);
  }

  MHD_Result respond() {
    constexpr std::size_t kEventBytes = 4096;
    const std::lock_guard lock(mutex_);
    if (!answer_) {
      suspend();
      return MHD_YES;
    }
    MHD_Response* response =
        streaming_
            ? MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, kEventBytes, read_events, this, nullptr)
            : MHD_create_response_from_buffer(answer_->body.size(), answer_->body.data(), MHD_RESPMEM_PERSISTENT);
    if (response == nullptr) return MHD_NO;
    if (!streaming_) alarm_of(connection_).set();
    MHD_add_response_header(response, "Content-Type", answer_->content_type);
    if (const auto length = answer_->json_length) {
      MHD_add_response_header(response, "Inference-Header-Content-Length", std::to_string(*length).c_str());
    }
    const MHD_Result queued = MHD_queue_response(connection_, static_cast<unsigned>(answer_->status), response);
    MHD_destroy_response(response);
    return queued;
  }

  static ssize_t read_events(void* exchange, std::uint64_t /*position*/, char* to, std::size_t room) {
    Exchange& self = *static_cast<Exchange*>(exchange);
    const std::lock_guard lock(self.mutex_);
    const std::size_t bytes = self.answer_->body.copy(to, room);
    self.answer_->body.erase(0, bytes);
    if (bytes == 0 && self.ended_) return MHD_CONTENT_READER_END_OF_STREAM;
    if (bytes == 0) self.suspend();
    return static_cast<ssize_t>(bytes);
  }

  Service& service_;
  std::optional<Admission::Ticket> ticket_;
  std::string body_;
  bool dispatched_ = false;

  mutable std::mutex mutex_;
  MHD_Connection* connection_;
  std::optional<HttpAnswer> answer_;
  bool suspended_ = false;
  bool streaming_ = false;
  bool ended_ = false;
};

using Held = std::shared_ptr<Exchange>;

MHD_Result on_request(void* service, MHD_Connection* connection, const char* path, const char* method,
                      const char* /*version*/, const char* data, std::size_t* size, void** state) try {
  if (*state == nullptr) {
    *state = new Held(std::make_shared<Exchange>(*static_cast<Service*>(service), connection));
    return (*static_cast<Held*>(*state))->begin(path);
  }
  Exchange& exchange = **static_cast<Held*>(*state);
  if (*size == 0) return exchange.complete(method, path);
  exchange.receive({data, std::exchange(*size, 0)});
  return MHD_YES;
} catch (const std::bad_alloc&) {
  return MHD_NO;
}

void on_request_end(void* /*unused*/, MHD_Connection* /*connection*/, void** state,
                    MHD_RequestTerminationCode /*how*/) {
  const std::unique_ptr<Held> held(static_cast<Held*>(std::exchange(*state, nullptr)));
  if (held) (*held)->detach();
}

void on_connection(void* service, MHD_Connection* connection, void** state, MHD_ConnectionNotificationCode event) {
  if (event == MHD_CONNECTION_NOTIFY_CLOSED) return delete static_cast<Watchdog::Alarm*>(*state);
  auto* alarm = new Watchdog::Alarm(static_cast<Service*>(service)->watchdog,
                                    [socket = socket_of(connection)] { shutdown(socket, SHUT_RDWR); });
  alarm->set();
  *state = alarm;
}

class HttpListener final : public Listener {
 public:
  explicit HttpListener(Service& service) {
    constexpr unsigned kMostConnections = 4096;
    constexpr std::size_t kBufferBytes = 64 << 10;  // For each connection. It also limits the headers.
    const Options& options = service.options;
    const std::string name = address_of(options.host, options.http_port);
    const addrinfo wanted{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    require(getaddrinfo(options.host.c_str(), std::to_string(options.http_port).c_str(), &wanted, &found) == 0,
            "the host must be an IP address, such as 127.0.0.1 or 0.0.0.0, not '{}'", options.host);
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> address(found, freeaddrinfo);
    cpu_set_t usable{};
    sched_getaffinity(0, sizeof usable, &usable);
    const unsigned threads = std::clamp(CPU_COUNT(&usable) / 2, 2, 8);
    const unsigned flags = MHD_USE_EPOLL_INTERNAL_THREAD | MHD_ALLOW_SUSPEND_RESUME |
                           (address->ai_family == AF_INET6 ? MHD_USE_DUAL_STACK : MHD_NO_FLAG);
    // clang-format off
    daemon_ = MHD_start_daemon(flags, 0, nullptr, nullptr, on_request, &service,
                               MHD_OPTION_SOCK_ADDR, address->ai_addr,
                               MHD_OPTION_THREAD_POOL_SIZE, threads,
                               MHD_OPTION_CONNECTION_LIMIT, kMostConnections,
                               MHD_OPTION_CONNECTION_MEMORY_LIMIT, kBufferBytes,
                               MHD_OPTION_NOTIFY_CONNECTION, on_connection, &service,
                               MHD_OPTION_NOTIFY_COMPLETED, on_request_end, nullptr,
                               MHD_OPTION_END);
    // clang-format on
    require(daemon_ != nullptr, "cannot listen for HTTP on {}: {}", name, std::strerror(errno));
    port_ = options.http_port != 0 ? options.http_port : MHD_get_daemon_info(daemon_, MHD_DAEMON_INFO_BIND_PORT)->port;
  }
  HttpListener(const HttpListener&) = delete;
  HttpListener& operator=(const HttpListener&) = delete;
  ~HttpListener() override { MHD_stop_daemon(daemon_); }

  int port() const override { return port_; }

 private:
  MHD_Daemon* daemon_ = nullptr;
  int port_ = 0;
};

}  // namespace

std::unique_ptr<Listener> listen_for_http(Service& service) { return std::make_unique<HttpListener>(service); }

}  // namespace snugrt::server
