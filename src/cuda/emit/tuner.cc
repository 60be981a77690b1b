#include "cuda/emit/tuner.h"

#include <algorithm>
#include <chrono>
#include <fstream>
#include <map>
#include <utility>

#include "base/arithmetic.h"
#include "base/cpus.h"
#include "base/error.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/process.h"
#include "cuda/emit/launch_timer.h"
#include "cuda/emit/product_cost.h"
#include "cuda/emit/product_source.h"
#include "snugrt/progress.h"

namespace snugrt::cuda {
namespace {

/// Beyond these, the cost model is hardly ever that wrong.
constexpr std::size_t kMostTactics = 32;
/// A later tactic must win by more than noise.
constexpr double kMargin = 0.99;

/// The search for one problem's tactic.
struct Search {
  Product product;
  std::vector<Tactic> tactics;  ///< The most promising first.
  int uses = 0;
  std::size_t queued = 0;  ///< Tactics before this one have been timed, or are about to be.
  std::size_t best = 0;
  double microseconds = 0;  ///< Of the best; zero until one has been timed.
};

struct Candidate {
  Search* search;
  std::size_t position;
  engine::Launch launch;
};

class Tuner {
 public:
  Tuner(Context& context, const Tuning& tuning) : context_(context), tuning_(tuning) {}

  void add(const Product& product) {
    const auto [entry, added] = searches_.try_emplace(to_string(product.problem));
    Search& search = entry->second;
    ++search.uses;
    if (!added) return;
    search.tactics = ranked_tactics(product.problem, context_.gpu);
    search.tactics.resize(std::min(search.tactics.size(), kMostTactics));
    search.product = product;
    recall(search);
  }

  TunedTactics run() {
    const CurrentContext current(primary_context(context_.gpu.ordinal));
    const int spacer = LaunchTimer::add_spacer(context_.modules);
    const auto start = std::chrono::steady_clock::now();
    for (double spent = 0, last_round = 0; spent + last_round < tuning_.seconds;) {
      const std::vector<Candidate> round = next_round();
      if (round.empty()) break;
      std::vector<int> modules{spacer};
      for (const Candidate& candidate : round) modules.push_back(decode_launch(candidate.launch.code).module);
      context_.modules.compile(modules);
      const LaunchTimer timer(context_.gpu, context_.modules, spacer, CU_STREAM_PER_THREAD);
      for (const Candidate& candidate : round) {
        ProgressScope::report("tuning", spent / tuning_.seconds);
        time(timer, candidate);
      }
      const std::chrono::duration<double> now = std::chrono::steady_clock::now() - start;
      last_round = now.count() - std::exchange(spent, now.count());
    }
    TunedTactics tuned;
    for (const auto& [name, search] : searches_) tuned[name] = search.tactics[search.best];
    return tuned;
  }

 private:
  double estimate(const Search& search, std::size_t position) const {
    return estimated_microseconds(search.product.problem, search.tactics[position], context_.gpu);
  }

  /// Two kernels for each core, given to the problems with the most time for each tactic tried so far.
  std::vector<Candidate> next_round() {
    const auto promise = [&](const auto& entry) {
      const Search& search = entry.second;
      if (search.queued >= search.tactics.size()) return 0.0;
      return search.uses * estimate(search, 0) / static_cast<double>(search.queued + 1);
    };
    std::vector<Candidate> round;
    while (round.size() < 2 * std::min<std::size_t>(usable_cpus(), 16)) {
      const auto next = std::ranges::max_element(searches_, {}, promise);
      if (promise(*next) == 0) break;
      Search& search = next->second;
      const std::size_t position = search.queued++;
      round.push_back({&search, position, product_launch(context_, search.product, search.tactics[position])});
    }
    return round;
  }

