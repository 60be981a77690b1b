#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "base/safetensors.h"
#include "import/hf/config.h"
#include "ir/graph.h"

namespace snugrt::hf {

class Architecture;

/// One rank's part of a model: a range of each layer's heads and hidden units, and of the vocabulary.
struct Shard {
  int rank = 0;
  int ranks = 1;
  /// The host function that adds up a float32 tensor over all ranks.
  std::string sum_function;

  /// This rank's range of `count` things.
  std::int64_t first_of(std::int64_t count) const { return count * rank / ranks; }
  std::int64_t share_of(std::int64_t count) const { return count * (rank + 1) / ranks - first_of(count); }
};

struct Sizes {
  std::int64_t width = 0;
  std::int64_t vocabulary = 0;
  std::int64_t decoder_layers = 0;
  std::int64_t decoder_heads = 0;
  std::int64_t decoder_head_size = 0;
  std::optional<std::int64_t> positions;  ///< The longest sequence, where positions are learned.
};

/// An encoder-decoder model in a Hugging Face folder. Its two graphs share a KV cache, which both update in place:
/// inputs "cache0", "cache1", ..., each [rows, 2, heads, head size], hold a token's key and value in one row.
class Model {
 public:
  /// Throws Error for an architecture that it does not know.
  explicit Model(const std::string& folder);
  ~Model();

  const Sizes& sizes() const;
  /// The folder's generation_config.json or, lacking that, its config.json.
  Config generation_config() const;

  /// That of one layer's cache.
  std::vector<std::int64_t> cache_shape(std::int64_t rows, const Shard& shard) const;

  /// Encodes N packed tokens, and stores what cross-attention needs of them. Its other inputs are I32:
  ///   tokens[N]
  ///   spans[N, 2]  where each token's sequence begins and ends
  ///   rows[N]      each token's row of the cache
  ir::Graph encoder(DType dtype, const Shard& shard) const;

  /// Takes B sequences one token further. See choose_tokens for the outputs and more inputs. These are I32, and a row
  /// of -1 stands for none:
  ///   tokens[B], positions[B]
  ///   past[B, T]    the rows of the sequence's tokens, newest first; this step writes the first
  ///   source[B, S]  the rows that the encoder wrote
  ir::Graph decoder(DType dtype, const Shard& shard) const;

 private:
  std::string folder_;
  std::unique_ptr<Architecture> architecture_;
  std::map<std::string, StoredTensor> tensors_;
};

}  // namespace snugrt::hf
