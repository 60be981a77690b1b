#pragma once

#include "compiler/compile.h"
#include "compiler/constants.h"
#include "compiler/fusion/schedule.h"
#include "compiler/hints.h"

namespace snugrt::compiler {

/// Has `target` write the code of each kernel, and makes the schedule's tasks its program's steps.
void emit_steps(Schedule& schedule, Target& target, Constants& constants, const Hints& hints, const Options& options);

/// Writes a file into Options::dump_dir, if that is set.
void dump(const Options& options, const std::string& file_name, const std::function<std::string()>& text);

}  // namespace snugrt::compiler
