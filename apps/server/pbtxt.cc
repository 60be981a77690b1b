#include "pbtxt.h"

#include <cctype>
#include <charconv>

#include "failure.h"

namespace snugrt::server {
namespace {

class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  /// `end` is zero at the top level.
  std::vector<TextField> fields(char end, int depth) {
    constexpr int kDeepest = 32;
    expect(depth < kDeepest, "less nesting");
    std::vector<TextField> found;
    while (!(end == 0 ? at_end() : take(end))) {
      const std::string name = word("a field's name");
      take(':');
      if (!take('[')) {
        found.push_back(value(name, depth));
      } else if (!take(']')) {
        do {
          found.push_back(value(name, depth));
        } while (take(','));
        expect(take(']'), "',' or ']'");
      }
      if (!take(',')) take(';');
    }
    return found;
  }

 private:
  void expect(bool found, const char* what) const { require(found, "line {}: expected {}", line_, what); }

  /// Passes over spaces and comments.
  bool at_end() {
    for (bool in_comment = false; !rest_.empty(); rest_.remove_prefix(1)) {
      in_comment = (in_comment || rest_[0] == '#') && rest_[0] != '\n' && rest_[0] != '\r';
      if (!in_comment && std::isspace(static_cast<unsigned char>(rest_[0])) == 0) return false;
      line_ += rest_[0] == '\n' ? 1 : 0;
    }
    return true;
  }

  bool take(char mark) {
    if (at_end() || rest_[0] != mark) return false;
    rest_.remove_prefix(1);
    return true;
  }

  std::string word(const char* what) {
    expect(!at_end(), what);
    const std::string found(rest_.substr(0, rest_.find_first_of(" \t\r\n#:;,{}<>[]\"'")));
    expect(!found.empty(), what);
    rest_.remove_prefix(found.size());
    return found;
  }

  std::string quoted(char quote) {
    std::string text;
    for (std::size_t i = 0; i < rest_.size() && rest_[i] != '\n'; ++i) {
      if (rest_[i] == quote) {
        rest_.remove_prefix(i + 1);
        return text;
      }
      text += rest_[i] == '\\' && i + 1 < rest_.size() ? rest_[++i] : rest_[i];
    }
    refuse(Status::Invalid, "line {}: expected the end of a string", line_);
  }

  TextField value(const std::string& name, int depth) {
    at_end();
    TextField field{name, line_};
    if (take('{')) {
      field.fields = fields('}', depth + 1);
    } else if (take('<')) {
      field.fields = fields('>', depth + 1);
    } else {
      field.value = take('"') ? quoted('"') : take('\'') ? quoted('\'') : word("a value");
    }
    return field;
  }

  std::string_view rest_;
  int line_ = 1;
};

}  // namespace

std::int64_t TextField::integer(std::int64_t least, std::int64_t most) const {
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), number);
  if (error != std::errc() || end != value.data() + value.size() || number < least || number > most) {
    reject(fmt::format("must be a number from {} to {}", least, most));
  }
  return number;
}

void TextField::reject(std::string_view why) const { refuse(Status::Invalid, "line {}: '{}' {}", line, name, why); }

std::vector<TextField> parse_pbtxt(std::string_view text) { return Parser(text).fields(0, 0); }

}  // namespace snugrt::server
