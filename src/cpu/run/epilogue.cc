#include "cpu/run/epilogue.h"

#include <bit>

namespace snugrt::cpu {

void Epilogue::require(const Invocation& call, int64_t groups, Extent extent) const {
  for (const ViewCode<2>* view : {&head.addends[0], &head.addends[1], &head.output}) {
    if (view->buffer != kNone) call.require(*view, {groups, extent.rows, extent.columns});
  }
}

EpilogueRunner::EpilogueRunner(const Epilogue& epilogue, const Invocation& call, int64_t capacity, Arena& arena) {
  const HeadCode& code = epilogue.head;
  const auto rows = [&](const ViewCode<2>& view, int64_t& group_stride) -> Rows<float> {
    if (view.buffer == kNone) return {};
    group_stride = call[view.strides[0]];
    return {reinterpret_cast<float*>(call.at(view)), call[view.strides[1]]};
  };
  for (int i = 0; i < 2; ++i) {
    const Rows<float> addend = rows(code.addends[i], group_strides_[i]);
    head_.addends[i] = {addend.data, addend.stride};
  }
  head_.low = std::bit_cast<float>(code.low_bits);
  head_.high = std::bit_cast<float>(code.high_bits);
  head_.out = rows(code.output, group_strides_[2]);
  has_head_ = code != HeadCode{};
  if (!epilogue.rest.code().empty()) rest_.emplace(epilogue.rest, call, capacity, arena).expect_rows_below();
}

Finish EpilogueRunner::head(Place place, Rows<float> sums) const {
  Finish finish = head_;
  for (int i = 0; i < 2; ++i) {
    finish.addends[i] = head_.addends[i].from(place.row, place.column + place.group * group_strides_[i]);
  }
  finish.out = rest_ ? sums : head_.out.from(place.row, place.column + place.group * group_strides_[2]);
  return finish;
}

void EpilogueRunner::run_rest(Place place, Extent extent, Rows<float> sums) {
  if (!rest_) return;
  const int64_t origin[] = {place.group, place.row, place.column};
  rest_->run(origin, extent.rows, extent.columns, sums.data, sums.stride);
}

void EpilogueRunner::run(Place place, Extent extent, Rows<float> sums) {
  if (has_head_) finish_sums(sums, extent, head(place, sums));
  run_rest(place, extent, sums);
}

}  // namespace snugrt::cpu
