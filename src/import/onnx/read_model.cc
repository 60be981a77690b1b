// Field numbers are those of onnx.proto.

#include <array>
#include <string_view>

#include "base/mapped_file.h"
#include "import/onnx/import.h"
#include "import/onnx/limits.h"
#include "import/onnx/read_tensor.h"

namespace snugrt::onnx {
namespace {

std::string canonical_domain(std::string domain) { return domain == "ai.onnx" ? "" : std::move(domain); }

class ModelReader {
 public:
  explicit ModelReader(const std::string& data_directory) : tensors_(data_directory) {}

  Model model(Message message) {
    Model model;
    bool has_graph = false;
    while (message.next()) {
      switch (message.field()) {
        case 2: model.producer = message.string(); break;
        case 7:
          model.graph = graph(message.message(), 0);
          has_graph = true;
          break;
        case 8: opset(message.message(), model.opsets); break;
        case 25: model.functions.push_back(function(message.message())); break;
        default: message.skip();
      }
    }
    check(has_graph, "it holds no graph: it is cut short, or is not an ONNX model");
    check(!model.opsets.empty(), "it names no opset: it is cut short, or is not an ONNX model");
    return model;
  }

 private:
  // A few bytes of file can describe a far larger record in memory.
  void count_record() {
    check(++records_ <= kMaxRecords, "it has more than {} nodes, tensors and attributes", kMaxRecords);
  }
  void count_name() { check(++names_ <= kMaxNames, "it has more than {} names and extents", kMaxNames); }

  std::string name(Message& message) {
    count_name();
    return message.string();
  }

  ValueInfo parameter(Message& message) {
    count_record();
    return {.name = message.string()};
  }

  Tensor tensor(Message message) {
    count_record();
    return tensors_.read(std::move(message));
  }

  void opset(Message message, Opsets& opsets) {
    count_record();
    std::string domain;
    std::int64_t version = 0;
    while (message.next()) {
      switch (message.field()) {
        case 1: domain = canonical_domain(message.string()); break;
        case 2: version = message.integer(); break;
        default: message.skip();
      }
    }
    opsets[domain] = version;
  }

  Function function(Message message) {
    count_record();
    Function function;
    while (message.next()) {
      switch (message.field()) {
        case 1: function.name = message.string(); break;
        case 4: function.body.inputs.push_back(parameter(message)); break;
        case 5: function.body.outputs.push_back(parameter(message)); break;
        case 7: function.body.nodes.push_back(node(message.message(), 0)); break;
        case 9: opset(message.message(), function.opsets); break;
        case 10: function.domain = canonical_domain(message.string()); break;
        case 11: function.defaults.push_back(attribute(message.message(), 0)); break;
        case 13: function.overload = message.string(); break;
        default: message.skip();
      }
    }
    return function;
  }

  Graph graph(Message message, int depth) {
    check(depth <= kMaxNesting, "its graphs are nested more than {} deep", kMaxNesting);
    Graph graph;
    while (message.next()) {
      switch (message.field()) {
        case 1: graph.nodes.push_back(node(message.message(), depth)); break;
        case 5: graph.initializers.push_back(tensor(message.message())); break;
        case 11: graph.inputs.push_back(value_info(message.message())); break;
        case 12: graph.outputs.push_back(value_info(message.message())); break;
        case 15: fail("sparse initializers are not supported");
        default: message.skip();
      }
    }
    return graph;
  }

  Node node(Message message, int depth) {
    count_record();
    Node node;
    while (message.next()) {
      switch (message.field()) {
        case 1: node.inputs.push_back(name(message)); break;
        case 2: node.outputs.push_back(name(message)); break;
        case 3: node.name = message.string(); break;
        case 4: node.op = message.string(); break;
        case 5: node.attributes.push_back(attribute(message.message(), depth)); break;
        case 7: node.domain = canonical_domain(message.string()); break;
        case 8: node.overload = message.string(); break;
        default: message.skip();
      }
    }
    return node;
  }

  Attribute attribute(Message message, int depth) {
    count_record();
    Attribute attribute;
    std::int64_t type = 0;
    while (message.next()) {
      switch (message.field()) {
        case 1: attribute.name = message.string(); break;
        case 2:
        case 7: message.append_reals32(attribute.reals); break;
        case 3:
        case 8: message.append_integers(attribute.integers); break;
        case 4:
        case 9: attribute.strings.push_back(name(message)); break;
        case 5: attribute.tensor = tensor(message.message()); break;
        case 6: attribute.graph = std::make_shared<Graph>(graph(message.message(), depth + 1)); break;
        case 14: read_type(message.message(), attribute.type.emplace(), 0); break;
        case 20: type = message.integer(); break;
        case 21: attribute.reference = message.string(); break;
        default: message.skip();
      }
    }
    // Writers that use proto3 leave out a zero.
    if (type == 1 && attribute.reals.empty()) attribute.reals.push_back(0);
    if (type == 2 && attribute.integers.empty()) attribute.integers.push_back(0);
    if (type == 3 && attribute.strings.empty()) attribute.strings.emplace_back();
    return attribute;
  }

