#pragma once

#include <string>
#include <utility>

#include "snugrt/tokenizer.h"

namespace snugrt::apps {

/// Turns tokens into pieces of text as they come. The pieces add up to the text of all the tokens.
class TextStream {
 public:
  explicit TextStream(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  /// The new text, which is empty while a character that takes several tokens is incomplete.
  std::string add(Token token) {
    tokens_.push_back(token);
    const std::string text = tokenizer_.decode(tokens_);
    return text.ends_with("\uFFFD") ? "" : take_rest(text);
  }

  /// What `add` has not given of the text of `all`.
  std::string finish(const Tokens& all) { return take_rest(tokenizer_.decode(all)); }

  bool has_begun() const { return given_ > 0; }

 private:
  std::string take_rest(const std::string& text) {
    return text.size() <= given_ ? "" : text.substr(std::exchange(given_, text.size()));
  }

  const Tokenizer& tokenizer_;
  Tokens tokens_;
  std::size_t given_ = 0;
};

}  // namespace snugrt::apps
