#include "import/onnx/read_tensor.h"

#include <charconv>
#include <cstring>

#include "base/mapped_file.h"

namespace snugrt::onnx {
namespace {

enum TensorField : std::uint8_t {
  kDims = 1,
  kDataType = 2,
  kSegment = 3,
  kFloatData = 4,
  kInt32Data = 5,
  kInt64Data = 7,
  kName = 8,
  kRawData = 9,
  kDoubleData = 10,
  kUint64Data = 11,
  kExternalData = 13,
  kDataLocation = 14,
};

constexpr std::int64_t kExternalLocation = 1;

/// Bytes that nearly always arrive in one piece, which is then not copied.
class Pieces {
 public:
  void append(const Bytes& piece) {
    if (first_.size() == 0 && rest_.empty()) {
      first_ = piece;
    } else {
      rest_.insert(rest_.end(), piece.data(), piece.data() + piece.size());
    }
  }
  void append(const void* value, std::size_t size) {
    const auto* bytes = static_cast<const std::byte*>(value);
    rest_.insert(rest_.end(), bytes, bytes + size);
  }
  Bytes join() && {
    if (rest_.empty()) return first_;
    rest_.insert(rest_.begin(), first_.data(), first_.data() + first_.size());
    return Bytes::own(std::move(rest_));
  }

 private:
  Bytes first_;
  std::vector<std::byte> rest_;
};

template <typename Real>
void append_reals(Message& message, Pieces& data) {
  if (message.is_packed()) return data.append(message.bytes());
  const Real value = sizeof(Real) == 4 ? message.real32() : static_cast<Real>(message.real64());
  data.append(&value, sizeof value);
}

void read_entry(Message message, std::map<std::string, std::string>& entries) {
  std::string key;
  std::string value;
  while (message.next()) {
    switch (message.field()) {
      case 1: key = message.string(); break;
      case 2: value = message.string(); break;
      default: message.skip();
    }
  }
  entries[key] = value;
}

std::size_t parse_size(const Tensor& tensor, const std::string& text) {
  std::size_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  check(error == std::errc() && end == text.data() + text.size(),
        "tensor '{}': '{}' is not a valid offset or length of external data", tensor.name, text);
  return value;
}

// Judged by its spelling alone: in a Hugging Face cache every file is a symbolic link out of the model's folder.
bool stays_in_directory(const std::string& location) {
  return !location.empty() && location.front() != '/' && location.find('\0') == std::string::npos &&
         ("/" + location + "/").find("/../") == std::string::npos;
}

}  // namespace

Tensor TensorReader::read(Message message) {
  Tensor tensor;
  Pieces data;
  std::vector<std::int64_t> integers;
  std::map<std::string, std::string> entries;
  bool external = false;
  while (message.next()) {
    switch (message.field()) {
      case kDims: message.append_integers(tensor.shape); break;
      case kDataType: tensor.data_type = static_cast<int>(message.integer()); break;
      case kName: tensor.name = message.string(); break;
      case kRawData: data.append(message.bytes()); break;
      case kFloatData: append_reals<float>(message, data); break;
      case kDoubleData: append_reals<double>(message, data); break;
      case kInt32Data:
      case kInt64Data:
      case kUint64Data: message.append_integers(integers); break;
      case kExternalData: read_entry(message.message(), entries); break;
      case kDataLocation: external = message.integer() == kExternalLocation; break;
      case kSegment: fail("tensors stored in segments are not supported");
      default: message.skip();
    }
  }
  const std::optional<DType> dtype = find_dtype(tensor.data_type);
  if (!dtype) return tensor;

  for (const std::int64_t value : integers) data.append(&value, size_of(*dtype));
  tensor.bytes = external ? external_bytes(tensor, entries) : std::move(data).join();
  return tensor;
}

Bytes TensorReader::external_bytes(const Tensor& tensor, const std::map<std::string, std::string>& entries) {
  check(entries.contains("location"), "tensor '{}' has external data, but no location", tensor.name);
  const std::string& location = entries.at("location");
  check(!data_directory_.empty(), "tensor '{}' lies in the file '{}': pass the model by its path, not as bytes",
        tensor.name, location);
  check(stays_in_directory(location), "tensor '{}': the external data location '{}' is outside the model's folder",
        tensor.name, location);

  const std::string path = data_directory_ + "/" + location;
  if (!files_.contains(path)) {
    try {
      files_.emplace(path, map_file(path));
    } catch (const Error& error) {
      fail("external data of tensor '{}': {}", tensor.name, error.what());
    }
  }
  const Bytes& file = files_.at(path);
  const std::size_t offset = entries.contains("offset") ? parse_size(tensor, entries.at("offset")) : 0;
  const std::size_t stated = entries.contains("length") ? parse_size(tensor, entries.at("length")) : 0;
  const std::size_t length = stated != 0 ? stated : tensor.expected_bytes();
  check(offset <= file.size() && length <= file.size() - offset,
        "'{}' is too short: tensor '{}' needs {} bytes at offset {}, and the file has {}", path, tensor.name, length,
        offset, file.size());
  return file.slice(offset, length);
}

}  // namespace snugrt::onnx
