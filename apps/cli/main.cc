// The command line's grammar, and how failures become messages and exit statuses.

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <cerrno>
#include <cstring>

#include "commands.h"
#include "output.h"
#include "serve.h"
#include "snugrt/memory.h"
#include "trtexec_flags.h"

namespace snugrt::cli {
namespace {

using Command = std::function<ExitStatus(const Arguments&)>;

constexpr char kExitStatuses[] = "Exit status: 0 success, 1 failure, 2 a mistake on the command line, 3 out of budget.";

constexpr std::pair<const char*, const char*> kSearchOptions[] = {
    {"max_new_tokens", "Stop after this many tokens"},
    {"min_new_tokens", "Do not end before this many"},
    {"num_beams", "Above 1, use beam search"},
    {"length_penalty", "With beams, a higher one favours longer text"},
    {"temperature", "With --do-sample, a higher one flattens the odds"},
    {"top_k", "Draw among this many of the likeliest tokens; 0 for all"},
    {"top_p", "Draw among the likeliest tokens whose odds add up to this"},
    {"min_p", "Draw among tokens with this share of the likeliest one's odds"},
    {"seed", "Makes the draws repeatable"},
    {"repetition_penalty", "Above 1, lowers the score of a token that was produced"},
    {"presence_penalty", "Taken off such a token's score once"},
    {"frequency_penalty", "Taken off it for each use"},
    {"no_repeat_ngram_size", "No run of this many tokens comes twice"},
};

/// Makes what `parse` refuses a mistake on the command line.
template <typename Result>
CLI::Validator parsed_by(Result (*parse)(std::string_view)) {
  const auto objection = [parse](const std::string& text) -> std::string {
    try {
      parse(text);
      return "";
    } catch (const Error& error) {
      return error.what();
    }
  };
  return {objection, ""};
}

template <typename Number>
CLI::Validator within(Number least, Number most) {
  const auto objection = [=](std::string& text) -> std::string {
    if (CLI::Range(least, most)(text).empty()) return "";
    return fmt::format("'{}' is not a {}number from {} to {}", text, std::is_integral_v<Number> ? "whole " : "", least,
                       most);
  };
  return {objection, ""};
}

/// `help run` means `run --help`. CLI11 takes the words last first.
std::vector<std::string> words_to_parse(std::vector<std::string> words) {
  if (!words.empty() && words[0] == "help") {
    words.erase(words.begin());
    words.emplace_back("--help");
  }
  return {words.rbegin(), words.rend()};
}

class Grammar {
 public:
  Grammar() {
    app_.set_version_flag("--version", "SnugRT " + version());
    app_.require_subcommand(1);
    app_.get_formatter()->column_width(34);
    app_.footer(fmt::format("`snugrt SUBCOMMAND --help` gives its options and an example.\n{}", kExitStatuses));
    add_run();
    add_build();
    add_plan();
    add_bench();
    add_readers();
    add_generate();
    add_serve();
    add_exec();
  }

  ExitStatus execute(int count, char** words) {
    try {
      app_.parse(words_to_parse({words + 1, words + count}));
      const ExitStatus status = command_(arguments_);
      if (std::fflush(stdout) != 0) throw Error(fmt::format("cannot print the result: {}", std::strerror(errno)));
      return status;
    } catch (const CLI::Success& request) {
      app_.exit(request);
      return kSuccess;
    } catch (const CLI::ParseError& error) {
      if (app_.got_subcommand("exec")) announce_exec("FAILED");
      return report(explain(error), kBadUsage);
    } catch (const UsageError& error) {
      return report(error.what(), kBadUsage);
    } catch (const OutOfBudget& error) {
      return report(error.what(), kOutOfBudget);
    } catch (const std::exception& error) {
      return report(error.what(), kFailure);
    }
  }

 private:
  ExitStatus report(const std::string& message, ExitStatus status) const {
    std::fflush(stdout);
    fmt::print(stderr, "snugrt: {}\n", message);
    if (arguments_.json) print_json_error(message);
    return status;
  }

