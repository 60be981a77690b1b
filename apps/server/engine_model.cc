#include <condition_variable>
#include <list>
#include <thread>

#include "model.h"
#include "rows.h"
#include "snugrt/memory.h"

namespace snugrt::server {
namespace {

struct Job {
  Tensors inputs;
  std::vector<WantedOutput> wanted;
  Client<InferResult> client;
  Clock::time_point arrival;
  Clock::duration timeout;
};
using Jobs = std::list<Job>;

CompileOptions compile_options(const Source& source) {
  CompileOptions options = source.options.compile;
  options.name = source.label();
  if (!source.config.precision.empty()) options.precision = source.config.precision;
  for (const Port& port : source.config.inputs) {
    Extents shape = port.reshape.value_or(port.shape);
    if (source.config.max_batch_size > 0) shape[0] = *source.config.max_batch_size;
    if (std::count(shape.begin(), shape.end(), -1) == 0) options.shapes[port.name] = shape;
  }
  return options;
}

Engine open_with_room(const Source& source) {
  std::optional<Engine> engine;
  source.residency.use(nullptr, [&] { engine = open(source.path, compile_options(source)); });
  return *engine;
}

class EngineModel final : public Model {
 public:
  explicit EngineModel(const Source& source)
      : Model(source.id),
        config_(source.config),
        max_queue_size_(source.max_queue_size()),
        timeout_(config_.queue_timeout.count() > 0 ? config_.queue_timeout : source.options.timeout()),
        residency_(source.residency),
        tenant_(residency_, open_with_room(source)),
        signature_(signature_of(tenant_.engine(), config_, source.options.max_batch_size)) {
    // One run fills a CPU. On a GPU, a second one's copies overlap with the first one's kernels.
    const std::int64_t workers = config_.instances > 0 ? config_.instances : tenant_.engine().device().is_cpu() ? 1 : 2;
    while (workers_.size() < workers) workers_.emplace_back([this] { work(); });
  }

  ~EngineModel() override {
    const std::lock_guard lock(mutex_);
    closing_ = true;
    changed_.notify_all();
  }

  void hurry() override {
    const std::lock_guard lock(mutex_);
    hurrying_ = true;
    changed_.notify_all();
  }

  const Signature& signature() const override { return signature_; }

  Statistics statistics() const override {
    const std::lock_guard lock(mutex_);
    Statistics now = statistics_;
    now.waiting = std::ssize(queue_);
    now.awake = tenant_.awake();
    now.wakes = tenant_.wakes();
    return now;
  }

  void infer(const InferRequest& request, Client<InferResult> client) override {
    const std::lock_guard lock(mutex_);
    try {
      if (std::ssize(queue_) >= max_queue_size_) {
        refuse(Status::Unavailable, "'{}' is overloaded: {} requests are waiting", id().name, queue_.size());
      }
      const auto timeout = request.timeout.count() > 0 ? std::min(request.timeout, timeout_) : timeout_;
      queue_.push_back({inputs_for(signature_, request), request.outputs, std::move(client), Clock::now(), timeout});
    } catch (const Failure&) {
      statistics_.failures.add({});
      throw;
    }
    changed_.notify_one();
  }

 private:
  void work() {
    for (Jobs jobs; !(jobs = next_batch()).empty(); jobs.clear()) {
      jobs.remove_if([&](Job& job) { return is_stale(job); });
      if (jobs.size() > 1 && run_joined(jobs)) continue;
      for (Job& job : jobs) run_alone(job);
    }
  }

  /// The oldest job, and the later ones that fit beside it.
  std::vector<Jobs::iterator> choose(std::int64_t& rows) {
    std::vector<Jobs::iterator> chosen{queue_.begin()};
    rows = signature_.max_batch_size <= 1 ? signature_.max_batch_size : rows_of(queue_.front().inputs);
    for (auto job = ++queue_.begin(); job != queue_.end() && rows > 0 && rows < signature_.max_batch_size; ++job) {
      const std::int64_t more = rows_of(job->inputs);
      if (more == 0 || more > signature_.max_batch_size - rows || !can_join(queue_.front().inputs, job->inputs))
        continue;
      chosen.push_back(job);
      rows += more;
    }
    return chosen;
  }

