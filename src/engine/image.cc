#include "engine/image.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/arithmetic.h"
#include "base/dense_bytes.h"
#include "base/error.h"
#include "base/files.h"
#include "base/flat.h"
#include "base/mapped_file.h"
#include "base/parallel.h"
#include "engine/manifest_generated.h"
#include "snugrt/progress.h"

namespace snugrt::engine {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::array<char, 8> kMagic{'\x89', 'S', 'N', 'U', 'G', '\r', '\n', '\x1a'};
constexpr std::uint64_t kFormat = 1;
constexpr std::size_t kSectionAlignment = 256;

struct Header {
  std::array<char, 8> magic = kMagic;
  std::uint64_t format = kFormat;
  std::uint64_t manifest_bytes = 0;
  Digest manifest_digest;
};

std::size_t section_start(std::size_t after) { return round_up(after, kSectionAlignment); }

stored::Digest to_stored(const Digest& digest) { return {digest.low, digest.high}; }
Digest from_stored(const stored::Digest& digest) { return {digest.low(), digest.high()}; }
Bytes copy_of(const Bytes& bytes) { return Bytes::own(std::vector(bytes.span().begin(), bytes.span().end())); }

/// Hands out a file's sections in order, and checks them in batches.
class SectionReader {
 public:
  explicit SectionReader(Bytes file) : file_(std::move(file)) {}

  Bytes next(std::uint64_t size, const Digest& digest, std::string what) {
    const std::size_t start = section_start(end_);
    check(start <= file_.size() && size <= file_.size() - start, "it is cut short, in {}", what);
    unchecked_.push_back({file_.slice(end_, start - end_), file_.slice(start, size), digest, std::move(what)});
    end_ = start + size;
    return unchecked_.back().contents;
  }
  Bytes next(const stored::Section& section, std::string what) {
    return next(section.bytes(), from_stored(section.digest()), std::move(what));
  }
  bool at_end() const { return end_ == file_.size(); }

  /// Throws unless every section handed out so far is sound.
  void verify() {
    for_each_in_parallel(unchecked_.size(), threads_for_bytes(static_cast<std::int64_t>(end_)), [&](std::size_t i) {
      ProgressScope::report("reading weights");
      const auto& [padding, contents, digest, what] = unchecked_[i];
      check(
          std::ranges::count(padding.span(), std::byte{0}) == padding.size() && digest_of_contents(contents) == digest,
          "it is corrupted: the checksum of {} does not match", what);
    });
    unchecked_.clear();
  }

 private:
  struct Section {
    Bytes padding;
    Bytes contents;
    Digest digest;
    std::string what;
  };