  ValueInfo value_info(Message message) {
    count_record();
    ValueInfo info;
    while (message.next()) {
      switch (message.field()) {
        case 1: info.name = message.string(); break;
        case 2: read_type(message.message(), info, 0); break;
        default: message.skip();
      }
    }
    return info;
  }

  void read_type(Message message, ValueInfo& info, int depth) {
    using Kind = ValueInfo::Kind;
    check(depth <= kMaxNesting, "its types are nested more than {} deep", kMaxNesting);
    while (message.next()) {
      switch (message.field()) {
        case 1:
          if (info.kind == Kind::Unknown) info.kind = Kind::Tensor;
          read_tensor_type(message.message(), info);
          break;
        case 4:
          info.kind = info.kind == Kind::Unknown ? Kind::Sequence : Kind::Other;
          read_element_type(message.message(), info, depth);
          break;
        case 9:
          info.optional = true;
          read_element_type(message.message(), info, depth);
          break;
        case 5:
        case 8: info.kind = Kind::Other; [[fallthrough]];
        default: message.skip();
      }
    }
  }

  void read_element_type(Message message, ValueInfo& info, int depth) {
    while (message.next()) message.field() == 1 ? read_type(message.message(), info, depth + 1) : message.skip();
  }

  void read_tensor_type(Message message, ValueInfo& info) {
    while (message.next()) {
      switch (message.field()) {
        case 1: info.data_type = static_cast<int>(message.integer()); break;
        case 2: info.shape = shape(message.message()); break;
        default: message.skip();
      }
    }
  }

  std::vector<Dimension> shape(Message message) {
    std::vector<Dimension> shape;
    while (message.next()) message.field() == 1 ? shape.push_back(dimension(message.message())) : message.skip();
    return shape;
  }

  Dimension dimension(Message message) {
    count_name();
    Dimension dimension;
    while (message.next()) {
      switch (message.field()) {
        case 1: dimension.value = message.integer(); break;
        case 2: dimension.name = message.string(); break;
        default: message.skip();
      }
    }
    return dimension;
  }

  TensorReader tensors_;
  std::int64_t records_ = 0;
  std::int64_t names_ = 0;
};

struct Signature {
  std::size_t offset;
  std::string_view magic;
  std::string_view meaning;
};

constexpr std::array<Signature, 11> kOtherFormats{{
    {0, "version https://git-lfs", "a Git LFS pointer: fetch the file itself with `git lfs pull`"},
    {0, "<", "an HTML or XML page: the download probably failed"},
    {0, "\n<", "an HTML or XML page: the download probably failed"},
    {0, "PK\x03\x04", "a zip archive, such as a PyTorch checkpoint: export it with torch.onnx.export"},
    {0, "\x80\x02", "a Python pickle, such as a PyTorch checkpoint: export it with torch.onnx.export"},
    {0, "\x80\x04", "a Python pickle"},
    {0, "\x1f\x8b", "a gzip archive: unpack it first"},
    {0, "GGUF", "a GGUF file"},
    {0, "{", "JSON text"},
    {4, "ORTM", "in ONNX Runtime's own .ort format"},
    {8, "{\"", "a safetensors file, which holds weights but no graph"},
}};

void refuse_other_formats(const Bytes& bytes, std::string_view subject) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  check(!text.empty(), "{} is not an ONNX model: it is empty", subject);
  for (const auto& [offset, magic, meaning] : kOtherFormats) {
    const bool matches = text.size() > offset && text.substr(offset).starts_with(magic);
    check(!matches, "{} is not an ONNX model: it is {}", subject, meaning);
  }
}

Model read_model(const Bytes& bytes, const std::string& data_directory, std::string_view subject) {
  try {
    return ModelReader(data_directory).model(Message(bytes));
  } catch (const protozero::end_of_buffer_exception&) {
    refuse_other_formats(bytes, subject);
    fail("cannot read {}: it is cut short or corrupted: a record runs past its end", subject);
  } catch (const protozero::exception&) {
    refuse_other_formats(bytes, subject);
    fail("cannot read {}: it is corrupted, or is not an ONNX model", subject);
  } catch (const Error& error) {
    refuse_other_formats(bytes, subject);
    fail("cannot read {}: {}", subject, error.what());
  }
}

}  // namespace

Model read_file(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  const std::string directory = slash == std::string::npos ? "." : path.substr(0, std::max<std::size_t>(slash, 1));
  return read_model(map_file(path), directory, "'" + path + "'");
}

Model read_bytes(const Bytes& bytes, const std::string& data_directory) {
  return read_model(bytes, data_directory, "the model");
}

}  // namespace snugrt::onnx
