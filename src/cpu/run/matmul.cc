#include "cpu/run/product.h"

namespace snugrt::cpu {
namespace {

class StridedLeft : public LeftOperand {
 public:
  StridedLeft(const ViewCode<3>& view, const Invocation& call)
      : matrix_{call.at(view), view.type(), call[view.strides[1]], call[view.strides[2]]},
        group_bytes_(call[view.strides[0]] * float_bytes(view.type())) {}

  Strip strip(int64_t group, Interval rows, Interval depth, float* buffer) const override {
    Matrix part = matrix_.from(rows.begin, depth.begin);
    part.data += group * group_bytes_;
    return read_rows(part, {rows.size(), depth.size()}, buffer);
  }

  bool is_matrix() const override { return true; }

 private:
  Matrix matrix_;
  int64_t group_bytes_;
};

class MatMulKernel : public Kernel {
 public:
  explicit MatMulKernel(MatMulCode code) : a_(code.a), product_(std::move(code.product), false) {}

  void run(const Invocation& call) const override {
    const ProductSizes sizes = product_.measure(call);
    call.require(a_, {sizes.groups, sizes.rows, sizes.depth, 1});
    if (!sizes.empty()) product_.run(call, sizes, StridedLeft(a_, call));
  }

 private:
  ViewCode<3> a_;
  Product product_;
};

}  // namespace

std::unique_ptr<Kernel> load_kernel(MatMulCode code) { return std::make_unique<MatMulKernel>(std::move(code)); }

}  // namespace snugrt::cpu
