#pragma once

namespace snugrt::apps {

/// What one of TensorRT's builder optimisation levels, from 0 to 5, means here.
inline double tuning_seconds_at(double level) { return level > 4 ? 300 : level > 3 ? 60 : 0; }

}  // namespace snugrt::apps
