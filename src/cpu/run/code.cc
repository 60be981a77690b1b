#include "cpu/run/code.h"

#include <cstring>
#include <type_traits>

#include "base/error.h"

namespace snugrt::cpu {
namespace {

/// Raise it with any change to code.h or bytecode.h.
constexpr std::uint32_t kFormat = 3;

/// Copied as bytes. Having no padding keeps equal programs equal in a file.
template <typename T>
concept Plain = std::has_unique_object_representations_v<T>;

struct Writer {
  std::string bytes;

  template <typename T>
  void put(const T& value) {
    if constexpr (Plain<T>) {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
    } else {
      T::fields(value, [this](const auto&... fields) { (put(fields), ...); });
    }
  }

  template <Plain T>
  void put(const std::vector<T>& values) {
    put(static_cast<std::uint32_t>(values.size()));
    for (const T& value : values) put(value);
  }
};

struct Reader {
  std::string_view bytes;

  const char* take(std::size_t count) {
    check(count <= bytes.size(), "a CPU kernel in the engine is cut short");
    const char* start = bytes.data();
    bytes.remove_prefix(count);
    return start;
  }

  template <typename T>
  void get(T& value) {
    if constexpr (Plain<T>) {
      std::memcpy(&value, take(sizeof(T)), sizeof(T));
    } else {
      T::fields(value, [this](auto&... fields) { (get(fields), ...); });
    }
  }

  void get(bool& value) { value = *take(1) != 0; }

  template <Plain T>
  void get(std::vector<T>& values) {
    std::uint32_t count = 0;
    get(count);
    Reader elements{{take(count * sizeof(T)), count * sizeof(T)}};
    values.resize(count);
    for (T& value : values) elements.get(value);
  }
};

template <std::size_t Kind = 0>
Code blank_code(std::uint32_t kind) {
  if constexpr (Kind < std::variant_size_v<Code>) {
    return kind == Kind ? Code(std::in_place_index<Kind>) : blank_code<Kind + 1>(kind);
  } else {
    fail("the engine holds a CPU kernel of unknown kind {}", kind);
  }
}

}  // namespace

std::string encode(const Code& code) {
  Writer writer;
  writer.put(kFormat);
  writer.put(static_cast<std::uint32_t>(code.index()));
  std::visit([&](const auto& kernel) { writer.put(kernel); }, code);
  return std::move(writer.bytes);
}

Code decode(std::string_view bytes) {
  Reader reader{bytes};
  std::uint32_t format = 0;
  std::uint32_t kind = 0;
  reader.get(format);
  check(format == kFormat, "the engine's CPU kernels are in format {}, and this release runs {}", format, kFormat);
  reader.get(kind);
  Code code = blank_code(kind);
  std::visit([&](auto& kernel) { reader.get(kernel); }, code);
  return code;
}

}  // namespace snugrt::cpu
