#include "signals.h"

#include <atomic>
#include <csignal>

namespace snugrt::cli {
namespace {

std::atomic<int> arrived = 0;

void note(int signal) { arrived = signal; }

}  // namespace

HeldSignals::HeldSignals() {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    previous_handlers_[signal] = std::signal(signal, note);
    // A shell's background job ignores SIGINT, as nohup's does SIGHUP, and must go on doing so.
    if (previous_handlers_[signal] == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

HeldSignals::~HeldSignals() {
  for (const auto& [signal, handler] : previous_handlers_) std::signal(signal, handler);
  if (const int signal = arrived.exchange(0)) std::raise(signal);
}

void HeldSignals::check() const {
  if (arrived != 0) throw Interrupted();
}

}  // namespace snugrt::cli
