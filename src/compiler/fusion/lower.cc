#include "compiler/fusion/lower.h"

#include "base/error.h"
#include "compiler/bytes_of.h"
#include "compiler/fusion/kernel_builder.h"
#include "snugrt/progress.h"
#include "sym/shape.h"

namespace snugrt::compiler {
namespace {

using engine::BufferKind;

class Lowering {
 public:
  Lowering(const GraphIndex& index, const Hints& hints, const FusionOptions& options, Constants& constants,
           Schedule& schedule)
      : index_(index),
        graph_(index.graph()),
        hints_(hints),
        schedule_(schedule),
        program_(schedule.program),
        kernels_(index, hints, options, schedule, [&](ValueId value) { return constants.buffer_of(value); }) {}

  void run() {
    program_.symbols = graph_.symbols;
    for (const ValueId input : graph_.main.parameters) {
      const std::string& name = graph_.input_names[program_.inputs.size()];
      program_.inputs.push_back(port(name, input, io_buffer(BufferKind::Input, program_.inputs.size(), input, name)));
      kernels_.place(input, program_.inputs.back().buffer);
    }
    for (std::size_t at = 0; at < graph_.outputs.size(); ++at) {
      if (updates_by_scatter(at))
        kernels_.scatter_in_place(graph_.main.results[at], program_.inputs[graph_.outputs[at].updates_input].buffer);
    }
    schedule_.tasks = kernels_.collect([&] {
      lower(graph_.main);
      write_outputs();
    });
  }

 private:
  engine::Port port(std::string name, ValueId value, BufferId buffer) const {
    return {std::move(name), index_.type(value).dtype, index_.type(value).shape, buffer};
  }

  BufferId io_buffer(BufferKind kind, std::size_t position, ValueId value, const std::string& name) {
    return schedule_.add_buffer({kind, static_cast<int>(position), bytes_of(index_.type(value)), name},
                                index_.type(value).dtype);
  }

  template <typename Action>
  void append(Action action, std::vector<std::vector<Task>> branches = {}) {
    kernels_.append({-1, {std::move(action)}, std::move(branches)});
  }

  void allocate(BufferId buffer, bool keep_contents = false) {
    if (program_.buffers[buffer].kind == BufferKind::Dynamic) append(engine::Allocate{buffer, keep_contents});
  }

  // The output is a Scatter into the input that it updates, and nothing else reads that input's old contents.
  bool updates_by_scatter(std::size_t output) const {
    const int input = graph_.outputs[output].updates_input;
    const ValueId result = graph_.main.results[output];
    if (input < 0 || index_.made_by<ir::Scatter>(result) == nullptr) return false;
    const ValueId base = graph_.main.parameters[input];
    const std::vector<ValueId>& operands = index_.producer(result)->inputs;
    return operands[0] == base && operands[1] != base && operands[2] != base && index_.users(base).size() == 1;
  }

  void write_outputs() {
    std::vector<engine::Copy> updates;
    for (std::size_t at = 0; at < graph_.outputs.size(); ++at) {
      const auto& [name, input, padding_axes] = graph_.outputs[at];
      const ValueId result = graph_.main.results[at];
      const BufferId buffer =
          input < 0 ? io_buffer(BufferKind::Output, at, result, name) : program_.inputs[input].buffer;
      program_.outputs.push_back(port(name, result, buffer));
      program_.outputs.back().padding_axes = padding_axes;
      if (input < 0) {
        kernels_.write(result, buffer);
      } else if (!updates_by_scatter(at)) {
        check(index_.type(result) == index_.type(graph_.main.parameters[input]),
              "the output '{}' differs in type from the input that it updates", name);
        updates.push_back({stage(result, name), buffer, 0, bytes_of(index_.type(result))});
      }
    }
    for (const engine::Copy& update : updates) append(update);
  }

  // A copy of the value, which stays right when the buffers that it was made from are overwritten.
  BufferId stage(ValueId value, const std::string& name) {
    const BufferId buffer = kernels_.new_buffer(index_.type(value), name);
    kernels_.write(value, buffer);
    return buffer;
  }

  void lower(const ir::Block& block) {
    for (const ir::Node& node : block.nodes) {
      ProgressScope::report("compiling");
      const std::string& source = graph_.sources[node.source];
      if (const auto* require = node.as<ir::Require>()) {
        engine::Require step{require->condition,
                             source.empty() ? require->message : fmt::format("{}: {}", source, require->message)};
        if (&block == &graph_.main && hints_.follows_from_inputs(step.condition)) {
          program_.requirements.push_back(std::move(step));
        } else {
          append(std::move(step));
        }
      } else if (const auto* bind = node.as<ir::BindDim>()) {
        append(engine::Read{kernels_.dense_buffer(node.inputs[0]), bind->symbols});
      } else if (node.as<ir::HostCall>() != nullptr) {
        lower_call(node, source);
      } else if (node.as<ir::If>() != nullptr) {
        lower_if(node, source);
      } else if (node.as<ir::While>() != nullptr) {
        lower_while(node, source);
      } else if (kernels_.role(node.outputs[0]) == Role::Stored) {
        kernels_.compute(node);
      }
    }
  }

