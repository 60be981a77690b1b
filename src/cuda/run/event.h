#pragma once

#include "cuda/run/driver.h"
#include "runtime/device.h"

namespace snugrt::cuda {

class Event final : public runtime::Event {
 public:
  Event(CUcontext context, bool timed);
  ~Event() override;
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  void record(runtime::Stream stream) override;
  void hold(runtime::Stream stream) override;
  void wait() override;
  double seconds_since(const runtime::Event& start) const override;

 private:
  CUcontext context_;
  CUevent event_ = nullptr;
};

}  // namespace snugrt::cuda
