#pragma once

#include <optional>
#include <vector>

#include "ops/map.h"

namespace snugrt::compiler {

/// A scalar function of a tensor's index.
class Formula {
 public:
  Formula(ir::Body body, std::vector<ir::Value> inputs) : body_(std::move(body)), inputs_(std::move(inputs)) {}

  ir::Scalar at(ops::Point& point, const ops::Index& index) const;
  /// As I32, for a code or a zero point.
  ir::Scalar whole_at(ops::Point& point, const ops::Index& index) const;
  /// Whether its value at `index` changes with loop variable `variable`.
  bool depends_on(const ops::Index& index, int variable) const;
  std::optional<double> constant() const;
  /// The stored type, if it is an element of a tensor of 8 bits or fewer, converted.
  std::optional<DType> code_type() const;

 private:
  ir::Body body_;
  std::vector<ir::Value> inputs_;
};

/// A tensor whose elements are (code - zero_point) * scale. All three are F32.
struct Dequantized {
  Formula code;
  Formula zero_point;  ///< A whole number of at most 8 bits.
  Formula scale;
};

/// Looks through views and conversions, however the importer spelled them.
std::optional<Dequantized> as_dequantized(ir::Value value);

bool is_symmetric(const Dequantized& x);

/// Whether a product of `left` and `right`, which are `input` and `weight`, is the sums of their centred codes times a
/// scale for each column, and the weight is symmetric. The columns are `column_axis` of the right operand.
bool scales_factor_out(const Dequantized& input, const Dequantized& weight, ir::Value left, ir::Value right,
                       int column_axis);
/// That product, from those sums.
ir::Value scaled_sums(ir::Value sums, const Dequantized& input, const Dequantized& weight, int column_axis,
                      DType dtype);

}  // namespace snugrt::compiler
