// The C++ side of bench/features.py. Prints each feature's name and its median time in seconds.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <string>
#include <vector>

#include "snugrt/snugrt.h"

namespace {

using snugrt::Tensor;

/// As `_seconds` there.
void report(const char* feature, const std::function<void()>& call) {
  const auto once = [&] {
    const auto start = std::chrono::steady_clock::now();
    call();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  std::vector<double> times(static_cast<std::size_t>(std::clamp(0.2 / once(), 3.0, 1000.0)));
  std::ranges::generate(times, once);
  std::ranges::sort(times);
  std::printf("%s %g\n", feature, times[times.size() / 2]);
}

/// Of float32 numbers that differ, so that no two weights are held as one.
Tensor filled(const snugrt::Extents& shape) {
  static int count = 0;
  const Tensor tensor = Tensor::allocate(snugrt::DType::F32, shape);
  std::generate_n(tensor.as<float>(), tensor.elements(),
                  [] { return static_cast<float>(++count % 1009 - 504) / 1e4F; });
  return tensor;
}

void time_engine(const snugrt::CompileOptions& options, const std::string& model, const std::string& saved, int rows) {
  report("build", [&] { snugrt::compile(model, options); });
  report("load", [&] { snugrt::load(saved, options); });
  snugrt::Engine engine = snugrt::load(saved, options);
  const snugrt::NamedTensors inputs{{"x", filled({rows, engine.inputs()[0].shape[1]})}};
  report("plan", [&] { engine.plan({{"x", inputs[0].second.shape()}}); });
  report("run", [&] { engine.run(inputs); });
  snugrt::NamedTensors weights[2];
  for (snugrt::NamedTensors& set : weights) {
    for (const snugrt::WeightInfo& weight : engine.weights()) set.emplace_back(weight.name, filled(weight.shape));
  }
  report("refit", [&, turn = 0]() mutable { engine.refit(weights[turn ^= 1]); });
}

void time_generator(const snugrt::GeneratorOptions& options, const std::string& folder, const std::string& prompt,
                    int tokens) {
  const snugrt::Generator generator(folder, options);
  const auto tokenizer = snugrt::open_tokenizer(folder);
  snugrt::GenerationConfig config = generator.defaults();
  config.min_new_tokens = config.max_new_tokens = tokens;
  report("generate", [&] { tokenizer->decode(generator.generate({tokenizer->encode(prompt)}, config)[0]); });
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 6)
    throw snugrt::Error("usage: snugrt_features engine DEVICE ONNX SNUG ROWS | text DEVICE FOLDER PROMPT TOKENS");
  const int number = std::stoi(arguments[5]);
  if (std::string(arguments[1]) == "engine") {
    time_engine({{.device = arguments[2], .cache = false}}, arguments[3], arguments[4], number);
  } else {
    time_generator({{.device = arguments[2]}}, arguments[3], arguments[4], number);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
