#pragma once

#include <span>

namespace snugrt::cli {

enum class Effect { Honoured, Needless, Refused };

struct TrtexecFlag {
  const char* name;
  const char* value;  ///< What follows the '=', or null for a switch.
  Effect effect;
  const char* help;  ///< For a flag that is not honoured, the reason.
};

std::span<const TrtexecFlag> trtexec_flags();

}  // namespace snugrt::cli
