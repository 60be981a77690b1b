#include "generate/model.h"

#include <algorithm>
#include <bit>

#include "base/arithmetic.h"

namespace snugrt::generate {
namespace {

constexpr std::int64_t kSamplingFields = sizeof(Sampling) / sizeof(float);
/// Up to this much stays mapped, and idle, between requests: mapping it again would slow down short ones.
constexpr std::int64_t kIdleBytes = std::int64_t{128} << 20;

/// Zero stays zero.
std::int64_t power_of_two(std::int64_t count, std::int64_t least = 1) {
  return count == 0 ? 0 : std::max(static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(count)), least);
}

KvCache cache_for(const Engine& decoder, runtime::ManagedDevice& device) {
  const PortInfo& port = *std::ranges::find_if(decoder.inputs(), is_cache);
  return {device, decoder.name(), std::ranges::count_if(decoder.inputs(), is_cache), port.dtype,
          Extents(port.shape.begin() + 1, port.shape.end())};
}

/// The plans count twice what the two engines share, and the ledger counts other models of the same name.
std::int64_t weights_of(const Engine& encoder, const Engine& decoder, runtime::ManagedDevice& device) {
  std::int64_t entered = 0;
  for (const MemoryRow& row : device.ledger().report().rows) {
    if (row.owner == decoder.name() && row.purpose == "weights") entered += row.bytes;
  }
  return std::min(entered, encoder.plan().weights_bytes + decoder.plan().weights_bytes);
}

}  // namespace

void Load::add(std::int64_t count, std::int64_t own_past, std::int64_t own_source, const Appetite& own) {
  sequences += count;
  past = std::max(past, own_past);
  source = std::max(source, own_source);
  ranking_sequences += own.ranked > 0 ? count : 0;
  showing_sequences += own.logits ? count : 0;
  appetite = {std::max(appetite.ranked, own.ranked), std::max(appetite.listed, own.listed)};
}

Model::Model(const Engine& encoder, const Engine& decoder, runtime::ManagedDevice& device, std::int64_t vocabulary)
    : device_(device),
      vocabulary_(vocabulary),
      weights_bytes_(weights_of(encoder, decoder, device)),
      capacity_bytes_(device.device().capacity().total_bytes),
      cache_(cache_for(decoder, device)),
      encoder_(encoder, device, cache_.tensors()),
      decoder_(decoder, device, cache_.tensors()),
      stream_(device.device().create_stream()) {}

Model::~Model() { device_.device().destroy_stream(stream_); }

Shapes Model::encoder_shapes(std::int64_t tokens) {
  return {{"tokens", {tokens}}, {"spans", {tokens, 2}}, {"rows", {tokens}}};
}

Shapes Model::decoder_shapes(const Load& load) {
  return {{"tokens", {load.sequences}},
          {"positions", {load.sequences}},
          {"past", {load.sequences, load.past}},
          {"source", {load.sequences, load.source}},
          {"normalize", {load.sequences}},
          {"edited", {load.edits, 2}},
          {"edits", {load.edits, 2}},
          {"ranked", {load.ranking_sequences}},
          {"sampling", {load.ranking_sequences, kSamplingFields}},
          {"keys", {load.ranking_sequences}},
          {"depth", {load.appetite.ranked, 0}},
          {"listed", {load.appetite.listed, 0}},
          {"shown", {load.showing_sequences}}};
}

// Few shapes make few CUDA graphs. Padding sequences costs a GPU little, but the CPU its share of the arithmetic.
Load Model::rounded(Load load) const {
  for (std::int64_t* count : {&load.sequences, &load.ranking_sequences}) {
    if (device_.id().is_cpu()) break;
    const std::int64_t ceiling = power_of_two(*count);
    *count = ceiling <= 16 ? ceiling : round_up(*count, std::max<std::int64_t>(ceiling / 8, 8));
  }
  load.past = power_of_two(load.past, 64);
  load.source = power_of_two(load.source, 64);
  load.edits = power_of_two(load.edits, 256);
  load.appetite.ranked = std::min(power_of_two(load.appetite.ranked), vocabulary_);
  return load;
}

std::int64_t Model::run_bytes(std::int64_t tokens, const Load& load) {
  const Pass::Footprint encoding = encoder_.footprint(encoder_shapes(round_up(tokens, 32)));
  const Pass::Footprint decoding = decoder_.footprint(decoder_shapes(rounded(load)));
  return std::max(encoding.scratch, decoding.scratch) + encoding.block + decoding.block;
}

