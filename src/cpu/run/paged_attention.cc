#include <algorithm>
#include <limits>

#include "cpu/run/machine.h"
#include "cpu/run/matrix.h"
#include "cpu/run/simd/paged.h"
#include "cpu/run/simd/softmax.h"
#include "cpu/run/thread_pool.h"

namespace snugrt::cpu {
namespace {

constexpr int64_t kBlockKeys = 64;
constexpr int64_t kMaxHeads = 32;

/// A task is some heads of one sequence, under a running softmax over blocks of keys.
class PagedAttentionKernel : public Kernel {
 public:
  explicit PagedAttentionKernel(PagedAttentionCode code)
      : score_(std::move(code.score)), epilogue_(std::move(code.epilogue)), code_(std::move(code)) {}

  void run(const Invocation& call) const override;

 private:
  class Worker;

  Routine score_;
  Routine epilogue_;
  PagedAttentionCode code_;
};

class PagedAttentionKernel::Worker {
 public:
  Worker(const PagedAttentionKernel& kernel, const Invocation& call, int64_t heads)
      : code_(kernel.code_),
        call_(call),
        depth_(call[code_.sizes.depth]),
        value_depth_(call[code_.sizes.value_depth]),
        output_stride_(round_up(value_depth_, kPanelWidth)),
        score_(kernel.score_, call, heads * kBlockKeys, arena_),
        epilogue_(kernel.epilogue_, call, heads * output_stride_, arena_),
        states_(arena_.take<RunningSoftmax>(heads)),
        products_(arena_.take<float>(heads * kBlockKeys)),
        weights_(arena_.take<float>(heads * kBlockKeys)),
        outputs_(arena_.take<float>(heads * output_stride_)),
        query_rows_(arena_.take<float>(heads * depth_)) {}

  void attend(int64_t batch, Interval heads) {
    const auto* rows = reinterpret_cast<const std::int32_t*>(call_.at(code_.table, batch));
    const auto is_absent = [&](std::int32_t row) { return row < 0 || row >= call_[code_.sizes.pool_rows]; };
    const int64_t keys = std::find_if(rows, rows + call_[code_.sizes.keys], is_absent) - rows;
    const Matrix q{call_.at(code_.q, batch, heads.begin), code_.q.type(), call_[code_.q.strides[1]], 1};
    const Strip queries = read_rows(q, {heads.size(), depth_}, query_rows_);
    std::fill_n(states_, heads.size(), RunningSoftmax{-std::numeric_limits<float>::infinity(), 0});
    std::fill_n(outputs_, heads.size() * output_stride_, 0.0F);

    for (int64_t first = 0; first < keys; first += kBlockKeys) {
      const int64_t count = std::min(kBlockKeys, keys - first);
      const int64_t stride = round_up(count, kPanelWidth);
      const auto listed = [&](const ViewCode<3>& pool, int64_t depth) {
        return ListedRows{call_.at(pool, 0, heads.begin),
                          pool.type(),
                          call_[pool.strides[1]],
                          call_[pool.strides[2]],
                          heads.size(),
                          depth,
                          rows + first,
                          count};
      };
      multiply_listed_keys(listed(code_.k, depth_), {queries.data, queries.stride}, {products_, stride});
      const int64_t origin[] = {batch, heads.begin, 0, first};
      score_.run(origin, heads.size(), count, products_, stride);
      for (int64_t head = 0; head < heads.size(); ++head) {
        advance_softmax(score_.result<float>() + head * count, count, stride, states_[head], weights_ + head * stride,
                        outputs_ + head * output_stride_, output_stride_);
      }
      add_listed_values(listed(code_.v, value_depth_), {weights_, stride}, {outputs_, output_stride_});
    }
    for (int64_t head = 0; head < heads.size(); ++head) {
      if (states_[head].sum != 0) scale_floats(outputs_ + head * output_stride_, output_stride_, 1 / states_[head].sum);
    }
    const int64_t origin[] = {batch, heads.begin, 0, 0};
    epilogue_.run(origin, heads.size(), value_depth_, outputs_, output_stride_);
  }

 private:
  const PagedAttentionCode& code_;
  const Invocation& call_;
  int64_t depth_;
  int64_t value_depth_;
  int64_t output_stride_;
  Arena arena_;
  Machine score_;
  Machine epilogue_;
  RunningSoftmax* states_;
  float* products_;
  float* weights_;
  float* outputs_;
  float* query_rows_;
};

void PagedAttentionKernel::run(const Invocation& call) const {
  const int64_t batch = call[code_.sizes.batch];
  const int64_t heads = call[code_.sizes.heads];
  const int64_t pool_rows = call[code_.sizes.pool_rows];
  call.require(code_.q, {batch, heads, 1, call[code_.sizes.depth]});
  call.require(code_.k, {1, heads, pool_rows, call[code_.sizes.depth]});
  call.require(code_.v, {1, heads, pool_rows, call[code_.sizes.value_depth]});
  call.require(code_.table, {batch, call[code_.sizes.keys]});
  const int64_t depths = call[code_.sizes.depth] + call[code_.sizes.value_depth];
  if (batch * heads == 0 || call[code_.sizes.value_depth] == 0) return;
  const int threads =
      useful_threads(static_cast<double>(batch * call[code_.sizes.keys]) * static_cast<double>(heads * depths) / 2);
  const int64_t task_heads = std::min(ceil_div(heads, ceil_div(threads, batch)), kMaxHeads);
  const int64_t parts = ceil_div(heads, task_heads);
  parallel(batch * parts, threads, [&](Tasks& tasks) {
    Worker worker(*this, call, task_heads);
    for (int64_t task = 0; tasks.next(task);) {
      const int64_t first = task % parts * task_heads;
      worker.attend(task / parts, {first, std::min(first + task_heads, heads)});
    }
  });
}

}  // namespace

std::unique_ptr<Kernel> load_kernel(PagedAttentionCode code) {
  return std::make_unique<PagedAttentionKernel>(std::move(code));
}

}  // namespace snugrt::cpu
