#include "service.h"

#include "snugrt/memory.h"

namespace snugrt::server {
namespace {

using std::chrono::duration_cast;

constexpr Datatype kText{"BYTES", DType::U8, 13};

const Datatype& datatype_of(const Port& port) { return port.dtype ? server::datatype_of(*port.dtype) : kText; }

std::vector<Record> metadata_of(const std::vector<Port>& ports) {
  std::vector<Record> records;
  for (const Port& port : ports) {
    Record& record = records.emplace_back();
    record.text({"name", 1}, port.name).text({"datatype", 2}, datatype_of(port).name).numbers({"shape", 3}, port.shape);
  }
  return records;
}

std::vector<Record> config_of(const std::vector<Port>& ports, Field dims, bool batched) {
  std::vector<Record> records;
  for (const Port& port : ports) {
    const std::string type = port.dtype ? "TYPE_" + std::string(datatype_of(port).name) : "TYPE_STRING";
    Record& record = records.emplace_back();
    record.text({"name", 1}, port.name).choice({"data_type", 2}, type, datatype_of(port).number);
    record.numbers(dims, {port.shape.begin() + (batched ? 1 : 0), port.shape.end()});
  }
  return records;
}

Record describe(const Statistics::Total& total) {
  return Record().number({"count", 1}, total.count).number({"ns", 2}, std::chrono::nanoseconds(total.time).count());
}

Record describe(const ModelId& id, const Statistics& statistics) {
  Record times;
  times.record({"success", 1}, describe(statistics.successes))
      .record({"fail", 2}, describe(statistics.failures))
      .record({"queue", 3}, describe(statistics.queueing))
      .record({"compute_infer", 5}, describe(statistics.running));
  const auto last = duration_cast<std::chrono::milliseconds>(statistics.last_answer.time_since_epoch());
  return Record()
      .text({"name", 1}, id.name)
      .text({"version", 2}, id.version)
      .number({"last_inference", 3}, last.count())
      .number({"inference_count", 4}, statistics.rows)
      .number({"execution_count", 5}, statistics.runs)
      .record({"inference_stats", 6}, times);
}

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

Record Service::server_metadata() const {
  return Record()
      .text({"name", 1}, "snugrt")
      .text({"version", 2}, version())
      .texts({"extensions", 3}, {"binary_tensor_data", "classification", "generate", "model_configuration",
                                 "model_repository", "statistics"});
}

bool Service::is_ready(const ModelId& id) const {
  try {
    repository.with_model(id, [](const Model&) {});
    return true;
  } catch (const Failure&) {
    return false;
  }
}

Record Service::model_metadata(const ModelId& id) const {
  std::vector<std::string> versions;
  repository.for_each_model(id, [&](const Model& model) { versions.push_back(model.id().version); });
  Record record;
  repository.with_model(id, [&](const Model& model) {
    record.text({"name", 1}, id.name).texts({"versions", 2}, versions).text({"platform", 3}, "snugrt");
    record.records({"inputs", 4}, metadata_of(model.signature().inputs));
    record.records({"outputs", 5}, metadata_of(model.signature().outputs));
  });
  return record;
}

Record Service::model_config(const ModelId& id) const {
  Record record;
  repository.with_model(id, [&](const Model& model) {
    const Signature& signature = model.signature();
    const bool batched = signature.max_batch_size > 0;
    record.text({"name", 1}, id.name).text({"platform", 2}, "snugrt").text({"backend", 17}, "snugrt");
    record.number({"max_batch_size", 4}, signature.max_batch_size);
    record.records({"input", 5}, config_of(signature.inputs, {"dims", 4}, batched));
    record.records({"output", 6}, config_of(signature.outputs, {"dims", 3}, batched));
    if (signature.max_batch_size > 1) record.record({"dynamic_batching", 11}, {});
  });
  return record;
}

Record Service::model_statistics(const ModelId& id) const {
  std::vector<Record> records;
  repository.for_each_model(id,
                            [&](const Model& model) { records.push_back(describe(model.id(), model.statistics())); });
  return Record().records({"model_stats", 1}, records);
}

std::vector<Record> Service::index(bool only_ready) const {
  std::vector<Record> records;
  for (const auto& [id, ready, reason] : repository.index()) {
    if (only_ready && !ready) continue;
    Record& record = records.emplace_back().text({"name", 1}, id.name);
    if (ready) record.text({"version", 2}, id.version);
    record.text({"state", 3}, ready ? "READY" : "UNAVAILABLE");
    if (!ready) record.text({"reason", 4}, reason);
  }
  return records;
}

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
