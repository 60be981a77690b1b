#pragma once

#include "../server/options.h"
#include "commands.h"

namespace snugrt::cli {

ExitStatus serve_command(const Arguments& arguments, server::Options options);

}  // namespace snugrt::cli
