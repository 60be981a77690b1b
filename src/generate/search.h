#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "generate/choice.h"
#include "generate/request.h"

namespace snugrt::generate {

/// Grows a request's sequences a token at a time, and appends to the request what is settled. It knows nothing of the
/// model or its cache.
class Search {
 public:
  virtual ~Search() = default;

  /// For each live sequence. They have one length, and there is one at first.
  virtual std::vector<Question> questions() const = 0;
  /// Returns, for each sequence that lives on, the position of the one that it continues.
  virtual std::vector<int> advance(std::span<const Answer> answers) = 0;

  /// Set once no sequence lives on.
  std::optional<GenerationResult::Reason> reason;
};

Appetite appetite_of(const GenerationConfig& config, std::int64_t vocabulary);

/// If the request has tokens already, the search retraces them first.
std::unique_ptr<Search> make_search(Request& request, std::int64_t vocabulary);

}  // namespace snugrt::generate
