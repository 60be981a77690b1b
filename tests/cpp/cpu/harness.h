#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <vector>

#include "api/build.h"
#include "ir/graph_builder.h"
#include "sym/shape.h"

namespace snugrt::testing {

/// A graph, with the tensors to run it on.
class Case {
 public:
  explicit Case(unsigned seed) : random_(seed) {}

  ir::GraphBuilder graph;

  std::int64_t between(std::int64_t low, std::int64_t high) {
    return std::uniform_int_distribution<std::int64_t>(low, high)(random_);
  }
  bool coin() { return between(0, 1) == 1; }
  template <typename T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[between(0, static_cast<std::int64_t>(choices.size()) - 1)];
  }

  /// Floats in [-1, 1], integers in [-9, 9].
  Tensor noise(DType dtype, const Extents& shape) {
    const Tensor tensor = Tensor::allocate(dtype, shape);
    std::uniform_real_distribution<float> real(-1, 1);
    for (std::int64_t i = 0; i < tensor.elements(); ++i) {
      set(tensor, i,
          is_float(dtype) ? ir::Number::of_real(real(random_))
                          : ir::Number::of_integer(dtype == DType::Bool ? between(0, 1) : between(-9, 9)));
    }
    return tensor;
  }

  /// With `dynamic`, the first extent is a symbol.
  ir::Value input(const Tensor& tensor, bool dynamic = false) {
    sym::Shape shape = sym::to_shape(tensor.shape());
    if (dynamic) shape[0] = graph.new_size("rows");
    inputs_.push_back(tensor);
    return graph.input("x" + std::to_string(inputs_.size()), {tensor.dtype(), shape});
  }
  ir::Value input(DType dtype, const Extents& shape, bool dynamic = false) {
    return input(noise(dtype, shape), dynamic);
  }

  ir::Value weight(const Tensor& tensor) {
    const Bytes bytes({tensor.as<std::byte>(), static_cast<std::size_t>(tensor.bytes())}, tensor.owner());
    return graph.weight({"w" + std::to_string(weights_++), tensor.dtype(), tensor.shape(), bytes});
  }
  ir::Value weight(DType dtype, const Extents& shape) { return weight(noise(dtype, shape)); }

  /// One of these, once only.
  Engine compile(const std::vector<ir::Value>& outputs) {
    for (std::size_t i = 0; i < outputs.size(); ++i) graph.output("y" + std::to_string(i), outputs[i]);
    CompileOptions options;
    options.device = "cpu";
    options.cache = false;
    return api::compile_graph(std::move(graph).finish(), options);
  }
  std::vector<Tensor> run(const std::vector<ir::Value>& outputs) { return compile(outputs).run(inputs_); }

  static ir::Number get(const Tensor& tensor, std::int64_t i) {
    return ir::load_number(tensor.as<std::byte>() + i * size_of(tensor.dtype()), tensor.dtype());
  }
  static void set(const Tensor& tensor, std::int64_t i, ir::Number value) {
    ir::store_number(tensor.as<std::byte>() + i * size_of(tensor.dtype()), tensor.dtype(), value);
  }

 private:
  std::mt19937 random_;
  std::vector<Tensor> inputs_;
  int weights_ = 0;
};

/// Each element is within the type's rounding of the largest expected one.
inline void expect_close(const Tensor& actual, const Tensor& expected) {
  ASSERT_EQ(actual.shape(), expected.shape());
  double largest = 1;
  for (std::int64_t i = 0; i < expected.elements(); ++i) {
    largest = std::fmax(largest, std::abs(Case::get(expected, i).real()));
  }
  const double relative = actual.dtype() == DType::BF16 ? 2e-2 : actual.dtype() == DType::F16 ? 3e-3 : 1e-5;
  for (std::int64_t i = 0; i < expected.elements(); ++i) {
    const double value = Case::get(actual, i).real();
    const double wanted = Case::get(expected, i).real();
    if (std::isnan(value) && std::isnan(wanted)) continue;
    ASSERT_NEAR(value, wanted, relative * largest) << "element " << i;
  }
}

}  // namespace snugrt::testing