  std::string explain(const CLI::ParseError& error) const {
    const std::vector<CLI::App*> chosen = app_.get_subcommands();
    const CLI::App& last = chosen.empty() ? app_ : *chosen[0];
    if (last.get_require_subcommand_min() <= last.get_subcommands().size()) {
      return fmt::format("{}\nSee `snugrt {} --help`.", error.what(), last.get_name());
    }
    const std::vector<std::string> words = last.remaining();
    return fmt::format("{}\n\n{}", words.empty() ? "choose a command" : "'" + words[0] + "' is not a command",
                       app_.help());
  }

  CLI::App& add_command(CLI::App& parent, const char* name, const char* summary, const char* example,
                        const Command& command) {
    CLI::App& added = *parent.add_subcommand(name, summary);
    added.footer(fmt::format("Example:\n  snugrt {}\n\n{}", example, kExitStatuses));
    added.callback([this, command] { command_ = command; });
    if (added.get_name() != "exec") added.add_flag("--json", arguments_.json, "Print one JSON object");
    return added;
  }

  void add_model(CLI::App& command) {
    command.add_option("MODEL", arguments_.model, "An .onnx or .snug file")->required()->type_name("");
  }

  static void add_repeatable(CLI::App& command, const char* name, std::vector<std::string>& values, const char* form,
                             const char* help) {
    command.add_option(name, values, help)->type_name(form)->allow_extra_args(false);
  }

  void add_cache_dir(CLI::App& command) {
    command.add_option("--cache-dir", arguments_.options.cache_dir, "Default: $SNUGRT_CACHE_DIR, else the XDG cache")
        ->type_name("DIR");
  }

  void add_compile_options(CLI::App& command) {
    CompileOptions& options = arguments_.options;
    command.add_option("-d,--device", options.device, "auto (default), cpu, cuda or cuda:N")
        ->type_name("DEVICE")
        ->check(parsed_by(DeviceId::parse));
    command.add_option("--precision", options.precision, "fp32, fp16, bf16 or fp8. Default: the model's own types")
        ->type_name("TYPE")
        ->check(CLI::IsMember({"fp32", "fp16", "bf16", "fp8"}).description(""));
    add_repeatable(command, "--shape", arguments_.shapes, "NAME=1x3x8", "An input's shape; repeatable");
    command.add_option("--tune", options.tuning_seconds, "Time for trying kernels on the GPU")
        ->type_name("SECONDS")
        ->check(within(0.0, 1e6));
    command
        .add_option_function<std::string>(
            "--resident-weights",
            [&options](const std::string& size) { options.resident_weight_bytes = parse_bytes(size); },
            "Keep this much of the weights on the device, and stream the rest")
        ->type_name("SIZE")
        ->check(parsed_by(parse_bytes));
    add_cache_dir(command);
    command.add_flag_callback("--no-cache", [&options] { options.cache = false; }, "Neither read nor write the cache");
    command.add_flag_callback("--no-fusion", [&options] { options.fusion = false; }, "Make each node its own kernel");
    command.add_flag_callback(
        "--no-cuda-graphs", [&options] { options.cuda_graphs = false; }, "Launch kernels one by one");
    command.add_option("--dump", options.dump_dir, "Write the graph after each pass, and the kernels")
        ->type_name("DIR");
  }

  void add_target(CLI::App& command) {
    command
        .add_option("--target", arguments_.options.target, "cpu, sm_86, sm_90a, ...: a device that need not be here")
        ->type_name("TARGET")
        ->excludes("--device");
  }

  CLI::Option* add_budget(CLI::App& command, const char* help = "The most device memory to use, such as 8GiB") {
    return command.add_option("--budget", arguments_.budget, help)->type_name("SIZE")->check(parsed_by(parse_bytes));
  }

  void add_inputs(CLI::App& command) {
    add_repeatable(command, "-i,--input", arguments_.inputs, "NAME=FILE", "An input, from an .npy file; repeatable");
  }

  void add_run() {
    CLI::App& run = add_command(app_, "run", "Run a model once, on .npy files",
                                "run model.onnx --input x=x.npy --output results", run_command);
    add_model(run);
    add_inputs(run);
    run.add_option("-o,--output", arguments_.output, "Gets NAME.npy for each output")->type_name("DIR")->required();
    add_budget(run);
    add_compile_options(run);
  }