  void time(const LaunchTimer& timer, const Candidate& candidate) {
    Search& search = *candidate.search;
    const Product& product = search.product;
    LaunchTimer::Subject subject{product.problem, candidate.launch};
    for (const Expr& value : candidate.launch.parameters) subject.values.push_back(context_.emission.hinted(value));
    if (!give_memory(subject, product)) {
      search.queued = search.tactics.size();
      return;
    }
    const double microseconds = timer.microseconds(subject, estimate(search, 0));
    if (search.microseconds == 0 || microseconds < kMargin * search.microseconds) {
      search.best = candidate.position;
      search.microseconds = microseconds;
    }
    remember(search, candidate.position + 1);
  }

  bool give_memory(LaunchTimer::Subject& subject, const Product& product) {
    const auto size_of = [&](const Argument& argument) {
      const std::int64_t size = context_.emission.hinted(argument.elements) * ceil_div(bit_width(argument.dtype), 8);
      return round_up(size, engine::kBufferAlignment);
    };
    subject.weights = product.b.argument.buffer;
    subject.weight_stride = size_of(product.b.argument);
    std::vector<Argument> arguments = product.kernel->arguments;
    arguments.insert(arguments.end(), {product.a.argument, product.b.argument});
    std::map<engine::BufferId, std::int64_t> offsets;
    std::int64_t bytes = engine::kBufferAlignment;  // The fault word comes first.
    for (const Argument& argument : arguments) {
      const bool named = std::ranges::count(subject.launch.buffers, argument.buffer, &engine::BufferUse::buffer) > 0;
      if (!named || !offsets.emplace(argument.buffer, bytes).second) continue;
      bytes += size_of(argument) *
               (argument.buffer == subject.weights ? LaunchTimer::weight_copies(product.problem, context_.gpu) : 1);
    }
    if (!reserve(bytes)) return false;
    subject.fault_word = reinterpret_cast<std::uint32_t*>(memory_.get());
    for (const auto& [buffer, offset] : offsets) subject.addresses[buffer] = memory_.get() + offset;
    // Small numbers in every float type. As indices they are out of range, which kernels clamp.
    SNUGRT_CU(cuMemsetD8Async, device_address(memory_.get()), 0x2c, bytes, CU_STREAM_PER_THREAD);
    return true;
  }

  bool reserve(std::int64_t bytes) {
    if (bytes <= memory_bytes_) return true;
    memory_.reset();
    memory_bytes_ = 0;
    try {
      memory_ = tuning_.allocate(bytes);
    } catch (const OutOfBudget&) {
      return false;
    }
    memory_bytes_ = bytes;
    return true;
  }

  /// Entries hold positions in the ranking, so they belong to one build of SnugRT.
  std::string path_of(const Search& search) const {
    const Digest key =
        Hasher().add(build_identity()).add(context_.gpu.name).add(to_string(search.product.problem)).digest();
    return fmt::format("{}/tuning/{}", tuning_.cache_dir, key.hex());
  }

  void recall(Search& search) const {
    if (tuning_.cache_dir.empty()) return;
    std::size_t timed = 0;
    std::size_t best = 0;
    double microseconds = 0;
    if (std::ifstream(path_of(search)) >> timed >> best >> microseconds && best < timed &&
        timed <= search.tactics.size() && microseconds > 0) {
      search.queued = timed;
      search.best = best;
      search.microseconds = microseconds;
    }
  }

  void remember(const Search& search, std::size_t timed) const {
    if (tuning_.cache_dir.empty()) return;
    const std::string text = fmt::format("{} {} {}\n", timed, search.best, search.microseconds);
    try {
      publish_file(path_of(search), std::as_bytes(std::span(text)));
    } catch (const Error&) {
      return;  // Trouble with the cache only makes a later miss.
    }
  }

  Context& context_;
  const Tuning& tuning_;
  std::map<std::string, Search> searches_;  ///< By problem.
  std::shared_ptr<std::byte> memory_;
  std::int64_t memory_bytes_ = 0;
};

}  // namespace

TunedTactics tune_products(Context& context, std::span<const Product* const> products, const Tuning& tuning) {
  if (tuning.seconds <= 0 || context.gpu.ordinal < 0 || products.empty()) return {};
  Tuner tuner(context, tuning);
  for (const Product* product : products) tuner.add(*product);
  return tuner.run();
}

}  // namespace snugrt::cuda
