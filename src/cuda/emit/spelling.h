#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/body.h"

// How single scalar operations are written in CUDA.
namespace snugrt::cuda {

/// How closely a float32 instruction must follow its definition.
enum class Accuracy : std::uint8_t {
  Rough,   ///< Its result only ends up in half precision.
  Normal,  ///< A product may fuse with a sum.
  Exact,   ///< A rounding to an integer depends on it, so one ulp may change the answer.
};

/// By register.
std::vector<Accuracy> needed_accuracy(const ir::Body& body, bool half_result);

/// See ir::with_rounding_e4m3_stores.
bool rounds_to_e4m3(const ir::Instruction& store);

std::string_view register_name(DType type);
std::string spell_number(ir::Number number, DType type);
/// `type` is the operands' register type.
std::string spell_op(ir::Op op, DType type, std::span<const std::string> operands, Accuracy accuracy);
std::string spell_convert(const std::string& value, DType from, DType to);
std::string spell_bitcast(const std::string& value, DType to);
std::string spell_narrow(const std::string& value, DType stored);
/// From an element of a snug::Pack to its register type, and back.
std::string spell_loaded(const std::string& element, DType stored);
std::string spell_stored(const std::string& value, DType stored);
/// A lambda that applies the binary `op`.
std::string spell_combiner(ir::Op op, DType type);

}  // namespace snugrt::cuda
