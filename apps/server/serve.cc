// The server's life: load, listen, look after it, drain.

#include <malloc.h>
#include <sys/resource.h>

#include <atomic>
#include <csignal>
#include <cstdio>

#include "service.h"
#include "snugrt/memory.h"

namespace snugrt::server {
namespace {

using namespace std::chrono_literals;

std::atomic<bool> stop_asked = false;

void prepare_process() {
  // With an arena for each of many threads, freed requests would pile up where no other thread can use them.
  mallopt(M_ARENA_MAX, 1);
  // Fresh pages for each large request and answer cost more than its copies. look_after returns these.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  std::signal(SIGPIPE, SIG_IGN);
}

/// A second signal ends the process at once.
void catch_first_signal() {
  struct sigaction action{};
  action.sa_handler = [](int) { stop_asked = true; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

void announce(const Options& options, const Listener& http, const Listener& grpc) {
  const std::string device = DeviceId::parse(options.compile.device).name();
  const std::string http_address = address_of(options.host, http.port());
  const std::string grpc_address = address_of(options.host, grpc.port());
  if (options.json) {
    fmt::print(R"({{"device":"{}","http":"{}","grpc":"{}"}})"
               "\n",
               device, http_address, grpc_address);
  } else {
    fmt::print("Serving on {}: HTTP at {}, gRPC at {}\n", device, http_address, grpc_address);
  }
  std::fflush(stdout);
}

void look_after(Service& service) {
  constexpr auto kIdleTime = 10s;
  std::int64_t work_done = 0;
  auto trim_at = Clock::time_point::max();
  for (; !stop_asked; std::this_thread::sleep_for(50ms)) {
    service.watchdog.expire_overdue();
    std::int64_t count = service.admission.load().claims;
    service.repository.for_each_model({}, [&](const Model& model) { count += model.statistics().runs; });
    if (std::exchange(work_done, count) != count) trim_at = Clock::now() + kIdleTime;
    if (Clock::now() > trim_at) {
      trim(service.options.compile.device);
      trim("cpu");
      trim_at = Clock::time_point::max();
    }
  }
}

void drain(Service& service) {
  service.admission.drain();
  service.repository.for_each_model({}, [](Model& model) { model.hurry(); });
  note("stopping, once {} open requests are answered", service.admission.load().requests);
  for (; service.admission.load().requests > 0; std::this_thread::sleep_for(5ms)) service.watchdog.expire_overdue();
}

}  // namespace
}  // namespace snugrt::server

void snugrt_serve(const snugrt::server::Options& options) {
  using namespace snugrt::server;
  prepare_process();
  Service service(options);
  const std::unique_ptr<Listener> http = listen_for_http(service);
  const std::unique_ptr<Listener> grpc = listen_for_grpc(service);
  catch_first_signal();
  announce(options, *http, *grpc);
  look_after(service);
  drain(service);
}
