#include "signature.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace snugrt::server {
namespace {

template <typename Ports>
auto* find_named(const Ports& ports, std::string_view name) {
  const auto found = std::find_if(ports.begin(), ports.end(), [&](const auto& port) { return port.name == name; });
  return found == ports.end() ? nullptr : &*found;
}

bool agree(const Extents& a, const Extents& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](auto x, auto y) { return x == y || x < 0 || y < 0; });
}

/// The tensor, which has the shape `from`, in the shape `to`. Open extents carry over in order.
Tensor reshaped(const Tensor& tensor, const Extents& from, Extents to) {
  auto open = to.begin();
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] < 0) *(open = std::find(open, to.end(), -1)) = tensor.shape()[axis];
  }
  Tensor result(tensor.data(), tensor.dtype(), to, {}, tensor.owner());
  require(result.bytes() == tensor.bytes(), "the configuration cannot reshape {} to {}", to_string(tensor.shape()),
          to_string(to));
  return result;
}

std::vector<Port> merge(const std::vector<PortInfo>& actual, const std::vector<Port>& declared, bool keep_undeclared) {
  for (const Port& port : declared) {
    require(find_named(actual, port.name) != nullptr, "config.pbtxt names '{}', which the model lacks", port.name);
  }
  std::vector<Port> ports;
  for (const PortInfo& info : actual) {
    const Port* port = find_named(declared, info.name);
    if (port == nullptr && !keep_undeclared) continue;
    const std::string_view datatype = datatype_of(info.dtype).name;
    ports.push_back(port != nullptr ? *port : Port{info.name, info.dtype, info.shape});
    const Extents shape = ports.back().reshape.value_or(ports.back().shape);
    require(ports.back().dtype == info.dtype, "config.pbtxt: '{}' is TYPE_{} in the model", info.name, datatype);
    require(agree(shape, info.shape), "config.pbtxt gives '{}' the shape {}, counting any batch, but it is {}",
            info.name, to_string(shape), to_string(info.shape));
  }
  return ports;
}

/// Triton's classification extension.
Output top_classes(const Port& port, const Tensor& tensor, std::int64_t wanted, bool batched) {
  const std::vector<double> scores = to_doubles(tensor);
  const std::int64_t rows = batched ? tensor.shape()[0] : 1;
  std::vector<std::int64_t> order(rows == 0 ? 0 : scores.size() / rows);
  const std::int64_t count = std::min(wanted, std::ssize(order));
  Output output{port.name, batched ? Extents{rows, count} : Extents{count}};
  for (std::int64_t row = 0; row < rows; ++row) {
    const double* score = scores.data() + row * order.size();
    const auto rank = [&](std::int64_t i) { return std::pair(std::isnan(score[i]) ? INFINITY : -score[i], i); };
    std::iota(order.begin(), order.end(), 0);
    std::partial_sort(order.begin(), order.begin() + count, order.end(),
                      [&](auto a, auto b) { return rank(a) < rank(b); });
    for (const std::int64_t i : std::span(order).first(count)) {
      output.texts.push_back(fmt::format("{:f}:{}{}", score[i], i, i < port.labels.size() ? ":" + port.labels[i] : ""));
    }
  }
  return output;
}

}  // namespace

Signature signature_of(const Engine& engine, const ModelConfig& config, std::int64_t default_batch_size) {
  Signature signature{merge(engine.inputs(), config.inputs, true),
                      merge(engine.outputs(), config.outputs, config.outputs.empty())};
  // To Triton, a configuration that lists its inputs and no batch size has no batch.
  if (!config.max_batch_size && config.inputs.empty() && config.outputs.empty()) {
    signature.max_batch_size = engine.rows_are_independent() ? default_batch_size : 0;
    if (signature.max_batch_size == 0 && default_batch_size > 1)
      note("'{}' will not batch requests: {}", engine.name(), engine.row_obstacle());
  } else if (config.max_batch_size > 0) {
    for (const std::vector<PortInfo>* ports : {&engine.inputs(), &engine.outputs()}) {
      for (const PortInfo& port : *ports) {
        const bool is_served = ports == &engine.inputs() || find_named(signature.outputs, port.name) != nullptr;
        require(!is_served || (!port.shape.empty() && (port.shape[0] < 0 || config.max_batch_size == 1)),
                "config.pbtxt sets max_batch_size, but '{}' has the shape {}", port.name, to_string(port.shape));
      }
    }
    signature.max_batch_size = engine.inputs().empty() ? 0 : *config.max_batch_size;
    signature.batch_is_declared = signature.max_batch_size > 0;
  }
  return signature;
}

std::vector<Tensor> inputs_for(const Signature& signature, const InferRequest& request) {
  std::vector<Tensor> tensors(signature.inputs.size());
  for (const auto& [name, tensor] : request.inputs) {
    const Port* port = find_named(signature.inputs, name);
    require(port != nullptr, "the model has no input '{}'", name);
    if (tensor.dtype() != port->dtype || !agree(tensor.shape(), port->shape)) {
      refuse(Status::Invalid, "input '{}' is {} {}, but the model takes {} {}", name, datatype_of(tensor.dtype()).name,
             to_string(tensor.shape()), datatype_of(*port->dtype).name, to_string(port->shape));
    }
    Tensor& slot = tensors[port - signature.inputs.data()];
    require(!slot, "input '{}' is given twice", name);
    slot = port->reshape ? reshaped(tensor, port->shape, *port->reshape) : tensor;
  }
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const std::string& name = signature.inputs[i].name;
    require(static_cast<bool>(tensors[i]), "input '{}' is missing", name);
    if (!signature.batch_is_declared) continue;
    const std::int64_t rows = tensors[i].shape()[0];
    require(rows == tensors[0].shape()[0], "inputs '{}' and '{}' differ in batch size", signature.inputs[0].name, name);
    require(rows <= signature.max_batch_size, "the batch size is {}, but max_batch_size is {}", rows,
            signature.max_batch_size);
  }
  for (const WantedOutput& output : request.outputs) {
    require(find_named(signature.outputs, output.name) != nullptr, "the model has no output '{}'", output.name);
    require(find_named(request.outputs, output.name) == &output, "output '{}' is asked for twice", output.name);
    require(output.classes >= 0, "the number of classes cannot be negative");
  }
  return tensors;
}

std::vector<Output> outputs_for(const Signature& signature, std::span<const WantedOutput> wanted, const Engine& engine,
                                std::span<const Tensor> results) {
  std::vector<Output> outputs;
  const auto add = [&](const Port& port, std::int64_t classes) {
    Tensor tensor = results[find_named(engine.outputs(), port.name) - engine.outputs().data()];
    require(static_cast<bool>(tensor), "output '{}' does not have a row for each row of the batch", port.name);
    if (port.reshape) {
      require(agree(tensor.shape(), *port.reshape), "output '{}' is not as the configuration says", port.name);
      tensor = reshaped(tensor, *port.reshape, port.shape);
    }
    outputs.push_back(classes > 0 ? top_classes(port, tensor, classes, signature.max_batch_size > 0)
                                  : Output{port.name, tensor.shape(), tensor});
  };
  for (const WantedOutput& output : wanted) add(*find_named(signature.outputs, output.name), output.classes);
  if (!wanted.empty()) return outputs;
  for (const Port& port : signature.outputs) add(port, 0);
  return outputs;
}

}  // namespace snugrt::server
