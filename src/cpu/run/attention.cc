#include <algorithm>
#include <limits>

#include "cpu/run/machine.h"
#include "cpu/run/matrix.h"
#include "cpu/run/simd/softmax.h"
#include "cpu/run/thread_pool.h"

namespace snugrt::cpu {
namespace {

/// The queries of a task share the cost of packing each block of keys and values.
constexpr int64_t kMaxQueries = 288;
constexpr int64_t kMaxKeys = 256;

struct Sizes {
  int64_t batch, heads, key_heads, queries, keys, depth, value_depth;
};

/// Scores exist only for a strip of queries and a block of keys at a time, under a running softmax.
class AttentionKernel : public Kernel {
 public:
  explicit AttentionKernel(AttentionCode code)
      : key_end_(std::move(code.key_end)),
        score_(std::move(code.score)),
        epilogue_(std::move(code.epilogue)),
        code_(std::move(code)) {}

  void run(const Invocation& call) const override;

 private:
  class Worker;

  Routine key_end_;
  Routine score_;
  Routine epilogue_;
  AttentionCode code_;
};

class AttentionKernel::Worker {
 public:
  Worker(const AttentionKernel& kernel, const Invocation& call, const Sizes& sizes, int64_t block_queries)
      : code_(kernel.code_),
        call_(call),
        sizes_(sizes),
        block_keys_(even_piece(sizes.keys, kMaxKeys, kPanelWidth)),
        output_stride_(round_up(sizes.value_depth, kPanelWidth)),
        band_rows_(std::max<int64_t>(kernel.epilogue_.block_lanes() / output_stride_, 1)),
        key_end_(kernel.key_end_, call, block_queries, arena_),
        score_(kernel.score_, call, kStripRows * block_keys_, arena_),
        epilogue_(kernel.epilogue_, call, band_rows_ * output_stride_, arena_),
        states_(arena_.take<RunningSoftmax>(block_queries)),
        products_(arena_.take<float>(kStripRows * block_keys_)),
        weights_(arena_.take<float>(kStripRows * block_keys_)),
        outputs_(arena_.take<float>(block_queries * output_stride_)),
        key_panels_(arena_.take<float>(sizes.depth * block_keys_)),
        value_panels_(arena_.take<float>(block_keys_ * output_stride_)),
        query_rows_(arena_.take<float>(block_queries * sizes.depth)) {}

  void attend(int64_t batch, int64_t head, Interval queries) {
    batch_ = batch;
    head_ = head;
    queries_ = queries;
    const int64_t origin[] = {batch, head, queries.begin, 0};
    key_end_.run(origin, queries.size(), 1);
    std::fill_n(states_, queries.size(), RunningSoftmax{-std::numeric_limits<float>::infinity(), 0});
    std::fill_n(outputs_, queries.size() * output_stride_, 0.0F);

    const Matrix q{call_.at(code_.q, batch, head, queries.begin), code_.q.type(), call_[code_.q.strides[2]], 1};
    const Strip rows = read_rows(q, {queries.size(), sizes_.depth}, query_rows_);
    const int64_t end = std::min(key_end_.result<int64_t>()[queries.size() - 1], span_of(queries.end - 1).end);
    for (int64_t key = span_of(queries.begin).begin; key < end; key += block_keys_)
      attend_to(rows, {key, std::min(key + block_keys_, end)});
    finish();
  }

 private:
  /// The keys outside which a query scores nothing.
  Interval span_of(int64_t query) const {
    if (code_.spans.buffer == kNone) return {0, sizes_.keys};
    const auto* span = reinterpret_cast<const std::int32_t*>(call_.at(code_.spans, query));
    return {std::max(span[0], 0), std::min<int64_t>(span[1], sizes_.keys)};
  }

