#pragma once

#include <stdexcept>

#define SNUGRT_API __attribute__((visibility("default")))

namespace snugrt {

/// Every failure that SnugRT reports. The message names the cause.
class SNUGRT_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A load or a run that does not fit the budget or the device. Everything stays usable.
class SNUGRT_API OutOfBudget : public Error {
 public:
  using Error::Error;
};

}  // namespace snugrt
