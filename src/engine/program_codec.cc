#include "engine/program_codec.h"

#include <algorithm>
#include <protozero/buffer_vector.hpp>
#include <protozero/varint.hpp>
#include <type_traits>
#include <utility>

#include "base/error.h"
#include "engine/references.h"
#include "sym/table.h"

namespace snugrt::engine {
namespace {

/// Marks a field that is there for people.
template <typename T>
struct Label {
  T& value;
};
template <typename T>
Label(T&) -> Label<T>;

/// Hands each field of `x` to the reader or writer. Structured bindings name them all, so that a field added to
/// program.h and forgotten here does not compile.
template <typename Archive, typename T>
void fields(Archive& io, T& x) {
  using Plain = std::remove_const_t<T>;
  if constexpr (std::is_same_v<Plain, Buffer>) {
    auto& [kind, index, bytes, name, below, first_step, last_step] = x;
    io(kind, index, bytes, Label{name}, below, first_step, last_step);
  } else if constexpr (std::is_same_v<Plain, Port>) {
    auto& [name, dtype, shape, buffer, padding_axes] = x;
    io(Label{name}, dtype, shape, buffer, padding_axes);
  } else if constexpr (std::is_same_v<Plain, Launch>) {
    auto& [code, buffers, parameters, name, sources, flops, bytes_moved] = x;
    io(code, buffers, parameters, Label{name}, Label{sources}, flops, bytes_moved);
  } else if constexpr (std::is_same_v<Plain, Require>) {
    auto& [condition, message] = x;
    io(condition, Label{message});
  } else if constexpr (std::is_same_v<Plain, Program>) {
    auto& [target, symbols, inputs, outputs, requirements, buffers, order, constants, modules, steps, faults,
           independent_rows, row_obstacle] = x;
    io(target, Label{symbols}, inputs, outputs, requirements, buffers, order, constants, modules, steps, Label{faults},
       independent_rows, Label{row_obstacle});
  } else if constexpr (std::is_same_v<Plain, Release> || std::is_same_v<Plain, Step>) {
    auto& [a] = x;
    io(a);
  } else if constexpr (std::is_same_v<Plain, If> || std::is_same_v<Plain, Recipe>) {
    auto& [a, b, c] = x;
    io(a, b, c);
  } else if constexpr (std::is_same_v<Plain, Copy> || std::is_same_v<Plain, HostCall>) {
    auto& [a, b, c, d] = x;
    io(a, b, c, d);
  } else {
    auto& [a, b] = x;
    io(a, b);
  }
}

class Writer {
 public:
  explicit Writer(bool labels) : labels_(labels) {}

  template <typename... Fields>
  void operator()(const Fields&... values) {
    (put(values), ...);
  }

  /// The table of expressions, then the fields.
  std::vector<char> finish() && {
    const std::vector<char> body = std::exchange(bytes_, {});
    put(expressions_.words());
    bytes_.insert(bytes_.end(), body.begin(), body.end());
    return std::move(bytes_);
  }

 private:
  void put_number(std::uint64_t number) { protozero::add_varint_to_buffer(&bytes_, number); }
  void put_bytes(std::span<const std::byte> bytes) {
    put_number(bytes.size());
    const auto* start = reinterpret_cast<const char*>(bytes.data());
    bytes_.insert(bytes_.end(), start, start + bytes.size());
  }

  void put(const std::string& text) { put_bytes(std::as_bytes(std::span(text))); }
  void put(const Bytes& bytes) { put_bytes(bytes.span()); }
  void put(const Expr& e) { put_number(expressions_.add(e)); }
  /// Its number, counting from one, and the first time also its fields.
  void put(const std::shared_ptr<const Program>& program) {
    const auto found = std::find(programs_.begin(), programs_.end(), program.get());
    put_number(found - programs_.begin());
    if (found != programs_.end()) return;
    programs_.push_back(program.get());
    put(*program);
  }
  template <typename T>
  void put(const Label<T>& label) {
    if (labels_) put(label.value);
  }
  template <typename T>
  void put(const std::vector<T>& values) {
    put_number(values.size());
    for (const T& value : values) put(value);
  }
  template <typename... Cases>
  void put(const std::variant<Cases...>& variant) {
    put_number(variant.index());
    std::visit([&](const auto& value) { put(value); }, variant);
  }
  template <typename T>
  void put(const T& value) {
    if constexpr (std::is_scalar_v<T>) {
      put_number(static_cast<std::uint64_t>(value));
    } else {
      fields(*this, value);
    }
  }

