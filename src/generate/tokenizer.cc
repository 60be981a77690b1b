#include "snugrt/tokenizer.h"

#include <filesystem>

#include "base/error.h"
#include "base/shared_library.h"

namespace snugrt {

std::unique_ptr<Tokenizer> open_tokenizer(const std::string& folder) {
  const std::string path = folder + "/spiece.model";
  std::error_code ignored;
  check(std::filesystem::exists(path, ignored),
        "'{}' has no spiece.model, so native code can only give it token ids; the Python package takes text for any "
        "model",
        folder);
  // apps/sentencepiece is a library of its own, so that only those who use text need SentencePiece.
  static const auto* const library =
      new SharedLibrary("libsnugrt_sentencepiece.so", "text needs the SentencePiece library (libsentencepiece0)");
  return std::unique_ptr<Tokenizer>(
      library->function<Tokenizer*(const char*)>("snugrt_open_sentencepiece")(path.c_str()));
}

}  // namespace snugrt
