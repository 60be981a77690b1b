#include "generate/batch.h"

#include <algorithm>

#include "base/error.h"

namespace snugrt::generate {
namespace {

/// The cache grows by enough for this many steps, as each growth maps memory in every layer.
constexpr std::int64_t kStepsAhead = 32;

}  // namespace

Demand Batch::demand() const {
  Demand demand;
  for (const Member& member : members_) demand.add(*member.request, member.encoded, model_.vocabulary());
  return demand;
}

void Batch::add(RequestRef request) {
  std::unique_ptr<Search> search = make_search(*request, model_.vocabulary());
  members_.push_back({std::move(request), std::move(search)});
}

RequestRef Batch::remove(std::size_t at) {
  Member member = std::move(members_[at]);
  members_.erase(members_.begin() + static_cast<std::ptrdiff_t>(at));
  continue_from(member, {});
  model_.cache().release(member.source);
  model_.cache().shrink();
  return std::move(member.request);
}

void Batch::take_rows() {
  KvCache& cache = model_.cache();
  std::size_t needed = 0;
  for (const Member& member : members_) {
    needed += member.request->prompt.size() - member.source.size();
    for (const Rows& past : member.pasts) needed += member.length - past.size();
  }
  if (const std::int64_t missing = static_cast<std::int64_t>(needed) - cache.free_rows(); missing > 0) {
    const Demand most = demand();
    cache.grow(std::max(missing, std::min(missing + kStepsAhead * most.step.sequences, most.rows - cache.rows())));
  }
  for (Member& member : members_) {
    while (member.source.size() < member.request->prompt.size()) member.source.push_back(cache.take());
    for (Rows& past : member.pasts) {
      if (past.size() < member.length) past.push_back(cache.take());
    }
  }
}

void Batch::encode(std::int64_t chunk_tokens) {
  // Newcomers are last.
  for (auto next = std::ranges::find(members_, false, &Member::encoded); next != members_.end();) {
    std::vector<Model::Prompt> chunk;
    auto end = next;
    for (std::int64_t tokens = 0; end != members_.end(); ++end) {
      tokens += std::ssize(end->source);
      if (tokens > chunk_tokens && !chunk.empty()) break;
      chunk.push_back({end->request->prompt, end->source});
    }
    model_.encode(chunk);
    for (; next != end; ++next) next->encoded = true;
  }
}

void Batch::continue_from(Member& member, const std::vector<int>& parents) {
  ++member.length;
  if (parents.size() == 1 && member.pasts.size() == 1) return;
  std::vector<Rows> pasts;
  pasts.reserve(parents.size());
  for (const int parent : parents) model_.cache().retain(pasts.emplace_back(member.pasts[parent]));
  for (const Rows& past : member.pasts) model_.cache().release(past);
  member.pasts = std::move(pasts);
}

std::vector<Departure> Batch::advance(std::int64_t chunk_tokens) {
  take_rows();
  encode(chunk_tokens);
  std::vector<Model::Sequence> sequences;
  for (const Member& member : members_) {
    auto past = member.pasts.begin();
    for (Question& question : member.search->questions())
      sequences.push_back({std::move(question), *past++, member.source});
  }
  const std::vector<Answer> answers = model_.step(sequences);

  std::vector<Departure> departures;
  auto next = answers.begin();
  for (std::size_t at = 0; at < members_.size();) {
    Member& member = members_[at];
    const std::span own(next, member.pasts.size());
    next += std::ssize(own);
    try {
      check(std::ranges::none_of(own, [](const Answer& answer) { return answer.best < 0; }),
            "the model's logits are not finite: its weights are damaged, or overflow this precision");
      continue_from(member, member.search->advance(own));
    } catch (const Error&) {
      departures.push_back({.request = remove(at), .error = std::current_exception()});
      continue;
    }
    if (const std::optional reason = member.search->reason) {
      departures.push_back({remove(at), *reason});
    } else {
      ++at;
    }
  }
  return departures;
}

}  // namespace snugrt::generate
