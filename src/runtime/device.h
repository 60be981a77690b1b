#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/program.h"
#include "memory/device_memory.h"

namespace snugrt::runtime {

/// A queue of work: a CUstream, where null is the legacy default stream.
using Stream = void*;

/// One Launch, resolved for a run. Any extent may be zero, and a buffer of no bytes may have any address.
struct Call {
  int launch = 0;                            ///< A position in the list given to Device::load.
  std::span<std::byte* const> buffers;       ///< The addresses of Launch::buffers.
  std::span<const std::int64_t> parameters;  ///< The values of Launch::parameters.
  std::span<const std::int64_t> sizes;       ///< The bytes that each of the buffers really holds.
};

/// A run of calls made cheap to repeat: a CUDA graph. The executor keeps one for each set of shapes that recurs,
/// and uses it from one thread at a time. It may be destroyed while a replay is in flight.
class Recording {
 public:
  virtual ~Recording() = default;

  /// Call `position` now has other addresses (a caller's fresh inputs or outputs); its parameters are as before.
  /// Replays already queued must not see the change.
  virtual void update(int position, const Call& call) = 0;
  virtual void replay(Stream stream) = 0;
};

/// A program's code, loaded on a device. Thread-safe. It is destroyed after its recordings, on an idle device.
///
/// `fault` comes from Device::allocate_host. A kernel that meets an index out of range stores its Program::faults
/// position, plus one, there. The executor clears and reads it.
class Executable {
 public:
  virtual ~Executable() = default;

  /// Queues the calls in order. It keeps none of the spans.
  virtual void run(std::span<const Call> calls, Stream stream, std::uint32_t* fault) const = 0;
  /// Runs nothing, and disturbs no other thread's work. Null if the device gains nothing by it. The spans stay valid,
  /// and are kept current, for as long as the recording is used.
  virtual std::unique_ptr<Recording> record(std::span<const Call> /*calls*/, std::uint32_t* /*fault*/) const {
    return nullptr;
  }
  /// Runs the calls once, and gives the seconds that each adds to the run. A device whose kernels do not overlap runs
  /// nothing and gives an empty list: its calls are timed between events.
  virtual std::vector<double> time(std::span<const Call> /*calls*/, Stream /*stream*/, std::uint32_t* /*fault*/) const {
    return {};
  }
};

/// A point in a stream. One that was never recorded counts as reached.
class Event {
 public:
  virtual ~Event() = default;

  virtual void record(Stream stream) = 0;
  /// Work queued on `stream` from now on starts after the point last recorded. It does not block the host.
  virtual void hold(Stream stream) = 0;
  /// Blocks the host until the point is reached.
  virtual void wait() = 0;
  /// Both events are timed, and have been reached.
  virtual double seconds_since(const Event& start) const = 0;
};

/// One processor and its memory. Every method may be called from any thread, and leaves that thread's own CUDA context
/// as it found it. There is one of each in a process, never destroyed. Failures throw Error.
class Device : public memory::DeviceMemory {
 public:
  /// "cpu", "cuda:0", ...
  virtual std::string name() const = 0;
  /// Such as "NVIDIA H100 80GB HBM3".
  virtual std::string description() const = 0;
  /// The Target::name() of the programs that it runs.
  virtual std::string target() const = 0;
  /// Its addresses are the host's, and its work is done when the call that queues it returns.
  virtual bool is_host() const = 0;

  /// `launches` are all of the program's, in pre-order. Both arguments outlive the result.
  virtual std::unique_ptr<Executable> load(const engine::Program& program,
                                           std::span<const engine::Launch* const> launches) = 0;

  /// Page-locked host memory that kernels can write at the same address.
  virtual std::byte* allocate_host(std::int64_t bytes) = 0;
  virtual void free_host(std::byte* address, std::int64_t bytes) noexcept = 0;

  /// Queues a copy. Either side may be host or device memory. A source in pageable host memory may be reused as soon
  /// as this returns; a host destination is ready after synchronize.
  virtual void copy(std::byte* to, const std::byte* from, std::int64_t bytes, Stream stream) = 0;

  /// It does not synchronise with the legacy default stream.
  virtual Stream create_stream() = 0;
  /// Work still queued on it goes on.
  virtual void destroy_stream(Stream stream) noexcept = 0;
  /// Throws Error if no run can be queued on a caller's stream, and leaves the stream as it was.
  virtual void check_stream(Stream /*stream*/) const {}
  virtual void synchronize(Stream stream) = 0;
  virtual std::unique_ptr<Event> create_event(bool timed) = 0;

  /// Drops what the device keeps only for speed, such as its buffers for uploads.
  virtual void trim() {}
  /// See snugrt::shrink_gpu_context.
  virtual void shrink_context() {}
};

}  // namespace snugrt::runtime
