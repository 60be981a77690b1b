#include "rows.h"

#include <algorithm>

#include "tensors.h"

namespace snugrt::server {

std::int64_t rows_of(const Tensors& tensors) {
  const std::int64_t rows = tensors[0].shape()[0];
  return std::ranges::all_of(tensors, [&](const Tensor& tensor) { return tensor.shape()[0] == rows; }) ? rows : 0;
}

bool can_join(const Tensors& a, const Tensors& b) {
  return std::equal(a.begin(), a.end(), b.begin(), [](const Tensor& x, const Tensor& y) {
    return std::equal(x.shape().begin() + 1, x.shape().end(), y.shape().begin() + 1);
  });
}

Tensors join_rows(std::span<const Tensors* const> parts) {
  Tensors joined;
  for (std::size_t i = 0; i < parts[0]->size(); ++i) {
    Extents shape = (*parts[0])[i].shape();
    shape[0] = 0;
    std::int64_t elements = 0;
    for (const Tensors* part : parts) {
      shape[0] += rows_of(*part);
      elements += (*part)[i].elements();
    }
    std::byte* to = joined.emplace_back(make_tensor((*parts[0])[i].dtype(), shape, elements)).as<std::byte>();
    for (const Tensors* part : parts) to = std::copy_n((*part)[i].as<std::byte>(), (*part)[i].bytes(), to);
  }
  return joined;
}

Tensors take_rows(const Tensors& joined, std::int64_t total, std::int64_t first, std::int64_t count) {
  Tensors part(joined.size());
  for (std::size_t i = 0; i < joined.size(); ++i) {
    Extents shape = joined[i].shape();
    if (shape.empty() || shape[0] != total) continue;
    shape[0] = count;
    part[i] = {joined[i].as<std::byte>() + joined[i].bytes() / total * first, joined[i].dtype(), shape};
  }
  return part;
}

}  // namespace snugrt::server
