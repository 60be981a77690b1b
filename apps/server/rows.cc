#include "rows.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "failure.h"
#include "messages.h"

namespace snugrt::server {
namespace {

/// Integers may be indices or masks, so they change places and shrink towards 1. Places alone would not do: attention
/// over a sequence and its mirror image gives what it gives for the sequence.
Tensor scrambled(const Tensor& tensor) {
  const Tensor other = make_tensor(tensor.dtype(), tensor.shape(), tensor.elements());
  std::memcpy(other.data(), tensor.data(), tensor.bytes());
  with_elements(other, []<typename T>(std::span<T> elements) {
    if constexpr (std::is_integral_v<T>) {
      std::reverse(elements.begin(), elements.end());
      for (T& element : elements) element = element > T(1) ? T(element / 2) : element;
    } else {
      for (std::size_t i = 0; i < elements.size(); ++i) elements[i] = T(static_cast<float>(i * 7 % 17 + 1) / 8);
    }
  });
  return other;
}

bool are_equal(const Tensor& a, const Tensor& b) { return std::memcmp(a.data(), b.data(), a.bytes()) == 0; }

/// Kernels, and so the rounding, may change with the batch size.
bool are_close(const Tensor& expected, const Tensor& actual) {
  if (!actual || expected.shape() != actual.shape()) return false;
  const std::vector<double> wanted = to_doubles(expected);
  const std::vector<double> got = to_doubles(actual);
  double error = 0;
  double norm = 0;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (std::isfinite(wanted[i])) norm += wanted[i] * wanted[i];
    if (wanted[i] != got[i] && !(std::isnan(wanted[i]) && std::isnan(got[i]))) error += std::pow(wanted[i] - got[i], 2);
  }
  const DType dtype = expected.dtype();
  const double tolerance = dtype == DType::BF16 ? 2e-2 : dtype == DType::F16 ? 5e-3 : dtype == DType::F32 ? 1e-3 : 1e-9;
  return error <= tolerance * tolerance * norm;
}

}  // namespace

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

bool rows_are_independent(const Tensors& sample, const std::function<Tensors(const Tensors&)>& run) {
  Tensors other;
  for (const Tensor& tensor : sample) other.push_back(scrambled(tensor));
  require(!std::ranges::equal(sample, other, are_equal), "equal rows cannot show whether they affect one another");
  const std::array<const Tensors*, 2> parts{&sample, &other};
  const Tensors together = run(join_rows(parts));
  const std::int64_t rows = rows_of(sample);
  for (const int i : {0, 1}) {
    if (!std::ranges::equal(run(*parts[i]), take_rows(together, 2 * rows, i * rows, rows), are_close)) return false;
  }
  return true;
}

}  // namespace snugrt::server
