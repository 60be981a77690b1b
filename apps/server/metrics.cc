// What /metrics answers.

#include "service.h"
#include "snugrt/memory.h"

namespace snugrt::server {
namespace {

using std::chrono::duration_cast;

std::string label(const char* name, const std::string& value) {
  std::string escaped;
  for (const char c : as_utf8(value)) {
    escaped += c == '\n' ? "\\n" : c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
  }
  return fmt::format("{}=\"{}\"", name, escaped);
}

/// Samples by family, which the format wants together. Equal labels add up.
class Metrics {
 public:
  void counter(const char* name, const std::string& labels, std::int64_t value) { add(name, "counter", labels, value); }
  void gauge(const char* name, const std::string& labels, std::int64_t value) { add(name, "gauge", labels, value); }

  std::string text() const {
    std::string text;
    for (const auto& [name, family] : families_) {
      text += fmt::format("# TYPE {} {}\n", name, family.type);
      for (const auto& [labels, value] : family.samples) {
        text +=
            labels.empty() ? fmt::format("{} {}\n", name, value) : fmt::format("{}{{{}}} {}\n", name, labels, value);
      }
    }
    return text;
  }

 private:
  struct Family {
    const char* type = nullptr;
    std::map<std::string, std::int64_t> samples;
  };

  void add(const char* name, const char* type, const std::string& labels, std::int64_t value) {
    families_[name].type = type;
    families_[name].samples[labels] += value;
  }

  std::map<std::string, Family> families_;
};

/// Under Triton's names where it has one, so that dashboards go on working.
void add_model(Metrics& metrics, const Model& model) {
  const Statistics now = model.statistics();
  const std::string labels = label("model", model.id().name) + "," + label("version", model.id().version);
  const auto microseconds = [](const auto& total) {
    return duration_cast<std::chrono::microseconds>(total.time).count();
  };
  metrics.counter("nv_inference_request_success", labels, now.successes.count);
  metrics.counter("nv_inference_request_failure", labels, now.failures.count);
  metrics.counter("nv_inference_count", labels, now.rows);
  metrics.counter("nv_inference_exec_count", labels, now.runs);
  metrics.counter("nv_inference_request_duration_us", labels, microseconds(now.successes));
  metrics.counter("nv_inference_queue_duration_us", labels, microseconds(now.queueing));
  metrics.counter("nv_inference_compute_infer_duration_us", labels, microseconds(now.running));
  metrics.gauge("nv_inference_pending_request_count", labels, now.waiting);
  metrics.gauge("snugrt_model_awake", labels, now.awake ? 1 : 0);
  metrics.counter("snugrt_model_wakes_total", labels, now.wakes);
}

void add_ledger(Metrics& metrics, const MemoryReport& memory) {
  const std::string device = label("device", memory.device);
  metrics.gauge("snugrt_memory_used_bytes", device, memory.used_bytes);
  metrics.gauge("snugrt_memory_peak_bytes", device, memory.peak_bytes);
  metrics.gauge("snugrt_memory_process_bytes", device, memory.process_bytes);
  if (memory.budget_bytes) metrics.gauge("snugrt_memory_budget_bytes", device, *memory.budget_bytes);
  for (const MemoryRow& row : memory.rows) {
    metrics.gauge("snugrt_memory_bytes", device + "," + label("owner", row.owner) + "," + label("purpose", row.purpose),
                  row.bytes);
  }
}

}  // namespace

std::string Service::metrics() const {
  Metrics metrics;
  repository.for_each_model({}, [&](const Model& model) { add_model(metrics, model); });
  add_ledger(metrics, memory_report("cpu"));
  if (!DeviceId::parse(options.compile.device).is_cpu()) add_ledger(metrics, memory_report(options.compile.device));
  const Admission::Load load = admission.load();
  metrics.gauge("snugrt_open_requests", "", load.requests);
  metrics.gauge("snugrt_pending_bytes", "", load.bytes);
  metrics.counter("snugrt_overload_refusals_total", "", load.refusals);
  return metrics.text();
}

}  // namespace snugrt::server
