#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/hash.h"
#include "snugrt/options.h"

namespace snugrt::engine {

/// A tensor of the source model, which recipes make the program's constants from.
struct Weight {
  std::string name;
  DType dtype = DType::F32;
  Extents shape;
  bool baked = false;
  std::optional<Bytes> bytes;    ///< None if it was stripped.
  std::optional<Digest> digest;  ///< Of the bytes, as they were when first read.
};

/// The choices that a program follows from, beside its graph and its target.
struct Settings {
  std::string precision;
  Shapes shapes;
  bool fusion = true;

  friend bool operator==(const Settings&, const Settings&) = default;
};

/// All that an engine file holds.
struct Image {
  std::string name;
  Settings settings;
  std::string target;
  Digest build;   ///< The build_identity() that wrote `program`.
  Bytes graph;    ///< See ir::serialize.
  Bytes program;  ///< See engine::encode.
  std::vector<Weight> weights;
  double tuning_seconds = 0;  ///< What the build of `program` was allowed.
};

/// Reads a piece at a time, and leaves no mapped page resident.
Digest digest_of_contents(const Bytes& bytes);
/// Gives a digest to each weight that has bytes and none yet. With `recheck`, throws Error if another's bytes changed.
void seal(std::span<Weight> weights, bool recheck);

/// Whether `file` starts as an engine file does.
bool is_engine_file(const Bytes& file);
/// Checks every byte of the file. The weights point into it; nothing else does. Throws Error naming path and cause.
Image read_image(const std::string& path);
/// Atomic. The weights are sealed. Without `with_weights`, only the baked ones are written.
void write_image(const std::string& path, const Image& image, bool with_weights, bool durable);

}  // namespace snugrt::engine