  void add_build() {
    CLI::App& build = add_command(app_, "build", "Compile a model and save the engine",
                                  "build model.onnx --precision fp16 --shape x=8x16 -o model.snug", build_command);
    add_model(build);
    build.add_option("-o,--output", arguments_.output, "Default: the model's name, with .snug")->type_name("FILE");
    build.add_flag("--strip-weights", arguments_.strip_weights, "Leave the weights out, for a later refit");
    add_budget(build);
    add_compile_options(build);
    add_target(build);
  }

  void add_plan() {
    CLI::App& plan = add_command(app_, "plan", "Say how much memory models need, without allocating it",
                                 "plan model.onnx --target sm_86 --shape x=8x16 --budget 8GiB", plan_command);
    plan.add_option("MODEL", arguments_.models, "One or more .onnx or .snug files")->required()->type_name("");
    plan.add_option("--html", arguments_.html, "Draw the buffers over time, in one page")->type_name("FILE");
    CLI::Option* budget = add_budget(plan, "Say whether it fits this much, and the largest batch that does");
    plan.add_option("--vary", arguments_.vary, "The extent to maximise, in place of the batch")
        ->type_name("LABEL")
        ->needs(budget);
    add_compile_options(plan);
    add_target(plan);
  }

  void add_bench() {
    CLI::App& bench = add_command(app_, "bench", "Measure latency, throughput and memory",
                                  "bench model.onnx --shape x=8x16 --profile", bench_command);
    TimingOptions& timing = arguments_.timing;
    add_model(bench);
    add_inputs(bench);
    bench.add_option("--duration", timing.seconds, "The least seconds to time for")
        ->check(within(0.0, 1e6))
        ->capture_default_str();
    bench.add_option("--iterations", timing.iterations, "The least runs to time")
        ->check(within(1, 1 << 30))
        ->capture_default_str();
    bench.add_option("--warm-up", timing.warm_up_seconds, "Seconds of runs that are not timed")
        ->check(within(0.0, 1e6))
        ->capture_default_str();
    bench.add_option("--threads", timing.threads, "Callers that run the engine at once")
        ->check(within(1, 1024))
        ->capture_default_str();
    bench.add_flag("--host-io", arguments_.host_io, "Count the copies to and from a GPU");
    bench.add_flag("--profile", arguments_.profile, "Show each kernel's time against its floor");
    bench.add_option("--trace", arguments_.trace, "Write the kernels' times as a Chrome trace")->type_name("FILE");
    add_budget(bench);
    add_compile_options(bench);
  }

  void add_readers() {
    CLI::App& check =
        add_command(app_, "check", "List everything in a model that is unsupported", "check model.onnx", check_command);
    add_model(check);

    CLI::App& inspect = add_command(app_, "inspect", "Show an engine's inputs, outputs, weights and steps",
                                    "inspect model.onnx --weights", inspect_command);
    add_model(inspect);
    inspect.add_flag("--steps", arguments_.list_steps, "List every step");
    inspect.add_flag("--weights", arguments_.list_weights, "List every weight");
    add_compile_options(inspect);
    add_target(inspect);

    CLI::App& cache = *app_.add_subcommand("cache", "List or prune the cache of compiled engines")
                           ->require_subcommand(1)
                           ->footer(kExitStatuses);
    add_cache_dir(
        add_command(cache, "list", "List the entries, the most recently used first", "cache list", cache_list_command));
    CLI::App& prune = add_command(cache, "prune", "Remove the least recently used entries", "cache prune --keep 500MB",
                                  cache_prune_command);
    prune.add_option("--keep", arguments_.keep, "How much to keep. Default: nothing")
        ->type_name("SIZE")
        ->check(parsed_by(parse_bytes));
    add_cache_dir(prune);
  }

