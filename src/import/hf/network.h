#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "import/hf/model.h"
#include "ops/elementwise.h"
#include "ops/ragged_attention.h"

namespace snugrt::hf {

using ops::Point;
using ops::Scalar;
using ops::Value;
using ops::operator+;
using ops::operator*;

using Activation = Scalar (*)(const Scalar&);
/// By its name in transformers.
Activation activation_named(const std::string& name);

/// `count` heads, hidden units or words, of `size` features each. Ranks share them out.
struct Units {
  std::int64_t count = 0;
  std::int64_t size = 1;
};

/// The layers of a transformer, from a checkpoint's tensors and for one rank. Products and the KV cache have one type;
/// the residual stream between layers is float32, and whole on every rank.
class Network {
 public:
  Network(ir::GraphBuilder& graph, const std::map<std::string, StoredTensor>& tensors, DType dtype, Shard shard);

  DType dtype() const { return dtype_; }
  /// How many of the units this rank has.
  std::int64_t share_of(Units units) const;

  /// The first of the names that the checkpoint has, as tied tensors are saved under any; else the first.
  std::string any_of(const std::vector<std::string>& names) const;
  bool has(const std::string& name) const { return tensors_.contains(name); }
  /// Throws Error, naming the tensor, if it is missing or has another shape.
  Value weight(const std::string& name, std::vector<std::int64_t> shape, DType dtype = DType::F32) {
    return own_rows(name, std::move(shape), std::nullopt, dtype);
  }
  /// This rank's part of a matrix whose columns run over `units`.
  Value own_columns(const std::string& name, std::int64_t rows, Units units, DType dtype);

  /// Linear layers side by side, each with its bias if it has one: x[N, width] gives [N, layers, own units, size].
  Value expand(Value x, const std::vector<std::string>& layers, Units units, DType dtype);
  /// The linear layer that follows: x[N, own units, size] gives float32 [N, width], summed over the ranks.
  Value contract(Value x, const std::string& layer, Units units, std::int64_t width);
  /// Float32 rows of the table [vocabulary, width].
  Value embed(Value tokens, const std::string& table, const Sizes& sizes);
  /// x times the transpose of such a table.
  Value logits(Value x, const std::string& table, const Sizes& sizes);

 private:
  std::int64_t first_of(Units units) const { return shard_.first_of(units.count); }
  /// The part of the file that this rank needs, where the first axis runs over `units`.
  Value own_rows(const std::string& name, std::vector<std::int64_t> shape, std::optional<Units> units, DType dtype);
  Value sum_over_ranks(Value x);

  ir::GraphBuilder& graph_;
  const std::map<std::string, StoredTensor>& tensors_;
  const DType dtype_;
  const Shard shard_;
  std::map<std::string, Value> loaded_;
};

/// qkv[N, 3, H, D] over packed sequences gives [N, H, D].
Value attend_packed(Value qkv, Value spans, const ops::ScoreFunction& score);
/// q[B, 1 or more, H, D], of which the first counts, over the listed rows of a layer's cache gives [B, H, D].
Value attend_cached(Value q, Value cache, Value rows, const ops::ScoreFunction& score);
/// The cache with the last two of parts[N, 2 or 3, H, D], a key and a value, in the rows that rows[N] names.
Value remember(Value cache, Value parts, Value rows);

}  // namespace snugrt::hf