  bool labels_;
  std::vector<char> bytes_;
  sym::TableWriter expressions_;
  std::vector<const Program*> programs_{nullptr};
};

void expect(bool condition) { check(condition, "the stored program is malformed"); }

class Reader {
 public:
  explicit Reader(std::span<const std::byte> bytes) : rest_(bytes) {
    std::vector<std::int64_t> words;
    get(words);
    expressions_ = sym::read_table(words);
  }

  template <typename... Fields>
  void operator()(Fields&&... values) {
    (get(values), ...);
  }

 private:
  std::uint64_t get_number() {
    const auto* next = reinterpret_cast<const char*>(rest_.data());
    const char* end = next + rest_.size();
    const std::uint64_t number = protozero::decode_varint(&next, end);
    rest_ = rest_.last(end - next);
    return number;
  }
  std::size_t get_up_to(std::size_t limit) {
    const std::uint64_t number = get_number();
    expect(number <= limit);
    return number;
  }
  std::span<const std::byte> get_bytes() {
    const std::uint64_t size = get_number();
    expect(size <= rest_.size());
    return std::exchange(rest_, rest_.subspan(size)).first(size);
  }

  void get(std::string& text) {
    const auto bytes = get_bytes();
    text.assign(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }
  void get(Bytes& value) {
    const auto bytes = get_bytes();
    if (!bytes.empty()) value = Bytes::own(std::vector(bytes.begin(), bytes.end()));
  }
  void get(Expr& e) {
    expect(!expressions_.empty());
    e = expressions_[get_up_to(expressions_.size() - 1)];
  }
  void get(std::shared_ptr<const Program>& program) {
    const std::size_t number = get_up_to(programs_.size());
    if (number == programs_.size()) {
      const auto fresh = std::make_shared<Program>();
      programs_.emplace_back();  // Null until it is whole, so that no program can hold itself.
      get(*fresh);
      programs_[number] = fresh;
    }
    program = programs_[number];
    expect(program != nullptr || number == 0);
  }
  template <typename T>
  void get(Label<T>& label) {
    get(label.value);
  }
  template <typename T>
  void get(std::vector<T>& values) {
    constexpr int kMaxDepth = 256;
    expect(++depth_ <= kMaxDepth);
    for (std::size_t count = get_up_to(rest_.size()); count > 0; --count) get(values.emplace_back());
    values.shrink_to_fit();
    --depth_;
  }
  template <typename... Cases>
  void get(std::variant<Cases...>& variant) {
    const std::size_t index = get_up_to(sizeof...(Cases) - 1);
    std::size_t position = 0;
    ((position++ == index ? get(variant.template emplace<Cases>()) : void()), ...);
  }
  template <typename T>
  void get(T& value) {
    if constexpr (std::is_scalar_v<T>) {
      value = static_cast<T>(get_number());
    } else {
      fields(*this, value);
    }
  }

  std::span<const std::byte> rest_;
  int depth_ = 0;
  std::vector<Expr> expressions_;
  std::vector<std::shared_ptr<const Program>> programs_{nullptr};
};

Bytes write(const Program& program, bool labels) {
  Writer writer(labels);
  writer(program);
  return Bytes::own(std::move(writer).finish());
}

}  // namespace

Bytes encode(const Program& program) { return write(program, /*labels=*/true); }

Program decode_program(std::span<const std::byte> bytes, std::size_t weights) {
  Program program;
  try {
    Reader{bytes}(program);
  } catch (const protozero::exception&) {
    expect(false);
  }
  check_references(program, weights);
  return program;
}

Digest digest_of_behaviour(const Program& program) { return digest_of(write(program, /*labels=*/false).span()); }

}  // namespace snugrt::engine