  void add_generate() {
    CLI::App& generate =
        add_command(app_, "generate", "Generate text with a T5 or BART model",
                    R"(generate flan-t5-small/ "translate English to German: Hello." --num-beams 4)", generate_command);
    generate.add_option("MODEL_DIR", arguments_.model, "A Hugging Face folder")->required()->type_name("");
    generate.add_option("PROMPT", arguments_.prompts, "One or more; each gets a line")->required()->type_name("");
    generate.add_flag("--ids", arguments_.ids, "Prompts and results are token ids");
    for (const auto& [name, help] : kSearchOptions) {
      std::string flag = fmt::format("--{}", name);
      std::ranges::replace(flag, '_', '-');
      const auto set = [this, name = name](const std::string& value) {
        arguments_.generation[name] = value.starts_with('.') ? "0" + value : value;  // JSON needs the zero.
      };
      generate.add_option_function<std::string>(flag, set, help)
          ->type_name("N")
          ->group("Search (by default, the model's own)");
    }
    generate.add_flag_callback(
        "--do-sample", [this] { arguments_.generation["do_sample"] = "true"; }, "Draw the tokens at random");
    add_budget(generate);
    add_compile_options(generate);
    for (const char* unused : {"--shape", "--no-fusion"}) generate.remove_option(generate.get_option(unused));
    generate.get_option("--precision")->description("fp32, bf16 or fp16. Default: bf16 on a GPU, fp32 on the CPU");
  }

  void add_serve() {
    CLI::App& serve = add_command(app_, "serve", "Serve models over HTTP and gRPC, as Triton does",
                                  "serve models/ --http-port 8000 --budget 8GiB",
                                  [this](const Arguments& arguments) { return serve_command(arguments, server_); });
    const auto add_number = [&](const char* name, auto& value, auto least, auto most, const char* help) {
      serve.add_option(name, value, help)->check(within(least, most))->capture_default_str();
    };
    const auto add_size = [&](const char* name, std::int64_t& bytes, const char* help) {
      serve
          .add_option_function<std::string>(
              name, [&bytes](const std::string& size) { bytes = parse_bytes(size); }, help)
          ->type_name("SIZE")
          ->check(parsed_by(parse_bytes))
          ->default_str(format_bytes(bytes));
    };
    serve.add_option("REPOSITORY", server_.repository, "A folder of NAME/VERSION/model.onnx")
        ->required()
        ->type_name("");
    add_repeatable(serve, "--load-model", server_.models, "NAME",
                   "Load this at the start, in place of all; repeatable");
    serve.add_option("--host", server_.host, "The address to listen on")->type_name("IP")->capture_default_str();
    add_number("--http-port", server_.http_port, 0, 65535, "With 0, any that is free");
    add_number("--grpc-port", server_.grpc_port, 0, 65535, "With 0, any that is free");
    add_number("--max-batch-size", server_.max_batch_size, 0, 1 << 20, "For models whose configuration does not say");
    add_number("--max-queue-size", server_.max_queue_size, 1, 1 << 20, "The requests that may wait for one model");
    add_number("--timeout", server_.timeout_seconds, 0.01, 1e6, "Seconds for each of sending, queueing and reading");
    add_size("--max-request-size", server_.max_request_bytes, "The largest request");
    add_size("--max-pending-size", server_.max_pending_bytes, "What all open requests may hold together");
    add_budget(serve);
    add_compile_options(serve);
    serve.remove_option(serve.get_option("--shape"));
  }

  void add_exec() {
    CLI::App& exec = add_command(app_, "exec", "Build and time an engine, with trtexec's flags",
                                 "exec --onnx=model.onnx --fp16 --shapes=x:8x16 --saveEngine=model.snug", exec_command);
    auto& given = arguments_.trtexec_flags;
    for (const TrtexecFlag& flag : trtexec_flags()) {
      const std::string name = std::string("--") + flag.name;
      CLI::Option* option =
          flag.value == nullptr
              ? exec.add_flag_callback(
                    name, [&given, &flag] { given[flag.name] = ""; }, flag.help)
              : exec.add_option_function<std::string>(
                        name, [&given, &flag](const std::string& value) { given[flag.name] = value; }, flag.help)
                    ->type_name(flag.value);
      option->group(flag.effect == Effect::Honoured   ? "Options"
                    : flag.effect == Effect::Needless ? "Accepted, but not needed"
                                                      : "Refused");
    }
  }

  CLI::App app_{"SnugRT compiles neural networks and runs them on NVIDIA GPUs and CPUs.", "snugrt"};
  Arguments arguments_;
  server::Options server_;
  Command command_;
};

}  // namespace
}  // namespace snugrt::cli

int main(int count, char** words) { return snugrt::cli::Grammar().execute(count, words); }
