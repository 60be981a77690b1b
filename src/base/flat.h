#pragma once

#include <flatbuffers/flatbuffers.h>

#include <cstddef>
#include <cstring>
#include <span>
#include <vector>

#include "base/bytes.h"

// Between FlatBuffers' lists and vectors. An absent list is an empty one.
namespace snugrt::flat {

template <typename Container, typename Write>
auto write_each(flatbuffers::FlatBufferBuilder& out, const Container& values, const Write& write) {
  std::vector<decltype(write(*values.begin()))> written;
  written.reserve(values.size());
  for (const auto& value : values) written.push_back(write(value));
  return out.CreateVector(written);
}

template <typename T>
Bytes finish(flatbuffers::FlatBufferBuilder& out, flatbuffers::Offset<T> root) {
  out.Finish(root);
  return Bytes::own(std::vector(out.GetBufferPointer(), out.GetBufferPointer() + out.GetSize()));
}

/// Null unless every offset in `bytes` is sound.
template <typename Root>
const Root* verified(std::span<const std::byte> bytes) {
  constexpr flatbuffers::uoffset_t kMaxDepth = 512;
  if (bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE) return nullptr;
  // Only tables that are shared can be more, and a few levels of those would unfold into billions.
  const flatbuffers::uoffset_t most_tables = bytes.size() / sizeof(flatbuffers::soffset_t);
  flatbuffers::Verifier verifier(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size(), kMaxDepth,
                                 most_tables);
  return verifier.VerifyBuffer<Root>(nullptr) ? flatbuffers::GetRoot<Root>(bytes.data()) : nullptr;
}

template <typename T, typename Read>
auto read_each(const flatbuffers::Vector<T>* list, const Read& read) {
  std::vector<decltype(read(list->Get(0)))> values;
  for (flatbuffers::uoffset_t i = 0; list != nullptr && i < list->size(); ++i) values.push_back(read(list->Get(i)));
  return values;
}

template <typename T>
std::vector<T> read(const flatbuffers::Vector<T>* list) {
  // The verifier does not check that the elements are aligned.
  std::vector<T> values(list == nullptr ? 0 : list->size());
  if (!values.empty()) std::memcpy(values.data(), list->Data(), values.size() * sizeof(T));
  return values;
}

}  // namespace snugrt::flat
