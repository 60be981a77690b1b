#pragma once

#include "snugrt/progress.h"

namespace snugrt::apps {

/// While it lives, long work on this thread shows its progress on a terminal.
class ShownProgress {
  ProgressMeter meter_;
  ProgressScope scope_{[this](const Progress& progress) { meter_.show(progress); }};
};

}  // namespace snugrt::apps
