#pragma once

#include <cstdint>
#include <vector>

#include "ops/map.h"

// More ops that only move elements.
namespace snugrt::ops {

/// first, first + 1, ..., end - 1.
Axes axis_range(std::int64_t first, std::int64_t end);
/// Entries `first` to `end` - 1 of a shape or an index; by default, to the last.
Shape part(const Shape& shape, std::size_t first, std::size_t end = SIZE_MAX);
/// The lists one after another.
Shape joined(std::initializer_list<Shape> lists);
/// A copy with one entry changed.
Shape with(Shape shape, std::size_t axis, const Expr& value);

/// Throws Error, calling the tensor `what`, unless it has this rank, or at least this rank.
void expect_rank(Value x, int rank, const char* what);
void expect_min_rank(Value x, int rank, const char* what);
/// Requires x to have this shape.
void require_shape(Value x, const Shape& shape, const char* what);

Value flatten(Value x);
/// A matrix whose rows run over the axes before `axis`, which may equal the rank.
Value flatten_at(Value x, std::int64_t axis);
/// x at one position of an axis, less that axis. The position must be in range.
Value pick(Value x, std::int64_t axis, const Expr& position);
Value flip(Value x, std::int64_t axis);
/// Requires the sizes to add up to the extent.
std::vector<Value> split(Value x, std::int64_t axis, const Shape& sizes);
Value stack(const std::vector<Value>& parts, std::int64_t axis);
Value tile(Value x, const Shape& repeats);
/// A vector, or a single element, shaped to broadcast along `axis` of `like`. Absent stays absent.
Value along_axis(Value vector, Value like, std::int64_t axis);

enum class PadMode : std::uint8_t { Constant, Reflect, Edge, Wrap };
Value pad(Value x, const Shape& before, const Shape& after, PadMode mode, Value fill = {});
/// Crops or zero-pads each axis about its centre.
Value center_crop_pad(Value x, const Shape& shape);

/// Where the position within a block lies in the channel axis: outermost (ONNX's DCR) or innermost (CRD).
enum class BlockOrder : std::uint8_t { BlockMajor, ChannelMajor };
Value depth_to_space(Value x, std::int64_t block, BlockOrder order);
Value space_to_depth(Value x, std::int64_t block, BlockOrder order);

/// Zeroes what lies below (for `upper`) or above a diagonal of the last two axes.
Value triangle(Value x, const Expr& diagonal, bool upper);
/// Reverses the first lengths[b] steps of each sequence.
Value reverse_sequences(Value x, Value lengths, std::int64_t batch_axis, std::int64_t time_axis);

}  // namespace snugrt::ops
