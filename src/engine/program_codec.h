#pragma once

#include <cstddef>
#include <span>

#include "base/bytes.h"
#include "base/hash.h"
#include "engine/program.h"

namespace snugrt::engine {

/// Only the build that wrote these bytes reads them, so they follow program.h and have no schema of their own.
Bytes encode(const Program& program);
/// The result does not point into `bytes`. Throws Error if they are malformed, or name more than the model's `weights`.
Program decode_program(std::span<const std::byte> bytes, std::size_t weights);

/// Equal for programs that differ only in names and messages.
Digest digest_of_behaviour(const Program& program);

}  // namespace snugrt::engine
