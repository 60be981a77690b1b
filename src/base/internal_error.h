#pragma once

#include "snugrt/error.h"

namespace snugrt {

/// A bug in SnugRT, as against a fault in what it was given.
class InternalError : public Error {
 public:
  using Error::Error;
};

}  // namespace snugrt
