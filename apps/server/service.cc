#include "service.h"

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

}  // namespace snugrt::server
