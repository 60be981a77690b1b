#include <utility>

#include "cpu/run/groups.h"
#include "cpu/run/patches.h"
#include "cpu/run/sparse.h"
#include "cpu/run/winograd.h"

namespace snugrt::cpu {
namespace {

class ConvKernel : public Kernel {
 public:
  explicit ConvKernel(ConvCode code)
      : image_(code.image), product_(std::move(code.product), true), may_use_winograd_(code.may_use_winograd) {}

  void run(const Invocation& call) const override {
    const ProductSizes sizes = product_.measure(call);
    const Image image(image_, call, sizes.groups);
    if (sizes.empty()) return;
    const bool bytes = image.type == DType::U8;
    require_sound(sizes.rows == image.output_pixels() && (!bytes || image.channels % 4 == 0) &&
                      sizes.depth == image.taps() * image.channels / (bytes ? 2 : 1),
                  "has a product that is not its convolution");
    const ViewCode<3>& filters = product_.code().b;
    if (bytes) {
      const BytePatches whole_rows(image, false);
      if (!sparse_pays(sizes, whole_rows)) return product_.run(call, sizes, BytePatches(image, true));
      return multiply_sparse(sizes, whole_rows, call.at(filters), product_.epilogue(), call);
    }
    const bool whole = filters.type() == DType::I8;
    if (may_use_winograd_ && winograd_pays(image, sizes.columns, whole)) {
      return convolve_winograd(image, call.at(filters), sizes.columns, whole, product_.epilogue(), call);
    }
    if (product_.code().packed && filters.type() == DType::F32 && has_narrow_groups(image, sizes)) {
      return convolve_narrow_groups(image, sizes, product_, call);
    }
    product_.run(call, sizes, Patches(image, product_.code().packed));
  }

 private:
  ImageCode image_;
  Product product_;
  bool may_use_winograd_;
};

}  // namespace

std::unique_ptr<Kernel> load_kernel(ConvCode code) { return std::make_unique<ConvKernel>(std::move(code)); }

}  // namespace snugrt::cpu
