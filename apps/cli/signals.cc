#include "signals.h"

#include <atomic>
#include <csignal>

namespace snugrt::cli {
namespace {

std::atomic<int> arrived = 0;

void note(int signal) { arrived = signal; }

}  // namespace

HeldSignals::HeldSignals() : interrupt_(std::signal(SIGINT, note)), terminate_(std::signal(SIGTERM, note)) {
  // A shell's background job ignores SIGINT, and must go on doing so.
  if (interrupt_ == SIG_IGN) std::signal(SIGINT, SIG_IGN);
  if (terminate_ == SIG_IGN) std::signal(SIGTERM, SIG_IGN);
}

HeldSignals::~HeldSignals() {
  std::signal(SIGINT, interrupt_);
  std::signal(SIGTERM, terminate_);
  if (const int signal = arrived.exchange(0)) std::raise(signal);
}

void HeldSignals::check() const {
  if (arrived != 0) throw Interrupted();
}

}  // namespace snugrt::cli