  std::vector<BufferId> place_outputs(const ir::Node& node, const std::string& source) {
    std::vector<BufferId> buffers;
    for (const ValueId output : node.outputs) {
      buffers.push_back(kernels_.new_buffer(index_.type(output), source));
      kernels_.place(output, buffers.back());
    }
    return buffers;
  }

  void lower_call(const ir::Node& node, const std::string& source) {
    if (node.outputs.size() == 1 && kernels_.role(node.outputs[0]) == Role::Unused) return;
    engine::HostCall call{node.as<ir::HostCall>()->name, node.as<ir::HostCall>()->attributes};
    for (const ValueId input : node.inputs) call.inputs.push_back(port("", input, kernels_.dense_buffer(input)));
    const std::vector<BufferId> buffers = place_outputs(node, source);
    for (std::size_t at = 0; at < buffers.size(); ++at) call.outputs.push_back(port("", node.outputs[at], buffers[at]));
    append(std::move(call));
  }

  // Where `declared` differs from `actual` it holds a fresh symbol, which takes the actual extent.
  static void bind_extents(engine::Assign& assign, std::span<const Expr> declared, std::span<const Expr> actual) {
    for (std::size_t axis = 0; axis < declared.size(); ++axis) {
      if (declared[axis] == actual[axis]) continue;
      const sym::Atom* symbol = declared[axis].as_atom();
      check(symbol != nullptr && symbol->is_symbol(), "malformed graph: a block's result has the wrong shape");
      assign.symbols.push_back(symbol->id);
      assign.values.push_back(actual[axis]);
    }
  }

  void lower_if(const ir::Node& node, const std::string& source) {
    const std::vector<BufferId> buffers = place_outputs(node, source);
    std::vector<std::vector<Task>> branches;
    for (const ir::Block& block : node.blocks) {
      branches.push_back(kernels_.collect([&] {
        lower(block);
        engine::Assign extents;
        for (std::size_t at = 0; at < buffers.size(); ++at) {
          bind_extents(extents, index_.type(node.outputs[at]).shape, index_.type(block.results[at]).shape);
        }
        if (!extents.symbols.empty()) append(std::move(extents));
        for (const BufferId buffer : buffers) allocate(buffer);
        for (std::size_t at = 0; at < buffers.size(); ++at) kernels_.write(block.results[at], buffers[at]);
      }));
    }
    append(engine::If{node.as<ir::If>()->condition}, std::move(branches));
  }

  bool is_true(ValueId value) const {
    const auto* map = index_.made_by<ir::Map>(value);
    return map != nullptr && map->body.size() == 1 && map->body[0].code == ir::Code::Constant &&
           map->body[0].number.bits != 0;
  }

  void read_flag(ValueId flag, int symbol) { append(engine::Read{kernels_.widened_flag(flag), {symbol}}); }

  // Where a loop keeps a carried value or a stack.
  struct Home {
    BufferId buffer = -1;
    /// Where a turn writes its result. Without it, the result is copied in once the turn has ended.
    std::optional<Expr> target;
  };

  // An empty copy tells later passes that the contents matter from here on, though no kernel may show it.
  void keep(BufferId buffer) { append(engine::Copy{buffer, buffer, 0, 0}); }

  // A value that keeps its shape alternates between the two halves of a buffer, so that no turn has to copy it.
  Home carry(const ir::Node& node, std::size_t at, bool changes, const Expr& counter, const std::string& source) {
    constexpr std::int64_t kAlignedElements = 16;
    const ir::Block& block = node.blocks[0];
    const ir::TensorType& type = index_.type(block.parameters[at]);
    const bool alternates = changes && type == index_.type(node.inputs[at]) && type == index_.type(block.results[at]);
    const Expr half = alternates ? sym::round_up(sym::product(type.shape), kAlignedElements) : 0;
    const BufferId buffer = kernels_.new_buffer(alternates ? ir::TensorType{type.dtype, {2 * half}} : type, source);
    for (const ValueId value : {block.parameters[at], node.outputs[at]})
      kernels_.place(value, buffer, counter % 2 * half);
    return {buffer, alternates ? std::optional((1 - counter % 2) * half) : std::nullopt};
  }

