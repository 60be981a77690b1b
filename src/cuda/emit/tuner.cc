#include "cuda/emit/tuner.h"

#include <algorithm>
#include <chrono>
#include <fstream>
#include <map>
#include <thread>
#include <utility>

#include "base/arithmetic.h"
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

  void add(const Kernel& kernel) {
    Product product = analyze_product(context_, kernel);
    const auto [entry, added] = searches_.try_emplace(to_string(product.problem));
    Search& search = entry->second;
    ++search.uses;
    if (!added) return;
    search.tactics = ranked_tactics(product.problem, context_.gpu);
    search.tactics.resize(std::min(search.tactics.size(), kMostTactics));
    search.product = std::move(product);
    recall(search);
  }

  TunedTactics run() {
    const CurrentContext current(primary_context(context_.gpu.ordinal));
    const auto start = std::chrono::steady_clock::now();
    for (double spent = 0, last_round = 0; spent + last_round < tuning_.seconds;) {
      const std::vector<Candidate> round = next_round();
      if (round.empty()) break;
      std::vector<int> modules;
      modules.reserve(round.size());
      for (const Candidate& candidate : round) modules.push_back(decode_launch(candidate.launch.code).module);
      context_.modules.compile(modules);
      for (const Candidate& candidate : round) {
        ProgressScope::report("tuning", spent / tuning_.seconds);
        time(candidate);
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
    while (round.size() < 2UL * std::clamp(std::thread::hardware_concurrency(), 1U, 16U)) {
      const auto next = std::ranges::max_element(searches_, {}, promise);
      if (promise(*next) == 0) break;
      Search& search = next->second;
      const std::size_t position = search.queued++;
      round.push_back({&search, position, product_launch(context_, search.product, search.tactics[position])});
    }
    return round;
  }

  void time(const Candidate& candidate) {
    Search& search = *candidate.search;
    std::map<engine::BufferId, std::int64_t> offsets;
    std::int64_t bytes = engine::kBufferAlignment;  // The fault word comes first.
    std::vector<Argument> arguments = search.product.kernel->arguments;
    arguments.insert(arguments.end(), {search.product.a.argument, search.product.b.argument});
    for (const Argument& argument : arguments) {
      if (!offsets.emplace(argument.buffer, bytes).second) continue;
      const std::int64_t size = context_.emission.hinted(argument.elements) * ceil_div(bit_width(argument.dtype), 8);
      bytes += round_up(size, engine::kBufferAlignment);
    }
    std::vector<std::int64_t> values;
    for (const Expr& value : candidate.launch.parameters) values.push_back(context_.emission.hinted(value));
    if (!reserve(bytes)) {
      search.queued = search.tactics.size();
      return;
    }

    std::map<engine::BufferId, std::byte*> addresses;
    for (const auto& [buffer, offset] : offsets) addresses[buffer] = memory_.get() + offset;
    // Small numbers in every float type. As indices they are out of range, which kernels clamp.
    SNUGRT_CU(cuMemsetD8Async, device_address(memory_.get()), 0x2c, bytes, CU_STREAM_PER_THREAD);
    const double microseconds = LaunchTimer(candidate.launch, context_.modules, addresses, std::move(values),
                                            reinterpret_cast<std::uint32_t*>(memory_.get()))
                                    .microseconds(context_.gpu, CU_STREAM_PER_THREAD, estimate(search, 0));
    if (search.microseconds == 0 || microseconds < kMargin * search.microseconds) {
      search.best = candidate.position;
      search.microseconds = microseconds;
    }
    remember(search, candidate.position + 1);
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

TunedTactics tune_products(Context& context, std::span<const Kernel> kernels, const Tuning& tuning) {
  if (tuning.seconds <= 0 || context.gpu.ordinal < 0 || std::ranges::none_of(kernels, is_product)) return {};
  Tuner tuner(context, tuning);
  for (const Kernel& kernel : kernels) {
    if (is_product(kernel)) tuner.add(kernel);
  }
  return tuner.run();
}

}  // namespace snugrt::cuda
