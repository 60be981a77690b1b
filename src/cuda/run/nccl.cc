#include "cuda/run/nccl.h"

#include <array>

#include "base/error.h"
#include "base/shared_library.h"
#include "cuda/run/driver.h"

namespace snugrt::cuda {
namespace {

// From the binary interface of NCCL 2.
using UniqueId = std::array<std::byte, 128>;
constexpr int kFloat32 = 7;
constexpr int kSum = 0;

const SharedLibrary& library() {
  static const auto* const nccl = new SharedLibrary("libnccl.so.2", "tensor parallelism between GPUs needs NCCL");
  return *nccl;
}

template <typename... Args>
void call(const char* name, Args... args) {
  const int status = library().function<int(Args...)>(name)(args...);
  if (status != 0) fail("{} failed: {}", name, library().function<const char*(int)>("ncclGetErrorString")(status));
}

}  // namespace

std::int64_t bus_address(int ordinal) {
  CUdevice device = 0;
  SNUGRT_CU(cuDeviceGet, &device, ordinal);
  std::int64_t address = 0;
  for (const auto part :
       {CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID}) {
    int value = 0;
    SNUGRT_CU(cuDeviceGetAttribute, &value, part, device);
    address = address * 256 + value;
  }
  return address;
}

void Nccl::load() { library(); }

Nccl::Nccl(int ordinal, int rank, int ranks, const std::function<void(std::span<std::byte>)>& share)
    : ordinal_(ordinal) {
  const CurrentContext current(primary_context(ordinal_));
  UniqueId id{};
  if (rank == 0) call("ncclGetUniqueId", &id);
  share(id);
  call("ncclCommInitRank", &communicator_, ranks, id, rank);
}

Nccl::~Nccl() {
  const CurrentContext current(primary_context(ordinal_));
  library().function<int(void*)>("ncclCommDestroy")(communicator_);
}

void Nccl::sum(const float* parts, float* totals, std::int64_t count, runtime::Stream stream) const {
  const CurrentContext current(primary_context(ordinal_));
  call("ncclAllReduce", parts, totals, static_cast<std::size_t>(count), kFloat32, kSum, communicator_, stream);
}

}  // namespace snugrt::cuda
