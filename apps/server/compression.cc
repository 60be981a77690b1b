#include "compression.h"

#include <zlib.h>

#include <memory>

#include "failure.h"

namespace snugrt::server {

std::string decompress(std::string_view body, std::string_view encoding,
                       const std::function<void(std::size_t)>& on_growth) {
  if (encoding != "gzip" && encoding != "deflate") {
    refuse(Status::Unsupported, "the content encoding '{}' is not supported", encoding);
  }
  constexpr int kEitherHeader = MAX_WBITS + 32;
  constexpr unsigned kPiece = 64 << 10;
  z_stream stream{.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(body.data())),
                  .avail_in = static_cast<unsigned>(body.size())};
  int result = inflateInit2(&stream, kEitherHeader);
  const std::unique_ptr<z_stream, int (*)(z_stream*)> started(&stream, inflateEnd);
  std::string plain;
  while (result == Z_OK) {
    plain.resize(stream.total_out + kPiece);
    stream.next_out = reinterpret_cast<Bytef*>(&plain[stream.total_out]);
    stream.avail_out = kPiece;
    result = inflate(&stream, Z_NO_FLUSH);
    on_growth(stream.total_out);
  }
  require(result == Z_STREAM_END, "the body is not valid {}", encoding);
  plain.resize(stream.total_out);
  return plain;
}

}  // namespace snugrt::server
