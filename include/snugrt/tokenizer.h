#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "snugrt/error.h"

namespace snugrt {

using Token = std::int32_t;
using Tokens = std::vector<Token>;

/// Between text and tokens. Thread-safe.
class SNUGRT_API Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  /// With the end token.
  virtual Tokens encode(std::string_view text) const = 0;
  /// Leaves out special tokens.
  virtual std::string decode(std::span<const Token> tokens) const = 0;
};

/// The SentencePiece model in a T5 folder. Throws Error if there is none, or the SentencePiece library is missing.
SNUGRT_API std::unique_ptr<Tokenizer> open_tokenizer(const std::string& folder);

}  // namespace snugrt
