// T5's tokenizer, which open_tokenizer loads on first use.
#include "snugrt/tokenizer.h"

#include <sentencepiece_processor.h>

#include <charconv>

namespace snugrt {
namespace {

/// They follow the pieces, in falling order.
constexpr int kSentinels = 100;
constexpr std::string_view kSentinelPrefix = "<extra_id_";
constexpr std::string_view kEnd = "</s>";

void expect_ok(const sentencepiece::util::Status& status, const std::string& what) {
  if (!status.ok()) throw Error(what + ": " + status.ToString());
}

class SentencePiece final : public Tokenizer {
 public:
  explicit SentencePiece(const std::string& path) { expect_ok(pieces_.Load(path), "cannot read '" + path + "'"); }

  Tokens encode(std::string_view text) const override {
    Tokens tokens;
    for (std::size_t at = text.find('<'); at != std::string_view::npos; at = text.find('<', at)) {
      const auto [token, length] = special_token(text.substr(at));
      if (length == 0) {
        ++at;
        continue;
      }
      append(tokens, text.substr(0, at));
      tokens.push_back(token);
      text.remove_prefix(at + length);
      at = 0;
    }
    append(tokens, text);
    tokens.push_back(pieces_.eos_id());
    return tokens;
  }

  std::string decode(std::span<const Token> tokens) const override {
    Tokens plain(tokens.begin(), tokens.end());
    std::erase_if(plain, [&](Token token) {
      return token < 0 || token >= pieces_.GetPieceSize() || pieces_.IsControl(token) || pieces_.IsUnknown(token);
    });
    std::string text;
    expect_ok(pieces_.Decode(plain, &text), "cannot decode the tokens");
    return text;
  }

 private:
  /// The special token that `text` starts with, and its length in the text; zero if there is none.
  std::pair<Token, std::size_t> special_token(std::string_view text) const {
    if (text.starts_with(kEnd)) return {pieces_.eos_id(), kEnd.size()};
    if (!text.starts_with(kSentinelPrefix)) return {};
    int number = -1;
    const char* end = std::from_chars(text.begin() + kSentinelPrefix.size(), text.end(), number).ptr;
    if (number < 0 || number >= kSentinels || end == text.end() || *end != '>') return {};
    return {pieces_.GetPieceSize() + kSentinels - 1 - number, end + 1 - text.begin()};
  }

  void append(Tokens& tokens, std::string_view text) const {
    Tokens more;
    expect_ok(pieces_.Encode(text, &more), "cannot encode the text");
    tokens.insert(tokens.end(), more.begin(), more.end());
  }

  sentencepiece::SentencePieceProcessor pieces_;
};

}  // namespace
}  // namespace snugrt

extern "C" SNUGRT_API snugrt::Tokenizer* snugrt_open_sentencepiece(const char* path) {
  return new snugrt::SentencePiece(path);
}