void Model::run(Pass& pass) { peak_bytes_ = std::max(peak_bytes_, pass.run(stream_) + cache_.bytes()); }

void Model::encode(std::span<const Prompt> prompts) {
  std::int64_t count = 0;
  for (const Prompt& prompt : prompts) count += std::ssize(prompt.tokens);
  encoder_.prepare(encoder_shapes(count));
  const std::span spans = encoder_.port("spans");
  std::int32_t begin = 0;
  for (const Prompt& prompt : prompts) {
    const auto end = begin + static_cast<std::int32_t>(prompt.tokens.size());
    std::ranges::copy(prompt.tokens, &encoder_.port("tokens")[begin]);
    std::ranges::copy(prompt.rows, &encoder_.port("rows")[begin]);
    for (std::int64_t token = begin; token < end; ++token) {
      spans[2 * token] = begin;
      spans[2 * token + 1] = end;
    }
    begin = end;
  }
  run(encoder_);
}

void Model::write_questions(std::span<const Sequence> sequences) {
  // Padding: a sequence with no rows, an edit of no sequence, and a ranking of sequence 0.
  for (const char* name : {"tokens", "positions", "normalize", "ranked"}) std::ranges::fill(decoder_.port(name), 0);
  for (const char* name : {"past", "source", "edited"}) std::ranges::fill(decoder_.port(name), -1);
  std::ranges::fill(decoder_.port<Sampling>("sampling"), Sampling());
  const std::span tokens = decoder_.port("tokens");
  const std::span positions = decoder_.port("positions");
  const std::span normalize = decoder_.port("normalize");
  const std::span past = decoder_.port("past");
  const std::span source = decoder_.port("source");
  auto edited = decoder_.port("edited").begin();
  auto edits = decoder_.port<float>("edits").begin();
  auto ranked = decoder_.port("ranked").begin();
  auto sampling = decoder_.port<Sampling>("sampling").begin();
  auto keys = decoder_.port<std::uint64_t>("keys").begin();
  auto shown = decoder_.port("shown").begin();

  for (int at = 0; at < std::ssize(sequences); ++at) {
    const auto& [question, own_past, own_source] = sequences[at];
    tokens[at] = question.token;
    positions[at] = static_cast<std::int32_t>(own_past.size()) - 1;
    normalize[at] = question.normalize ? 1 : 0;
    std::ranges::reverse_copy(own_past, &past[at * (past.size() / tokens.size())]);
    std::ranges::copy(own_source, &source[at * (source.size() / tokens.size())]);
    for (const Edit& edit : question.edits) {
      *edited++ = at;
      *edited++ = edit.token;
      *edits++ = edit.penalty;
      *edits++ = edit.bias;
    }
    if (question.appetite.ranked > 0) {
      *ranked++ = at;
      *sampling++ = question.sampling;
      *keys++ = question.random_key;
    }
    if (question.appetite.logits) *shown++ = at;
  }
}

std::vector<Answer> Model::step(std::span<const Sequence> sequences) {
  Load load;
  for (const auto& [question, past, source] : sequences) {
    load.add(1, std::ssize(past), std::ssize(source), question.appetite);
    load.edits += std::ssize(question.edits);
  }
  decoder_.prepare(decoder_shapes(rounded(load)));
  write_questions(sequences);
  run(decoder_);

  std::vector<Answer> answers;
  answers.reserve(sequences.size());
  const std::span best = decoder_.port("best");
  std::size_t ranked = 0;
  std::size_t shown = 0;
  for (const Sequence& sequence : sequences) {
    const Appetite& appetite = sequence.question.appetite;
    Answer answer{.best = best[answers.size()]};
    if (appetite.ranked > 0) {
      answer.candidates = decoder_.port("candidates").subspan(ranked * load.appetite.listed, appetite.listed);
      answer.scores = decoder_.port<float>("scores").subspan(ranked * load.appetite.listed, appetite.listed);
      answer.drawn = decoder_.port("drawn")[ranked++];
    }
    if (appetite.logits) answer.logits = decoder_.port<float>("logits").subspan(shown++ * vocabulary_, vocabulary_);
    answers.push_back(answer);
  }
  return answers;
}

void Model::rest() {
  encoder_.rest();
  decoder_.rest();
  cache_.shrink();
  if (peak_bytes_ <= kIdleBytes) return;
  device_.trim();
  peak_bytes_ = 0;
}

}  // namespace snugrt::generate
