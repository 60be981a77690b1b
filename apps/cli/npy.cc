#include "npy.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>

#include "files.h"
#include "snugrt/files.h"

namespace snugrt::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::size_t kHeaderAlignment = 64;
constexpr std::pair<std::string_view, DType> kTypeCodes[] = {
    {"b1", DType::Bool}, {"i1", DType::I8},  {"u1", DType::U8},  {"i2", DType::I16},
    {"u2", DType::U16},  {"i4", DType::I32}, {"u4", DType::U32}, {"i8", DType::I64},
    {"u8", DType::U64},  {"f2", DType::F16}, {"f4", DType::F32}, {"f8", DType::F64},
};

struct Header {
  DType dtype;
  Extents shape;
  bool big_endian = false;
  bool fortran_order = false;
};

std::string_view take(std::string_view& text, std::size_t count) {
  if (count > text.size()) throw Error("its header is cut short");
  const std::string_view taken = text.substr(0, count);
  text.remove_prefix(count);
  return taken;
}

void skip(std::string_view& text, std::string_view characters) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(characters)));
}

/// The rest of the header from the value of `key` on. The header is a Python dict.
std::string_view value_of(std::string_view header, std::string_view key) {
  const std::size_t position = header.find(key);
  if (position == std::string_view::npos) throw Error(fmt::format("its header has no '{}'", key));
  take(header, position + key.size() + 1);
  skip(header, ": ");
  return header;
}

DType parse_type(std::string_view code, DType untyped) {
  for (const auto& [known, dtype] : kTypeCodes) {
    if (code == known) return dtype;
  }
  if (code == fmt::format("V{}", size_of(untyped))) return untyped;
  throw Error(fmt::format("its elements are of NumPy's type '{}', not booleans, integers or real numbers", code));
}

Extents parse_extents(std::string_view text) {
  Extents shape;
  for (skip(text, "( "); !text.starts_with(')'); skip(text, "L, ")) {
    std::int64_t extent = -1;
    take(text, std::from_chars(text.data(), text.data() + text.size(), extent).ptr - text.data());
    if (extent < 0) throw Error("its header has a malformed shape");
    shape.push_back(extent);
  }
  return shape;
}

/// Leaves the array's data in `file`.
Header take_header(std::string_view& file, DType untyped) {
  if (file.starts_with("PK")) throw Error("it is a zip archive, such as an .npz file, not an .npy file");
  if (!file.starts_with(kMagic)) throw Error("it is not a NumPy .npy file");
  const int version = static_cast<unsigned char>(take(file, kMagic.size() + 2)[kMagic.size()]);
  if (version < 1 || version > 3) throw Error(fmt::format("it has the unknown format version {}", version));
  const std::string_view length_bytes = take(file, version == 1 ? 2 : 4);
  std::uint32_t length = 0;
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  const std::string_view header = take(file, length);

  std::string_view type = value_of(header, "descr");
  const char quote = take(type, 1)[0];
  if (quote == '[') throw Error("it holds records, not numbers");
  const bool big_endian = take(type, 1) == ">";
  return {parse_type(type.substr(0, type.find(quote)), untyped), parse_extents(value_of(header, "shape")), big_endian,
          value_of(header, "fortran_order").starts_with("True")};
}

void check_size(const Header& header, std::size_t available) {
  std::size_t needed = size_of(header.dtype);
  for (const std::int64_t extent : header.shape) {
    if (__builtin_mul_overflow(needed, extent, &needed)) throw Error("its shape is too large");
  }
  if (needed > available) throw Error(fmt::format("it is cut short: {} bytes of data, not {}", available, needed));
}

void copy_from_fortran_order(const char* source, const Tensor& tensor) {
  const std::size_t size = size_of(tensor.dtype());
  const Extents& shape = tensor.shape();
  for (std::int64_t element = 0; element < tensor.elements(); ++element) {
    std::int64_t position = 0;
    std::int64_t rest = element;
    for (auto extent = shape.rbegin(); extent != shape.rend(); ++extent) {
      position = position * *extent + rest % *extent;
      rest /= *extent;
    }
    std::memcpy(tensor.as<char>() + element * size, source + position * size, size);
  }
}

Tensor parse(const Tensor& contents, DType untyped) {
  std::string_view file(contents.as<char>(), contents.bytes());
  const Header header = take_header(file, untyped);
  check_size(header, file.size());
  if (!header.fortran_order && !header.big_endian) {
    return {const_cast<char*>(file.data()), header.dtype, header.shape, {}, contents.owner()};
  }
  Tensor tensor = Tensor::allocate(header.dtype, header.shape);
  if (header.fortran_order) {
    copy_from_fortran_order(file.data(), tensor);
  } else {
    std::copy_n(file.data(), tensor.bytes(), tensor.as<char>());
  }
  if (header.big_endian) {
    const std::size_t size = size_of(header.dtype);
    for (char* element = tensor.as<char>(); element < tensor.as<char>() + tensor.bytes(); element += size) {
      std::reverse(element, element + size);
    }
  }
  return tensor;
}

std::string type_code(DType dtype) {
  for (const auto& [code, known] : kTypeCodes) {
    if (dtype == known) return std::string(code);
  }
  return fmt::format("V{}", size_of(dtype));
}

}  // namespace

Tensor read_npy(const std::string& path, DType untyped) {
  const Tensor file = read_file(path);
  try {
    return parse(file, untyped);
  } catch (const OutOfBudget&) {
    throw;
  } catch (const Error& error) {
    throw Error(fmt::format("cannot read {}: {}", path, error.what()));
  }
}

void write_npy(const std::string& path, const Tensor& tensor) {
  std::string header =
      fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{}), }}", type_code(tensor.dtype()),
                  fmt::join(tensor.shape(), ", "), tensor.shape().size() == 1 ? "," : "");
  const std::size_t unpadded = kMagic.size() + 4 + header.size() + 1;
  header.append(-unpadded % kHeaderAlignment, ' ').push_back('\n');
  const char preamble[] = {1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)};
  write_file(path, {kMagic, {preamble, sizeof preamble}, header, std::string_view(tensor.as<char>(), tensor.bytes())});
}

}  // namespace snugrt::cli
