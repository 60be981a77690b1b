#include "cpu/run/arena.h"
#include "cpu/run/rows.h"
#include "cpu/run/simd/spellings.h"

namespace snugrt::cpu {
namespace {

template <typename T>
class ScanKernel : public Kernel {
 public:
  explicit ScanKernel(const ScanCode& code)
      : code_(code),
        widen_(lane_conversion(code.rows.input.type(), code.rows.register_type())),
        narrow_(lane_conversion(code.rows.register_type(), code.rows.output.type())) {}

  void run(const Invocation& call) const override {
    const RowsCode& rows = code_.rows;
    const auto bytes = static_cast<int64_t>(size_of(rows.output.type()));
    const bool adds = code_.op == ir::Op::Add;
    for_each_row(rows, call, 4, [&](int64_t row) {
      T total = adds ? 0 : 1;
      for_each_piece<T>(rows, call, row, widen_, [&](int64_t first, T* lanes, int64_t count) {
        for (int64_t i = 0; i < count; ++i) {
          total = adds ? spelling::apply<ir::Op::Add>(total, lanes[i]) : spelling::apply<ir::Op::Mul>(total, lanes[i]);
          lanes[i] = total;
        }
        Arena arena;
        auto* stored = arena.take<std::byte>(round_up(count, kChunk) * bytes);
        narrow_({reinterpret_cast<const std::byte*>(lanes)}, {}, {}, stored, count);
        std::memcpy(call.at(rows.output, row) + first * bytes, stored, count * bytes);
      });
    });
  }

 private:
  ScanCode code_;
  LaneFunction widen_;
  LaneFunction narrow_;
};

}  // namespace

std::unique_ptr<Kernel> load_kernel(ScanCode code) {
  return with_register_type(code.rows.register_type(), [&]<typename T>(T) -> std::unique_ptr<Kernel> {
    return std::make_unique<ScanKernel<T>>(code);
  });
}

}  // namespace snugrt::cpu
