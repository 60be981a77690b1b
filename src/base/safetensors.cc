#include "base/safetensors.h"

#include <array>
#include <cstring>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "base/dense_bytes.h"
#include "base/error.h"
#include "base/mapped_file.h"

namespace snugrt {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr std::string_view kIndexSuffix = ".index.json";
constexpr std::uint64_t kLargestHeader = 100'000'000;  // The format's own limit.

DType dtype_of(const std::string& name) {
  using enum DType;
  static constexpr std::pair<std::string_view, DType> kTypes[] = {
      {"BOOL", Bool},     {"I8", I8},   {"U8", U8},   {"I16", I16},          {"U16", U16},
      {"I32", I32},       {"U32", U32}, {"I64", I64}, {"U64", U64},          {"F16", F16},
      {"BF16", BF16},     {"F32", F32}, {"F64", F64}, {"F8_E4M3", F8E4M3FN}, {"F8_E5M2", F8E5M2},
      {"F8_E8M0", F8E8M0}};
  for (const auto& [spelling, dtype] : kTypes) {
    if (name == spelling) return dtype;
  }
  fail("the type {} is not supported", name);
}

Json parse(const Bytes& text) {
  const auto* begin = reinterpret_cast<const char*>(text.data());
  return Json::parse(begin, begin + text.size());
}

/// Calls `read`, and names the file in whatever it throws.
template <typename Read>
void reading(const std::string& path, const Read& read) {
  const Bytes file = map_file(path);
  try {
    read(file);
  } catch (const std::exception& error) {
    fail("cannot read '{}': {}", path, error.what());
  }
}

StoredTensor read_tensor(const std::string& name, const Json& entry, const Bytes& data) {
  StoredTensor tensor{name, dtype_of(entry.at("dtype")), entry.at("shape")};
  const auto [begin, end] = entry.at("data_offsets").get<std::array<std::uint64_t, 2>>();
  check(end <= data.size(), "it is cut short, in '{}'", name);
  check(begin <= end && dense_bytes(tensor.dtype, tensor.shape) == end - begin,
        "the size of '{}' does not match its shape", name);
  tensor.bytes = data.slice(begin, end - begin);
  return tensor;
}

void read_file(const std::string& path, std::vector<StoredTensor>& tensors) {
  reading(path, [&](const Bytes& file) {
    std::uint64_t header_bytes = 0;
    check(file.size() > sizeof header_bytes, "it is empty or cut short");
    std::memcpy(&header_bytes, file.data(), sizeof header_bytes);
    check(header_bytes <= kLargestHeader, "it is not a safetensors file; is it a PyTorch pickle or a Git LFS pointer?");
    const std::size_t start = sizeof header_bytes + header_bytes;
    check(start <= file.size(), "it is cut short, in its header");
    const Json header = parse(file.slice(sizeof header_bytes, header_bytes));
    for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
      if (name != "__metadata__") tensors.push_back(read_tensor(name, entry, file.slice(start, file.size() - start)));
    }
  });
}

std::set<std::string> shards_of(const std::string& index) {
  std::set<std::string> shards;
  reading(index, [&](const Bytes& file) {
    const Json contents = parse(file);
    for (const Json& entry : contents.at("weight_map")) {
      const std::string name = entry;
      check(name.find('/') == std::string::npos, "the shard '{}' is not beside it", name);
      shards.insert(fs::path(index).replace_filename(name));
    }
  });
  return shards;
}

std::string checkpoint_in(const std::string& folder) {
  for (const std::string_view suffix : {".safetensors.index.json", ".safetensors"}) {
    std::set<std::string> found;
    std::error_code error;
    for (fs::directory_iterator file(folder, error), end; file != end; file.increment(error)) {
      if (file->path().string().ends_with(suffix)) found.insert(file->path());
    }
    if (found.empty()) continue;
    check(found.size() == 1, "'{}' holds several checkpoints, such as '{}' and '{}'; name one", folder, *found.begin(),
          *found.rbegin());
    return *found.begin();
  }
  fail("'{}' holds no .safetensors file", folder);
}

}  // namespace

std::vector<StoredTensor> read_checkpoint(const std::string& path) {
  std::error_code reported_by_open;
  const std::string entry = fs::is_directory(path, reported_by_open) ? checkpoint_in(path) : path;
  std::vector<StoredTensor> tensors;
  for (const std::string& file : entry.ends_with(kIndexSuffix) ? shards_of(entry) : std::set{entry}) {
    read_file(file, tensors);
  }
  return tensors;
}

}  // namespace snugrt
