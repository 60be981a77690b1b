#pragma once

// The protocol's datatypes, and the checks on a tensor that a client describes.

#include <string>
#include <string_view>
#include <vector>

#include "../common/elements.h"
#include "snugrt/tensor.h"

namespace snugrt::server {

using apps::widen;
using apps::with_elements;

/// A type that the protocol has.
struct Datatype {
  std::string_view name;  ///< "FP32"
  DType dtype;
  int number;  ///< In the enum of a model's configuration.
};

/// Both throw Failure for a type that the protocol or SnugRT lacks.
const Datatype& datatype_of(DType dtype);
const Datatype& datatype_named(std::string_view name);

/// Throws Failure for a negative extent, or a rank that no model has.
void append_extent(const std::string& input, Extents& shape, std::int64_t extent);
/// Throws Failure if there are more elements than `limit`.
std::int64_t count_elements(const std::string& input, const Extents& shape, std::int64_t limit);

/// An input that lies in the request's own bytes. Throws Failure if their number is wrong.
Tensor view_input(const std::string& name, DType dtype, const Extents& shape, std::string_view bytes,
                  std::shared_ptr<const void> owner);

/// Host memory outside the ledger: Admission accounts for it.
Tensor make_tensor(DType dtype, const Extents& shape, std::int64_t elements);

std::string to_string(const Extents& shape);

std::vector<double> to_doubles(const Tensor& tensor);

}  // namespace snugrt::server