  /// Empty once the model is closing and the queue has run out.
  Jobs next_batch() {
    const std::int64_t enough = config_.preferred_batch_size > 0
                                    ? std::min(config_.preferred_batch_size, signature_.max_batch_size)
                                    : signature_.max_batch_size;
    for (std::unique_lock lock(mutex_);;) {
      changed_.wait(lock, [&] { return closing_ || !queue_.empty(); });
      if (queue_.empty()) return {};
      std::int64_t rows = 0;
      const std::vector<Jobs::iterator> chosen = choose(rows);
      const Clock::time_point due = queue_.front().arrival + config_.max_queue_delay;
      if (rows > 0 && rows < enough && !closing_ && !hurrying_ && Clock::now() < due) {
        changed_.wait_until(lock, due);
        continue;
      }
      Jobs batch;
      for (const auto job : chosen) batch.splice(batch.end(), queue_, job);
      if (!queue_.empty()) changed_.notify_one();
      return batch;
    }
  }

  bool is_stale(Job& job) {
    const bool overdue = Clock::now() - job.arrival > job.timeout;
    if (!overdue && !job.client.has_left()) return false;
    fail(job, {Status::TimedOut, overdue ? "the request timed out in the queue" : "the client has left"});
    return true;
  }

  /// Calls `take` with the results. It is part of the engine's use, so they have gone before room is sought again.
  void run(const Tensors& inputs, const std::function<void(const Tensors&)>& take) {
    residency_.use(&tenant_, [&] {
      try {
        take(tenant_.engine().run(inputs));
      } catch (const OutOfBudget&) {
        refuse_if_hopeless(inputs);
        throw;
      }
    });
  }

  /// So that no model sleeps for a run that could not fit even then.
  void refuse_if_hopeless(const Tensors& inputs) const {
    const Engine& engine = tenant_.engine();
    Shapes shapes;
    for (std::size_t i = 0; i < inputs.size(); ++i) shapes[engine.inputs()[i].name] = inputs[i].shape();
    const Plan plan = engine.plan(shapes);
    const std::int64_t needed = plan.peak_bytes - (engine.device().is_cpu() ? plan.input_bytes : 0);
    const MemoryReport memory = memory_report(engine.device().name());
    if (const std::int64_t limit = memory.budget_bytes.value_or(memory.total_bytes); needed > limit) {
      refuse(Status::TooLarge, "this request needs {} on {}, and the limit is {}", format_bytes(needed), memory.device,
             format_bytes(limit));
    }
  }

  /// False, with no one answered, if the run fails: one request's fault must not be the others'.
  bool run_joined(Jobs& jobs) {
    std::vector<const Tensors*> parts;
    for (const Job& job : jobs) parts.push_back(&job.inputs);
    const Clock::time_point start = Clock::now();
    try {
      const Tensors inputs = join_rows(parts);
      run(inputs, [&](const Tensors& results) {
        count_run(inputs);
        std::int64_t first = 0;
        for (Job& job : jobs) {
          answer(job, take_rows(results, rows_of(inputs), first, rows_of(job.inputs)), start);
          first += rows_of(job.inputs);
        }
      });
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  void run_alone(Job& job) {
    const Clock::time_point start = Clock::now();
    try {
      run(job.inputs, [&](const Tensors& results) {
        count_run(job.inputs);
        answer(job, results, start);
      });
    } catch (const std::exception&) {
      fail(job, Failure::current());
    }
  }

  void count_run(const Tensors& inputs) {
    const std::lock_guard lock(mutex_);
    ++statistics_.runs;
    statistics_.rows += signature_.max_batch_size > 0 ? inputs[0].shape()[0] : 1;
  }

  void answer(Job& job, const Tensors& results, Clock::time_point start) {
    try {
      const InferResult result{id(), outputs_for(signature_, job.wanted, tenant_.engine(), results)};
      {
        const std::lock_guard lock(mutex_);
        statistics_.add_success(job.arrival, start);
      }
      job.client.succeed(result);
    } catch (const std::exception&) {
      fail(job, Failure::current());
    }
  }

  void fail(Job& job, const Failure& failure) {
    {
      const std::lock_guard lock(mutex_);
      statistics_.failures.add(Clock::now() - job.arrival);
    }
    job.client.fail(failure);
  }

  const ModelConfig config_;
  const std::int64_t max_queue_size_;
  const std::chrono::microseconds timeout_;
  Residency& residency_;
  Residency::Tenant tenant_;
  const Signature signature_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  Jobs queue_;
  Statistics statistics_;
  bool hurrying_ = false;
  bool closing_ = false;
  std::vector<std::jthread> workers_;  ///< Last, so that they end first.
};

}  // namespace

std::unique_ptr<Model> load_engine_model(const Source& source) { return std::make_unique<EngineModel>(source); }

}  // namespace snugrt::server