  void attend_to(const Strip& rows, Interval keys) {
    const int64_t key_head = head_ / (sizes_.heads / sizes_.key_heads);
    const Matrix k{call_.at(code_.k, batch_, key_head, keys.begin), code_.k.type(), 1, call_[code_.k.strides[2]]};
    const Matrix v{call_.at(code_.v, batch_, key_head, keys.begin), code_.v.type(), call_[code_.v.strides[2]], 1};
    const RightBlock key_block(k, sizes_.depth, keys.size(), rows.rows, key_panels_);
    const RightBlock value_block(v, keys.size(), sizes_.value_depth, rows.rows, value_panels_);
    const auto visible = [&, ends = key_end_.result<int64_t>()](int64_t row) {
      return std::clamp(std::min(ends[row], span_of(queries_.begin + row).end), keys.begin, keys.end) - keys.begin;
    };

    for (int64_t first = 0; first < rows.rows; first += kStripRows) {
      const int64_t count = std::min(kStripRows, rows.rows - first);
      const int64_t width = visible(first + count - 1);
      if (width == 0 || span_of(queries_.begin + first).begin >= keys.end) continue;
      const int64_t stride = round_up(width, kPanelWidth);
      key_block.multiply({rows.data + first * rows.stride, rows.stride, count}, sizes_.depth, width,
                         {products_, stride, false});
      const int64_t origin[] = {batch_, head_, queries_.begin + first, keys.begin};
      score_.run(origin, count, width, products_, stride);
      float* const outputs = outputs_ + first * output_stride_;
      for (int64_t i = 0; i < count; ++i) {
        advance_softmax(score_.result<float>() + i * width, std::min(visible(first + i), width), stride,
                        states_[first + i], weights_ + i * stride, outputs + i * output_stride_, output_stride_);
      }
      value_block.multiply({weights_, stride, count}, width, sizes_.value_depth, {outputs, output_stride_, true});
    }
  }

  void finish() {
    for (int64_t band = 0; band < queries_.size(); band += band_rows_) {
      const int64_t end = std::min(band + band_rows_, queries_.size());
      for (int64_t row = band; row < end; ++row) {
        float* const output = outputs_ + row * output_stride_;
        if (states_[row].sum == 0 && (code_.zero_empty_rows || sizes_.keys == 0)) {
          std::fill_n(output, output_stride_, 0.0F);
        } else {
          scale_floats(output, output_stride_, 1 / states_[row].sum);
        }
      }
      const int64_t origin[] = {batch_, head_, queries_.begin + band, 0};
      epilogue_.run(origin, end - band, sizes_.value_depth, outputs_ + band * output_stride_, output_stride_);
    }
  }

  const AttentionCode& code_;
  const Invocation& call_;
  Sizes sizes_;
  int64_t block_keys_;
  int64_t output_stride_;
  int64_t band_rows_;
  Arena arena_;
  Machine key_end_;
  Machine score_;
  Machine epilogue_;
  RunningSoftmax* states_;
  float* products_;
  float* weights_;
  float* outputs_;
  float* key_panels_;
  float* value_panels_;
  float* query_rows_;
  int64_t batch_ = 0;
  int64_t head_ = 0;
  Interval queries_;
};

void AttentionKernel::run(const Invocation& call) const {
  const AttentionCode::Sizes& named = code_.sizes;
  const Sizes sizes{call[named.batch], call[named.heads], call[named.key_heads],  call[named.queries],
                    call[named.keys],  call[named.depth], call[named.value_depth]};
  call.require(code_.q, {sizes.batch, sizes.heads, sizes.queries, sizes.depth});
  call.require(code_.k, {sizes.batch, sizes.key_heads, sizes.keys, sizes.depth});
  call.require(code_.v, {sizes.batch, sizes.key_heads, sizes.keys, sizes.value_depth});
  if (code_.spans.buffer != kNone) call.require(code_.spans, {sizes.queries, 2});
  const int64_t heads = sizes.batch * sizes.heads;
  if (heads == 0 || sizes.queries == 0 || sizes.value_depth == 0) return;
  require_sound(sizes.key_heads > 0 && sizes.heads % sizes.key_heads == 0, "has heads that do not match");
  const double scores = static_cast<double>(heads * std::max<int64_t>(sizes.queries, 4) * sizes.keys);
  const int threads = useful_threads(scores * (static_cast<double>(sizes.depth + sizes.value_depth) / 16 + 2));
  const int64_t limit = std::min(kMaxQueries, ceil_div(sizes.queries, ceil_div(2 * threads - 1, heads)));
  const int64_t block_queries = std::min(sizes.queries, even_piece(sizes.queries, limit, kStripRows));
  const int64_t blocks = ceil_div(sizes.queries, block_queries);
  parallel(heads * blocks, threads, [&](Tasks& tasks) {
    Worker worker(*this, call, sizes, block_queries);
    for (int64_t task = 0; tasks.next(task);) {
      // Under a causal mask the last queries cost the most, so they go first.
      const int64_t first = (blocks - 1 - task % blocks) * block_queries;
      const int64_t head = task / blocks;
      worker.attend(head / sizes.heads, head % sizes.heads, {first, std::min(first + block_queries, sizes.queries)});
    }
  });
}

}  // namespace

std::unique_ptr<Kernel> load_kernel(AttentionCode code) { return std::make_unique<AttentionKernel>(std::move(code)); }

}  // namespace snugrt::cpu