  Bytes file_;
  std::size_t end_ = sizeof(Header);
  std::vector<Section> unchecked_;
};

Weight read_weight(const stored::Weight& source, SectionReader& sections) {
  check(source.dtype() < kDTypeCount, "it uses a type of a later release of SnugRT");
  Weight weight{source.name()->str(), static_cast<DType>(source.dtype()), flat::read(source.shape()), source.baked()};
  const std::int64_t bytes = dense_bytes(weight.dtype, weight.shape).value_or(-1);
  check(bytes >= 0, "the shape of weight '{}' is malformed", weight.name);
  check(source.contents() != nullptr || !weight.baked, "it lacks the baked weight '{}'", weight.name);
  if (const stored::Section* contents = source.contents()) {
    check(contents->bytes() == bytes, "the size of weight '{}' does not match its shape", weight.name);
    weight.bytes = sections.next(*contents, fmt::format("weight '{}'", weight.name));
    weight.digest = from_stored(contents->digest());
  }
  return weight;
}

Image parse(const Bytes& file) {
  check(file.size() > 0, "it is empty");
  check(is_engine_file(file), "it is not a SnugRT engine");
  Header header;
  check(file.size() >= sizeof header, "it is cut short, in its header");
  std::memcpy(&header, file.data(), sizeof header);
  check(header.format == kFormat,
        "it is corrupted or from a later release: its format is {}, and this release reads {}", header.format, kFormat);

  SectionReader sections(file);
  const Bytes table = copy_of(sections.next(header.manifest_bytes, header.manifest_digest, "its table of contents"));
  sections.verify();
  const auto* manifest = flat::verified<stored::Manifest>(table.span());
  check(manifest != nullptr, "its table of contents is malformed");
  const auto shapes = flat::read_each(manifest->shapes(), [](const stored::Shape* shape) {
    return std::pair(shape->input()->str(), flat::read(shape->extents()));
  });
  Image image{
      .name = manifest->name()->str(),
      .settings = {manifest->precision()->str(), {shapes.begin(), shapes.end()}, manifest->fusion()},
      .target = manifest->target()->str(),
      .build = from_stored(*manifest->build()),
      .graph = copy_of(sections.next(*manifest->graph(), "its graph")),
      .program = copy_of(sections.next(*manifest->program(), "its program")),
      .weights = flat::read_each(manifest->weights(), [&](const auto* w) { return read_weight(*w, sections); }),
      .tuning_seconds = manifest->tuning_seconds(),
  };
  sections.verify();
  check(sections.at_end(), "it is corrupted: there are bytes after its end");
  return image;
}

Bytes manifest_of(const Image& image, bool with_weights) {
  flatbuffers::FlatBufferBuilder out;
  const auto weights = flat::write_each(out, image.weights, [&](const Weight& weight) {
    std::optional<stored::Section> contents;
    if (weight.bytes && (with_weights || weight.baked))
      contents.emplace(weight.bytes->size(), to_stored(*weight.digest));
    return stored::CreateWeightDirect(out, weight.name.c_str(), static_cast<std::uint8_t>(weight.dtype), &weight.shape,
                                      weight.baked, contents ? &*contents : nullptr);
  });
  const auto shapes = flat::write_each(out, image.settings.shapes, [&](const auto& entry) {
    return stored::CreateShapeDirect(out, entry.first.c_str(), &entry.second);
  });
  const stored::Digest build = to_stored(image.build);
  const stored::Section graph(image.graph.size(), to_stored(digest_of_contents(image.graph)));
  const stored::Section program(image.program.size(), to_stored(digest_of_contents(image.program)));
  const auto name = out.CreateString(image.name);
  const auto precision = out.CreateString(image.settings.precision);
  return flat::finish(
      out, stored::CreateManifest(out, name, precision, shapes, image.settings.fusion, out.CreateString(image.target),
                                  &build, &graph, &program, weights, image.tuning_seconds));
}

}  // namespace

Digest digest_of_contents(const Bytes& bytes) {
  Hasher hasher;
  for_each_piece(bytes.span(), [&](std::span<const std::byte> piece, std::size_t) { hasher.add(piece); });
  return hasher.digest();
}

void seal(std::span<Weight> weights, bool recheck) {
  const auto is_due = [&](const Weight& weight) { return weight.bytes && (recheck || !weight.digest); };
  std::int64_t bytes = 0;
  for (const Weight& weight : weights) bytes += is_due(weight) ? std::ssize(*weight.bytes) : 0;
  for_each_in_parallel(weights.size(), threads_for_bytes(bytes), [&](std::size_t i) {
    Weight& weight = weights[i];
    if (!is_due(weight)) return;
    ProgressScope::report("reading weights");
    check_unchanged(weight.bytes->span());
    const Digest digest = digest_of_contents(*weight.bytes);
    check(weight.digest.value_or(digest) == digest,
          "the source of weight '{}' has changed since it was read; compile or load the model again", weight.name);
    weight.digest = digest;
  });
}

bool is_engine_file(const Bytes& file) {
  return file.size() > 0 && std::memcmp(file.data(), kMagic.data(), std::min(file.size(), kMagic.size())) == 0;
}

Image read_image(const std::string& path) {
  const Bytes file = map_file(path);
  try {
    return parse(file);
  } catch (const Error& error) {
    fail("cannot load '{}': {}", path, error.what());
  }
}

void write_image(const std::string& path, const Image& image, bool with_weights, bool durable) {
  const Bytes manifest = manifest_of(image, with_weights);
  const Header header{.manifest_bytes = manifest.size(), .manifest_digest = digest_of_contents(manifest)};
  AtomicFile file(path);
  file.write(0, std::as_bytes(std::span(&header, 1)));
  std::size_t end = sizeof header;
  const auto append = [&](const Bytes& section) {
    const std::size_t start = section_start(end);
    file.write(end, std::span<const std::byte>(std::array<std::byte, kSectionAlignment>{}).first(start - end));
    for_each_piece(section.span(), [&](auto piece, std::size_t offset) {
      ProgressScope::report("saving");
      file.write(start + offset, piece);
    });
    check_unchanged(section.span());
    end = start + section.size();
  };
  append(manifest);
  append(image.graph);
  append(image.program);
  for (const Weight& weight : image.weights) {
    if (weight.bytes && (with_weights || weight.baked)) append(*weight.bytes);
  }
  file.commit(durable);
}

}  // namespace snugrt::engine
