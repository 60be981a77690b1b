#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <vector>

#include "generate/admission.h"
#include "generate/search.h"

namespace snugrt::generate {

using RequestRef = std::shared_ptr<Request>;

/// A request that has left, and why.
struct Departure {
  RequestRef request;
  GenerationResult::Reason reason = GenerationResult::Reason::Cancelled;
  std::exception_ptr error;
};

/// The requests in flight, oldest first, with their searches and their rows of the cache. Not thread-safe.
class Batch {
 public:
  explicit Batch(Model& model) : model_(model) {}

  std::size_t size() const { return members_.size(); }
  const RequestRef& operator[](std::size_t at) const { return members_[at].request; }
  Demand demand() const;

  void add(RequestRef request);
  /// Frees its rows. It can be added again later, and goes on from its tokens so far.
  RequestRef remove(std::size_t at);

  /// Encodes the newcomers, and takes every request one token further. If it throws, nothing is lost.
  std::vector<Departure> advance(std::int64_t chunk_tokens);

 private:
  struct Member {
    RequestRef request;
    std::unique_ptr<Search> search;
    Rows source;
    std::vector<Rows> pasts{1};  ///< For each of the search's sequences.
    std::size_t length = 1;      ///< Of those. Each past is as long, or lacks the row for the last token.
    bool encoded = false;
  };

  void take_rows();
  void encode(std::int64_t chunk_tokens);
  void continue_from(Member& member, const std::vector<int>& parents);

  Model& model_;
  std::vector<Member> members_;
};

}  // namespace snugrt::generate
