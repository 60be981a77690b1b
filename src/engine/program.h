#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "base/bytes.h"
#include "base/dtype.h"
#include "sym/expr.h"

namespace snugrt::engine {

using sym::Expr;
using BufferId = int;

/// Every buffer but a caller's starts at a multiple of this. A caller's must be a multiple of kIoAlignment on a GPU
/// and of its element size on a CPU; the runtime copies one that is not.
inline constexpr std::int64_t kBufferAlignment = 256;
inline constexpr std::int64_t kIoAlignment = 16;

enum class BufferKind : std::uint8_t {
  Input,     ///< Program::inputs[index].
  Output,    ///< Program::outputs[index]. If its size depends on data, an Allocate step makes it.
  Constant,  ///< Program::constants[index].
  Scratch,   ///< Planned: its size follows from the input shapes, and it lies in the run's one lease.
  Dynamic,   ///< Its size depends on data. Allocate and Release steps bracket it.
};

struct Buffer {
  BufferKind kind = BufferKind::Scratch;
  int index = 0;
  Expr bytes;
  std::string name;  ///< The source node that it holds the result of.
  /// Scratch only. Its offset is the highest aligned end of these buffers, or zero.
  std::vector<BufferId> below;
  /// Scratch only. The first and last step to touch it, counting all steps in pre-order. A buffer that lives across
  /// iterations covers its whole loop.
  int first_step = 0;
  int last_step = 0;
};

struct Port {
  std::string name;
  DType dtype = DType::F32;
  sym::Shape shape;        ///< For an input, each extent is a constant or a lone symbol, which the input binds.
  BufferId buffer = 0;     ///< An output that updates an input in place names that input's buffer.
  sym::Expr padding_axes;  ///< See ir::Output.
};

struct BufferUse {
  BufferId buffer = 0;
  bool written = false;
};

/// Runs one kernel. Only the Target that wrote `code` and its Device understand it.
struct Launch {
  std::string code;
  std::vector<BufferUse> buffers;  ///< All the memory that the kernel touches.
  std::vector<Expr> parameters;    ///< Evaluated for each run: grid sizes, extents, strides.

  // For profiles; the compiler fills these in.
  std::string name;
  std::vector<std::string> sources;
  Expr flops;
  Expr bytes_moved;
};

/// Waits for the device, then binds symbols[i] to I64 element i of the buffer.
struct Read {
  BufferId buffer = 0;
  std::vector<int> symbols;
};

/// Evaluates all the values, then binds the symbols to them.
struct Assign {
  std::vector<int> symbols;
  std::vector<Expr> values;
};

/// Fails the run with `message` unless the condition is non-zero.
struct Require {
  Expr condition;
  std::string message;
};

/// Gives a Dynamic or Output buffer memory of its present size, dropping any that it had unless `keep_contents`.
/// A loop that stacks results keeps them and grows by one each time, so growth should be geometric.
struct Allocate {
  BufferId buffer = 0;
  bool keep_contents = false;
};

/// Does nothing if the buffer has no memory. A run ends by releasing whatever is left.
struct Release {
  BufferId buffer = 0;
};

struct Copy {
  BufferId from = 0;
  BufferId to = 0;
  Expr to_offset;  ///< In bytes.
  Expr bytes;
};

/// See ir::HostCall. The ports' names are unused.
struct HostCall {
  std::string name;
  std::string attributes;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

struct Step;

/// The condition often depends on input shapes alone: that is how a Target picks among kernels.
struct If {
  Expr condition;
  std::vector<Step> then_steps;
  std::vector<Step> else_steps;
};

/// Repeats while the condition is non-zero.
struct While {
  Expr condition;
  std::vector<Step> steps;
};

struct Step {
  std::variant<Launch, Read, Assign, Require, Allocate, Release, Copy, HostCall, If, While> action;
};

struct Program;

/// How to make one constant buffer. Building, loading and refitting all follow it.
struct Recipe {
  /// Positions in the model's list of source weights.
  std::vector<int> weights;
  /// Takes those weights as its inputs and has the constant as its one output. Its shapes are all constant, and its
  /// own constants are all literals. Without it, the constant is weights[0] as it stands or, with no weight, `literal`.
  std::shared_ptr<const Program> program;
  Bytes literal;
};

/// What the compiler makes and the runtime runs. It holds no weights.
struct Program {
  std::string target;                ///< Target::name().
  std::vector<std::string> symbols;  ///< Names by id. A symbol is zero until it is bound.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Require> requirements;  ///< On the input shapes; checked before anything is allocated.

  std::vector<Buffer> buffers;
  /// The Scratch buffers, each after all that lie below it.
  std::vector<BufferId> scratch_order;
  std::vector<Recipe> constants;

  std::vector<Bytes> modules;  ///< Code that launches share, such as cubins.
  std::vector<Step> steps;
  /// A kernel that meets an index out of range sets the run's fault word to a position in this list, plus one.
  std::vector<std::string> faults;

  /// What compiler::find_row_obstacle said of the model: nothing, or this.
  bool independent_rows = false;
  std::string row_obstacle;
};

}  // namespace snugrt::engine
