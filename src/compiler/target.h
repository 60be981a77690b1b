#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compiler/kernel.h"
#include "engine/program.h"
#include "ir/graph_builder.h"

namespace snugrt::compiler {

enum class Precision : std::uint8_t {
  Model,  ///< The model's own types. Float32 products may use TF32.
  Fp32,   ///< Strict: no TF32, and half-precision models widen.
  Fp16,
  Bf16,
  Fp8,
};

/// What the compiler offers a Target while it emits one program. Not thread-safe.
class Emission {
 public:
  virtual ~Emission() = default;

  virtual Precision precision() const = 0;
  /// The value of `e` at the shapes to tune for. The code must be right at all others too.
  virtual std::int64_t hinted(const Expr& e) const = 0;
  /// Scratch memory for the steps of one kernel. It starts with any contents.
  virtual engine::BufferId workspace(const Expr& bytes) = 0;
  /// A new constant, dense and row-major, that `pack` builds with ops/ from the tensor that `view` shows of a constant
  /// argument. It becomes a recipe. Equal requests share a buffer, and a constant that no step uses is never made.
  virtual Argument derive_constant(const Kernel& kernel, const View& view,
                                   const std::function<ir::Value(ir::Value)>& pack) = 0;
  /// Returns the module's position in Program::modules.
  virtual int add_module(Bytes code) = 0;
  /// Writes a file into the dump folder, if the user asked for one.
  virtual void dump(const std::string& file_name, const std::string& text) = 0;
};

/// A code generator for one kind of device. It needs no device to be present.
class Target {
 public:
  virtual ~Target() = default;

  /// "cpu", "sm_90a", ...: programs with equal target names run on the same devices.
  virtual std::string name() const = 0;

  /// Called for each MatMul, Conv and Attention before fusion, with the node's inputs. An answer takes the node's
  /// place: its definition in primitives (ops/definitions.h) where the target has no kernel for it, or a form with
  /// padded channels. The answer is not offered again.
  virtual std::optional<ir::Value> legalize(const ir::Primitive& primitive, std::span<const ir::Value> inputs,
                                            const ir::TensorType& type, Precision precision) const = 0;

  /// The steps that carry out each kernel: Launch, and If to choose among launches by shape. All the kernels of a
  /// program come at once and in running order, so that they can be compiled side by side and prefetch for each other.
  virtual std::vector<std::vector<engine::Step>> emit(std::span<const Kernel> kernels, Emission& emission) = 0;
};

}  // namespace snugrt::compiler
