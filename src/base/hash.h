#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace snugrt {

/// A 128-bit hash (XXH3), the same in every process. Wide enough to stand for its input; no defence against forgery.
struct Digest {
  std::uint64_t low = 0;
  std::uint64_t high = 0;

  /// 32 hexadecimal digits.
  std::string hex() const;
  friend auto operator<=>(const Digest&, const Digest&) = default;
};

Digest digest_of(std::span<const std::byte> bytes);
inline Digest digest_of(std::string_view text) { return digest_of(std::as_bytes(std::span(text))); }

/// Hashes a list of fields. Their boundaries count: ("ab", "c") and ("a", "bc") differ.
class Hasher {
 public:
  Hasher& add(const Digest& digest);
  Hasher& add(std::span<const std::byte> bytes) { return add(digest_of(bytes)); }
  Hasher& add(std::string_view text) { return add(digest_of(text)); }
  Hasher& add(std::int64_t value) { return add(Digest{static_cast<std::uint64_t>(value), 0}); }
  Digest digest() const { return state_; }

 private:
  Digest state_;
};

}  // namespace snugrt
