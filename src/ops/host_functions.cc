#include "ops/host_functions.h"

#include "ops/detection.h"
#include "ops/random.h"

namespace snugrt::ops {

void register_host_functions() {
  register_suppression_function();
  register_entropy_function();
}

}  // namespace snugrt::ops
