#pragma once

#include <cstddef>
#include <cstdint>

namespace snugrt {

/// Address space with no memory behind it, aligned for huge pages. Throws OutOfBudget if there is none.
std::byte* reserve_addresses(std::int64_t bytes);
void release_addresses(std::byte* address, std::int64_t bytes) noexcept;

/// Makes whole pages of a reservation usable. False if the system refuses.
bool commit_pages(std::byte* address, std::int64_t bytes);
/// Gives the pages back to the system at once, and keeps their addresses.
void decommit_pages(std::byte* address, std::int64_t bytes) noexcept;

}  // namespace snugrt
