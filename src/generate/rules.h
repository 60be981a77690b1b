#pragma once

#include <optional>
#include <vector>

#include "generate/choice.h"
#include "snugrt/generator.h"

// What a generation config says about a sequence's next token. A sequence begins with the start token.
namespace snugrt::generate {

/// The token that must come next, if one must.
std::optional<Token> forced_token(const GenerationConfig& config, const Tokens& sequence);

Tokens banned_tokens(const GenerationConfig& config, const Tokens& sequence);

/// Penalties and bans, at most one for each token.
std::vector<Edit> edits_for(const GenerationConfig& config, const Tokens& sequence);

/// No sequence gets more edits than this.
std::int64_t most_edits(const GenerationConfig& config, std::int64_t vocabulary);

/// Why the sequence would end with `next`, if it would.
std::optional<GenerationResult::Reason> ending(const GenerationConfig& config, const Tokens& sequence, Token next);

}  // namespace snugrt::generate
