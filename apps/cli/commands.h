#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "snugrt/options.h"
#include "timing.h"

namespace snugrt::cli {

enum ExitStatus { kSuccess = 0, kFailure = 1, kBadUsage = 2, kOutOfBudget = 3 };

/// A mistake on the command line, as opposed to one in a model or its inputs.
class UsageError : public Error {
 public:
  using Error::Error;
};

/// The command line. Each command reads only what it declares in main.cc.
struct Arguments {
  std::string model;
  std::vector<std::string> models;
  CompileOptions options;
  std::vector<std::string> shapes;  ///< NAME=1x3x224x224
  std::vector<std::string> inputs;  ///< NAME=FILE.npy
  std::string budget;
  std::string output;
  bool json = false;

  bool strip_weights = false;
  bool list_steps = false;
  bool list_weights = false;
  std::string keep = "0";
  std::string html;
  std::string vary;
  TimingOptions timing;
  bool host_io = false;
  bool profile = false;
  std::string trace;
  std::map<std::string, std::string> trtexec_flags;
  std::vector<std::string> prompts;
  bool ids = false;
  std::map<std::string, std::string> generation;  ///< GenerationConfig's fields, as JSON.
};

ExitStatus run_command(const Arguments& arguments);
ExitStatus build_command(const Arguments& arguments);
ExitStatus plan_command(const Arguments& arguments);
ExitStatus bench_command(const Arguments& arguments);
ExitStatus check_command(const Arguments& arguments);
ExitStatus inspect_command(const Arguments& arguments);
ExitStatus cache_list_command(const Arguments& arguments);
ExitStatus cache_prune_command(const Arguments& arguments);
ExitStatus generate_command(const Arguments& arguments);
ExitStatus exec_command(const Arguments& arguments);
/// Prints the line that scripts written for trtexec look for.
void announce_exec(const char* state);

}  // namespace snugrt::cli
