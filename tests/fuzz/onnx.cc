// Reads and imports an ONNX model. It must be refused with a plain Error, or give a graph that an engine file can hold.

#include <cstdint>

#include "base/internal_error.h"
#include "import/onnx/import.h"
#include "ir/serialize.h"
#include "protobuf_mutator.h"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t room);

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t room, unsigned seed) {
  if (seed % 4 == 0) return LLVMFuzzerMutate(data, size, room);
  const std::string changed = snugrt::fuzz::ProtobufMutator(seed).mutate(std::string(data, data + size));
  return changed.copy(reinterpret_cast<char*>(data), room);
}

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
