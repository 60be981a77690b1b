#include "base/hash.h"

#include <fmt/core.h>

#include <array>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace snugrt {

std::string Digest::hex() const { return fmt::format("{:016x}{:016x}", high, low); }

Digest digest_of(std::span<const std::byte> bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.low64, hash.high64};
}

Hasher& Hasher::add(const Digest& digest) {
  const std::array both{state_, digest};
  state_ = digest_of(std::as_bytes(std::span(both)));
  return *this;
}

}  // namespace snugrt
