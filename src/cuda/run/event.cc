#include "cuda/run/event.h"

namespace snugrt::cuda {

Event::Event(CUcontext context, bool timed) : context_(context) {
  const CurrentContext current(context_);
  SNUGRT_CU(cuEventCreate, &event_, timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING);
}

Event::~Event() {
  const CurrentContext current(context_);
  driver().cuEventDestroy(event_);
}

void Event::record(runtime::Stream stream) {
  const CurrentContext current(context_);
  SNUGRT_CU(cuEventRecord, event_, static_cast<CUstream>(stream));
}

void Event::hold(runtime::Stream stream) {
  const CurrentContext current(context_);
  SNUGRT_CU(cuStreamWaitEvent, static_cast<CUstream>(stream), event_, 0);
}

void Event::wait() {
  const CurrentContext current(context_);
  SNUGRT_CU(cuEventSynchronize, event_);
}

double Event::seconds_since(const runtime::Event& start) const {
  const CurrentContext current(context_);
  float milliseconds = 0;
  SNUGRT_CU(cuEventElapsedTime, &milliseconds, static_cast<const Event&>(start).event_, event_);
  return milliseconds * 1e-3;
}

}  // namespace snugrt::cuda
