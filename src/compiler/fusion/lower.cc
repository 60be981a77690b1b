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

  void lower_while(const ir::Node& node, const std::string& source) {
    const auto& loop = *node.as<ir::While>();
    const ir::Block& block = node.blocks[0];
    const std::size_t carried = node.inputs.size();
    const Expr counter = sym::size_symbol(loop.counter);
    const std::vector<BufferId> buffers = place_outputs(node, source);
    const auto item_shape = [&](std::size_t stack) {
      return std::span(index_.type(node.outputs[stack]).shape).subspan(1);
    };

    // A counted loop never waits for the device.
    const bool counted =
        is_true(node.inputs[0]) && (is_true(block.results[0]) || block.results[0] == block.parameters[0]);
    const int going = static_cast<int>(program_.symbols.size());
    if (!counted) program_.symbols.emplace_back("continue");

    engine::Assign start{{loop.counter}, {0}};
    for (std::size_t at = 0; at < carried; ++at) {
      bind_extents(start, index_.type(block.parameters[at]).shape, index_.type(node.inputs[at]).shape);
      kernels_.place(block.parameters[at], buffers[at]);
    }
    append(std::move(start));
    for (const BufferId buffer : buffers) allocate(buffer);
    for (std::size_t at = 0; at < carried; ++at) kernels_.write(node.inputs[at], buffers[at]);
    if (!counted) read_flag(node.inputs[0], going);

    std::vector<Task> body = kernels_.collect([&] {
      lower(block);
      engine::Assign next{{loop.counter}, {counter + 1}};
      std::vector<engine::Copy> copies;
      for (std::size_t at = 0; at < buffers.size(); ++at) {
        const ValueId result = block.results[at];
        if (at < carried && (result == block.parameters[at] || (at == 0 && counted))) continue;
        ir::TensorType type = index_.type(node.outputs[at]);
        if (at >= carried) {
          type.shape.erase(type.shape.begin());
          for (std::size_t axis = 0; axis < type.shape.size(); ++axis) {
            const Expr steady =
                sym::max(sym::equal(counter, 0), sym::equal(item_shape(at)[axis], index_.type(result).shape[axis]));
            if (steady != 1)
              append(engine::Require{steady, fmt::format("{}: a stacked result changes its shape", source)});
          }
        }
        bind_extents(next, type.shape, index_.type(result).shape);
        copies.push_back(
            {stage(result, source), buffers[at], at < carried ? 0 : (counter - 1) * bytes_of(type), bytes_of(type)});
      }
      if (!counted) read_flag(block.results[0], going);
      append(std::move(next));
      for (const engine::Copy& copy : copies) {
        allocate(copy.to, copy.to >= buffers[0] + std::ssize(node.inputs));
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
