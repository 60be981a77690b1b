#include "compiler/plan/order.h"

#include <algorithm>
#include <map>
#include <unordered_map>

namespace snugrt::compiler {
namespace {

// The source order often has better locality, so a smaller gain does not change it.
constexpr double kWorthwhilePeak = 0.95;

struct Job {
  std::vector<int> buffers;
  std::vector<int> after;  // The jobs that must come first.
  std::vector<int> before;
};

struct Storage {
  std::int64_t bytes = 0;
  std::vector<int> users;
};

struct Problem {
  std::vector<Job> jobs;
  std::vector<Storage> buffers;
};

Problem describe(std::span<Kernel> kernels, const std::function<std::int64_t(BufferId)>& bytes) {
  struct History {
    int number;
    int writer = -1;
    std::vector<int> readers;
  };
  Problem problem{std::vector<Job>(kernels.size())};
  std::unordered_map<BufferId, History> histories;
  for (int at = 0; at < std::ssize(kernels); ++at) {
    Job& job = problem.jobs[at];
    std::map<BufferId, bool> writes;
    for_each_slot(kernels[at], [&](int& buffer, bool written) { writes[buffer] = writes[buffer] || written; });
    for (const auto& [buffer, written] : writes) {
      const auto [entry, added] = histories.emplace(buffer, History{static_cast<int>(problem.buffers.size())});
      if (added) problem.buffers.push_back({bytes(buffer)});
      History& history = entry->second;
      job.buffers.push_back(history.number);
      problem.buffers[history.number].users.push_back(at);
      if (history.writer >= 0) job.after.push_back(history.writer);
      if (written) {
        job.after.insert(job.after.end(), history.readers.begin(), history.readers.end());
        history = {history.number, at};
      } else {
        history.readers.push_back(at);
      }
    }
    std::ranges::sort(job.after);
    job.after.erase(std::unique(job.after.begin(), job.after.end()), job.after.end());
    for (const int earlier : job.after) problem.jobs[earlier].before.push_back(at);
  }
  return problem;
}

// As Sethi and Ullman order a tree: first the operand that needs the most room beyond its own result.
void put_hungriest_first(Problem& problem) {
  std::vector<std::int64_t> results(problem.jobs.size());
  for (const Storage& storage : problem.buffers) results[storage.users[0]] += storage.bytes;
  std::vector<std::int64_t> extra(problem.jobs.size());
  for (std::size_t job = 0; job < extra.size(); ++job) {
    std::vector<int>& operands = problem.jobs[job].after;
    std::ranges::stable_sort(operands, [&](int a, int b) { return extra[a] > extra[b]; });
    std::int64_t held = 0;
    for (const int operand : operands) {
      held += results[operand];
      extra[job] = std::max({extra[job], held + extra[operand] - results[job], held});
    }
  }
}

// Follows the live bytes as jobs run.
class Simulation {
 public:
  explicit Simulation(const Problem& problem) : problem_(problem), uses_(problem.buffers.size()) {}

  std::int64_t peak() const { return peak_; }

  std::int64_t growth(int job) const { return total(job, /*first=*/true) - total(job, /*first=*/false); }

  void run(int job) {
    peak_ = std::max(peak_, live_ + total(job, /*first=*/true));
    live_ += growth(job);
    for (const int buffer : problem_.jobs[job].buffers) ++uses_[buffer];
  }

 private:
  // The bytes of which the job would be the first user, or the last.
  std::int64_t total(int job, bool first) const {
    std::int64_t sum = 0;
    for (const int buffer : problem_.jobs[job].buffers) {
      const Storage& storage = problem_.buffers[buffer];
      if (uses_[buffer] == (first ? 0 : storage.users.size() - 1)) sum += storage.bytes;
    }
    return sum;
  }

  const Problem& problem_;
  std::vector<std::size_t> uses_;
  std::int64_t live_ = 0;
  std::int64_t peak_ = 0;
};

// A job runs as soon as that costs no memory, and otherwise only when a result needs it.
std::vector<int> on_demand(const Problem& problem, Simulation& simulation) {
  const int count = static_cast<int>(problem.jobs.size());
  std::vector<int> order;
  std::vector<bool> done(count);
  std::vector<std::size_t> finished_before(count);
  const auto run = [&](int first) {
    for (std::vector<int> ready{first}; !ready.empty();) {
      const int job = ready.back();
      ready.pop_back();
      if (done[job] || (job != first && simulation.growth(job) > 0)) continue;
      done[job] = true;
      order.push_back(job);
      simulation.run(job);
      for (const int next : problem.jobs[job].before) {
        if (++finished_before[next] == problem.jobs[next].after.size()) ready.push_back(next);
      }
    }
  };
  std::vector<std::size_t> asked(count);
  for (int last = 0; last < count; ++last) {
    if (!problem.jobs[last].before.empty()) continue;
    for (std::vector<int> wanted{last}; !wanted.empty();) {
      const int job = wanted.back();
      if (done[job] || asked[job] == problem.jobs[job].after.size()) {
        run(job);
        wanted.pop_back();
      } else {
        wanted.push_back(problem.jobs[job].after[asked[job]++]);
      }
    }
  }
  return order;
}

}  // namespace

void order_for_low_peak(std::span<Kernel> kernels, const std::function<std::int64_t(BufferId)>& bytes) {
  Problem problem = describe(kernels, bytes);
  put_hungriest_first(problem);
  Simulation as_given(problem);
  for (int job = 0; job < std::ssize(kernels); ++job) as_given.run(job);
  Simulation reordered(problem);
  const std::vector<int> order = on_demand(problem, reordered);
  if (static_cast<double>(reordered.peak()) >= kWorthwhilePeak * static_cast<double>(as_given.peak())) return;

  std::vector<Kernel> moved;
  moved.reserve(order.size());
  for (const int job : order) moved.push_back(std::move(kernels[job]));
  std::ranges::move(moved, kernels.begin());
}

}  // namespace snugrt::compiler
