#include "generate/ranks.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <set>
#include <vector>

#include "base/error.h"
#include "base/mix.h"
#include "base/process.h"
#include "base/shared_library.h"

namespace snugrt::generate {
namespace {

/// The part of Open MPI's binary interface, the same from version 3 to 5, that is needed. Its handles are pointers.
/// A call that fails ends the job, as is MPI's default.
struct Mpi {
  using Handle = void*;
  static constexpr int kThreadMultiple = 3;
  static constexpr int kLongestName = 256;
  static constexpr std::intptr_t kInPlace = 1;

  SharedLibrary library{"libmpi.so.40", "tensor parallelism needs Open MPI"};
  Handle object(const char* name) const { return library.function<void>(name); }

  Handle world = object("ompi_mpi_comm_world");
  Handle byte = object("ompi_mpi_byte");
  Handle int64 = object("ompi_mpi_int64_t");
  Handle float32 = object("ompi_mpi_float");
  Handle minimum = object("ompi_mpi_op_min");
  Handle sum = object("ompi_mpi_op_sum");

  template <typename... Args>
  void call(const char* name, Args... args) const {
    const int status = library.function<int(Args...)>(name)(args...);
    check(status == 0, "{} failed with error {}", name, status);
  }
};

std::atomic<int> open_groups = 0;

// Finalising waits for the other ranks. A process that fails, or leaves them mid-way, does not: mpirun then ends the
// job.
void finalize(int status, void* api) {
  if (status == 0 && open_groups == 0 && !is_forked_child()) static_cast<const Mpi*>(api)->call("MPI_Finalize");
}

const Mpi& mpi() {
  static const Mpi* const api = [] {
    auto* loaded = new Mpi;  // MPI cannot be started twice, so it is never unloaded.
    int started = 0;
    int threading = 0;
    loaded->call("MPI_Initialized", &started);
    if (started == 0) {
      loaded->call("MPI_Init_thread", static_cast<int*>(nullptr), static_cast<char***>(nullptr), Mpi::kThreadMultiple,
                   &threading);
      on_exit(finalize, loaded);
    }
    loaded->call("MPI_Query_thread", &threading);
    check(threading == Mpi::kThreadMultiple, "tensor parallelism needs MPI to be started with MPI_THREAD_MULTIPLE");
    return loaded;
  }();
  return *api;
}

int launcher_value(const char* name, int fallback) {
  const std::string text = environment_variable(name);
  return text.empty() ? fallback : std::stoi(text);
}

}  // namespace

Ranks::Ranks(bool join) {
  if (!join || launcher_value("OMPI_COMM_WORLD_SIZE", 1) == 1) return;
  mpi().call("MPI_Comm_dup", mpi().world, &communicator_);
  mpi().call("MPI_Comm_rank", communicator_, &rank_);
  mpi().call("MPI_Comm_size", communicator_, &count_);
  ++open_groups;
}

Ranks::~Ranks() {
  if (communicator_ == nullptr) return;
  mpi().library.function<int(void**)>("MPI_Comm_free")(&communicator_);
  --open_groups;
}

int Ranks::local_rank() { return launcher_value("OMPI_COMM_WORLD_LOCAL_RANK", 0); }

void Ranks::least(std::span<std::int64_t> values) const {
  if (count_ == 1 || values.empty()) return;
  mpi().call("MPI_Allreduce", Mpi::kInPlace, values.data(), static_cast<int>(values.size()), mpi().int64, mpi().minimum,
             communicator_);
}

bool Ranks::all(bool condition) const {
  std::int64_t value = condition ? 1 : 0;
  least({&value, 1});
  return value != 0;
}

bool Ranks::distinct_on_each_machine(std::int64_t value) const {
  std::string machine(Mpi::kLongestName, '\0');
  int length = 0;
  mpi().call("MPI_Get_processor_name", machine.data(), &length);
  std::vector<std::int64_t> values(count_, INT64_MAX);
  values[rank_] = static_cast<std::int64_t>(mix(std::hash<std::string>()(machine.substr(0, length)), value));
  least(values);
  return std::ssize(std::set(values.begin(), values.end())) == count_;
}

void Ranks::sum(const float* parts, float* totals, std::int64_t count) const {
  constexpr std::int64_t kMostAtOnce = 1 << 28;
  for (std::int64_t at = 0; at < count; at += kMostAtOnce) {
    mpi().call("MPI_Allreduce", parts + at, totals + at, static_cast<int>(std::min(count - at, kMostAtOnce)),
               mpi().float32, mpi().sum, communicator_);
  }
}

void Ranks::share(std::span<std::byte> bytes) const {
  if (count_ > 1) mpi().call("MPI_Bcast", bytes.data(), static_cast<int>(bytes.size()), mpi().byte, 0, communicator_);
}

void Ranks::abort(const char* message) const {
  fmt::print(stderr, "snugrt: rank {} of {} failed: {}\n", rank_, count_, message);
  mpi().call("MPI_Abort", communicator_, 1);
  std::abort();
}

}  // namespace snugrt::generate
