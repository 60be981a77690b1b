#include "cuda/run/uploader.h"

#include <algorithm>
#include <cstring>

namespace snugrt::cuda {

Uploader::Uploader(CUcontext context) : sent_{Event(context, false), Event(context, false)} {
  SNUGRT_CU(cuMemHostAlloc, &pieces_, sent_.size() * kPieceBytes, 0);
}

// Freeing waits for the copies in flight.
Uploader::~Uploader() { driver().cuMemFreeHost(pieces_); }

void Uploader::upload(std::byte* to, const std::byte* from, std::int64_t bytes, CUstream stream) {
  for (std::int64_t done = 0; done < bytes; done += kPieceBytes, next_ ^= 1) {
    const std::int64_t size = std::min(kPieceBytes, bytes - done);
    std::byte* const piece = static_cast<std::byte*>(pieces_) + next_ * kPieceBytes;
    sent_[next_].wait();
    std::memcpy(piece, from + done, size);
    SNUGRT_CU(cuMemcpyAsync, device_address(to + done), device_address(piece), size, stream);
    sent_[next_].record(stream);
  }
}

}  // namespace snugrt::cuda
