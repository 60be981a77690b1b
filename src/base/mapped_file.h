#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "base/bytes.h"

namespace snugrt {

/// The whole of a regular file, mapped read-only until the last slice of it goes. Throws Error naming the path and
/// the cause. Replacing or deleting the file afterwards does no harm; writing into it does, see check_unchanged.
Bytes map_file(const std::string& path);
/// The same for what `open` returned for `path`. It takes the descriptor over.
Bytes map_open_file(int descriptor, const std::string& path);

/// `bytes`, kept alive by their file, if they lie in one from map_file.
std::optional<Bytes> share_mapped(std::span<const std::byte> bytes);

/// Takes the pages under `bytes` out of the process's resident memory; a later read brings them back.
/// Does nothing unless `bytes` lies in a file from map_file.
void release_pages(std::span<const std::byte> bytes);

/// Throws Error if `bytes` lies in a file from map_file that has been written to since it was mapped.
void check_unchanged(std::span<const std::byte> bytes);

/// Visits `bytes` in pieces of 8 MiB, with their offsets, and releases the pages of each afterwards.
/// Engine files' checksums depend on that size.
void for_each_piece(std::span<const std::byte> bytes,
                    const std::function<void(std::span<const std::byte> piece, std::size_t offset)>& visit);

}  // namespace snugrt
