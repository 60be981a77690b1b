#include "base/process.h"

namespace snugrt {

const Digest& build_identity() {
  static const Digest identity = digest_of(
#include "base/source_identity_generated.inc"
  );
  return identity;
}

}  // namespace snugrt
