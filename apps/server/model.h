#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "messages.h"
#include "options.h"
#include "residency.h"
#include "signature.h"
#include "watchdog.h"

namespace snugrt::server {

struct Statistics {
  struct Total {
    std::int64_t count = 0;
    Clock::duration time{};

    void add(Clock::duration more) {
      ++count;
      time += more;
    }
  };

  Total successes;  ///< From arrival to answer.
  Total failures;
  Total queueing;  ///< Of the requests that succeeded, like the next.
  Total running;
  std::int64_t rows = 0;
  std::int64_t runs = 0;
  std::chrono::system_clock::time_point last_answer;

  std::int64_t waiting = 0;
  std::int64_t wakes = 0;
  bool awake = true;

  /// For a request whose run began at `start` and has just ended.
  void add_success(Clock::time_point arrival, Clock::time_point start) {
    successes.add(Clock::now() - arrival);
    queueing.add(start - arrival);
    running.add(Clock::now() - start);
    last_answer = std::chrono::system_clock::now();
  }
};

/// One version of a model, loaded. Thread-safe.
class Model {
 public:
  explicit Model(ModelId id) : id_(std::move(id)) {}
  /// Answers the requests that were accepted first.
  virtual ~Model() = default;

  const ModelId& id() const { return id_; }
  virtual const Signature& signature() const = 0;
  virtual Statistics statistics() const = 0;

  /// From now on no request waits for a batch to fill.
  virtual void hurry() {}

  /// These return at once. They throw Failure for a request that is not accepted; an accepted one gets an answer.
  virtual void infer(const InferRequest& /*request*/, Client<InferResult> /*client*/) {
    refuse(Status::Invalid, "'{}' generates text: use its generate or generate_stream path", id_.name);
  }
  virtual void generate(GenerateRequest /*request*/, Client<GeneratedText> /*client*/) {
    refuse(Status::Invalid, "'{}' does not generate text: use its infer path", id_.name);
  }

 private:
  const ModelId id_;
};

/// What a model is loaded from.
struct Source {
  ModelId id;
  std::string path;
  const ModelConfig& config;
  const Options& options;
  Residency& residency;

  std::string label() const { return id.name + "/" + id.version; }
  std::int64_t max_queue_size() const {
    return config.max_queue_size > 0 ? config.max_queue_size : options.max_queue_size;
  }
};

/// An ONNX file or an engine, with a queue whose requests run in batches.
std::unique_ptr<Model> load_engine_model(const Source& source);
/// A T5 folder.
std::unique_ptr<Model> load_text_model(const Source& source);

}  // namespace snugrt::server
