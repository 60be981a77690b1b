// Reads and imports an ONNX model. It must be refused with a plain Error, or give a graph that an engine file can hold.

#include <cstdint>

#include "base/internal_error.h"
#include "import/onnx/import.h"
#include "ir/serialize.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace snugrt;
  ir::Graph graph;
  try {
    graph = onnx::import_model(onnx::read_bytes(Bytes::own(std::vector(data, data + size))));
  } catch (const InternalError&) {
    throw;
  } catch (const Error&) {
    return 0;
  }
  ir::deserialize(ir::serialize(graph), graph.weights);
  return 0;
}