  // If the turns are counted and alike, the whole stack is there from the start. Otherwise it grows.
  Home stack(const ir::Node& node, std::size_t at, bool counted, const Expr& counter, const std::string& source) {
    ir::TensorType type = index_.type(node.outputs[at]);
    const Shape& item = index_.type(node.blocks[0].results[at]).shape;
    const bool foreseen = counted && std::equal(item.begin(), item.end(), type.shape.begin() + 1);
    if (foreseen) type.shape[0] = sym::max(node.as<ir::While>()->limit, 0);
    const BufferId buffer = kernels_.new_buffer(type, source);
    kernels_.place(node.outputs[at], buffer);
    return {buffer, foreseen ? std::optional(counter * sym::product(item)) : std::nullopt};
  }

  // The copy that brings a turn's result home, after `next` has bound the extents that change.
  engine::Copy copy_home(const ir::Node& node, std::size_t at, BufferId home, const Expr& counter, engine::Assign& next,
                         const std::string& source) {
    const ValueId result = node.blocks[0].results[at];
    const Shape& actual = index_.type(result).shape;
    const bool stacks = at >= node.inputs.size();
    ir::TensorType type = index_.type(node.outputs[at]);
    if (stacks) type.shape.erase(type.shape.begin());
    for (std::size_t axis = 0; stacks && axis < actual.size(); ++axis) {
      const Expr steady = sym::max(sym::equal(counter, 0), sym::equal(type.shape[axis], actual[axis]));
      if (steady != 1) append(engine::Require{steady, fmt::format("{}: a stacked result changes its shape", source)});
    }
    bind_extents(next, type.shape, actual);
    return {stage(result, source), home, stacks ? (counter - 1) * bytes_of(type) : 0, bytes_of(type)};
  }

  void lower_while(const ir::Node& node, const std::string& source) {
    const auto& loop = *node.as<ir::While>();
    const ir::Block& block = node.blocks[0];
    const std::size_t carried = node.inputs.size();
    const Expr counter = sym::size_symbol(loop.counter);

    // A counted loop never waits for the device.
    const bool counted =
        is_true(node.inputs[0]) && (is_true(block.results[0]) || block.results[0] == block.parameters[0]);
    const int going = static_cast<int>(program_.symbols.size());
    if (!counted) program_.symbols.emplace_back("continue");
    const auto changes = [&](std::size_t at) {
      return at >= carried || (block.results[at] != block.parameters[at] && (at > 0 || !counted));
    };

    engine::Assign start{{loop.counter}, {0}};
    std::vector<Home> homes;
    for (std::size_t at = 0; at < node.outputs.size(); ++at) {
      homes.push_back(at < carried ? carry(node, at, changes(at), counter, source)
                                   : stack(node, at, counted, counter, source));
      if (at < carried)
        bind_extents(start, index_.type(block.parameters[at]).shape, index_.type(node.inputs[at]).shape);
    }
    append(std::move(start));
    for (const Home& home : homes) {
      allocate(home.buffer);
      if (home.target) keep(home.buffer);
    }
    for (std::size_t at = 0; at < carried; ++at) kernels_.write(node.inputs[at], homes[at].buffer);
    if (!counted) read_flag(node.inputs[0], going);

    std::vector<Task> body = kernels_.collect([&] {
      lower(block);
      engine::Assign next{{loop.counter}, {counter + 1}};
      std::vector<std::pair<engine::Copy, bool>> copies;  // With whether each adds to a stack.
      // Stacks go first: no kernel that reads a carried buffer merges into one that writes it.
      for (std::size_t at = homes.size(); at-- > 0;) {
        if (const auto& [buffer, target] = homes[at]; target) {
          kernels_.write(block.results[at], buffer, *target);
        } else if (changes(at)) {
          copies.emplace_back(copy_home(node, at, buffer, counter, next, source), at >= carried);
        }
      }
      if (!counted) read_flag(block.results[0], going);
      append(std::move(next));
      for (const auto& [copy, stacks] : copies) {
        allocate(copy.to, stacks);
        append(copy);
      }
    });
    append(engine::While{sym::less(counter, loop.limit) * (counted ? 1 : sym::size_symbol(going))}, {std::move(body)});
  }

  const GraphIndex& index_;
  const ir::Graph& graph_;
  const Hints& hints_;
  Schedule& schedule_;
  engine::Program& program_;
  KernelBuilder kernels_;
};

}  // namespace

void lower(const GraphIndex& index, const Hints& hints, const FusionOptions& options, Constants& constants,
           Schedule& schedule) {
  Lowering(index, hints, options, constants, schedule).run();
}

}  // namespace snugrt::compiler
