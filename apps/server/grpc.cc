// inference.GRPCInferenceService, on gRPC's generic service: messages stay bytes, so tensors are never parsed or
// copied.

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <atomic>
#include <limits>

#include "handover.h"
#include "protobuf.h"
#include "service.h"

namespace snugrt::server {
namespace {

constexpr int kLargestMessage = std::numeric_limits<int>::max();

grpc::Status to_grpc(const Failure& failure) {
  static const std::map<Status, grpc::StatusCode> kCodes = {
      {Status::Invalid, grpc::INVALID_ARGUMENT},  {Status::Forbidden, grpc::PERMISSION_DENIED},
      {Status::NotFound, grpc::NOT_FOUND},        {Status::TooLarge, grpc::RESOURCE_EXHAUSTED},
      {Status::Unsupported, grpc::UNIMPLEMENTED}, {Status::Unavailable, grpc::UNAVAILABLE},
      {Status::TimedOut, grpc::DEADLINE_EXCEEDED}};
  return {kCodes.contains(failure.status()) ? kCodes.at(failure.status()) : grpc::INTERNAL, as_utf8(failure.what())};
}

grpc::ByteBuffer to_buffer(std::string message) {
  auto* held = new std::string(std::move(message));
  const auto destroy = [](void* text) {
    take_over(text);
    delete static_cast<std::string*>(text);
  };
  const grpc::Slice slice(held->data(), held->size(), destroy, held);
  hand_over(held);
  return {&slice, 1};
}

/// One call. It reads a message, waits for the answer, writes it and, in a stream, starts again. As it finishes only
/// after an answer, it outlives the models' references to it.
class Call final : public grpc::ServerGenericBidiReactor {
 public:
  Call(Service& service, grpc::GenericCallbackServerContext& context)
      : service_(service), alarm_(service.watchdog, [&context] { context.TryCancel(); }) {
    constexpr std::string_view kService = "/inference.GRPCInferenceService/";
    method_ = context.method().starts_with(kService) ? context.method().substr(kService.size()) : context.method();
    is_stream_ = method_ == "ModelStreamInfer";
    if (!is_stream_) alarm_.set();  // A stream may rest between requests.
    read();
  }

  void OnReadDone(bool ok) override {
    take_over(this);
    alarm_.clear();
    if (!ok) return finish(is_stream_ ? grpc::Status::OK : grpc::Status(grpc::INVALID_ARGUMENT, "no request came"));
    try {
      id_.clear();
      const auto slice = std::make_shared<grpc::Slice>();
      require(buffer_.TrySingleSlice(slice.get()).ok() || buffer_.DumpToSingleSlice(slice.get()).ok(),
              "the request cannot be read");
      buffer_.Clear();
      if (method_ != "ServerLive") ticket_.emplace(service_.admission);
      dispatch({reinterpret_cast<const char*>(slice->begin()), slice->size()}, slice);
    } catch (const std::exception&) {
      fail(Failure::current());
    }
  }

  void OnWriteDone(bool ok) override {
    take_over(this);
    alarm_.clear();
    ticket_.reset();
    buffer_.Clear();
    ok ? read() : finish(grpc::Status::CANCELLED);
  }

  void OnCancel() override {
    take_over(this);
    cancelled_ = true;
    hand_over(this);
  }

  void OnDone() override {
    take_over(this);
    delete this;
  }

 private:
  void read() {
    hand_over(this);
    StartRead(&buffer_);
  }

  void finish(const grpc::Status& status) {
    hand_over(this);
    Finish(status);
  }

  void dispatch(std::string_view message, const std::shared_ptr<const void>& owner) {
    if (is_stream_ || method_ == "ModelInfer") return infer(message, owner);
    if (method_ == "RepositoryModelLoad" || method_ == "RepositoryModelUnload") {
      const bool is_load = method_ == "RepositoryModelLoad";
      const std::string name = protobuf::read_control(message, is_load);
      const auto done = client<Done>([this](Done) { write(""); });
      return is_load ? service_.repository.load(name, done) : service_.repository.unload(name, done);
    }
    write(report(message).protobuf());
  }

  Record report(std::string_view message) const {
    if (method_ == "ServerLive" || method_ == "ServerReady") return Record().flag({"ready", 1}, true);
    if (method_ == "ServerMetadata") return service_.server_metadata();
    if (method_ == "RepositoryIndex")
      return Record().records({"models", 1}, service_.index(protobuf::read_index(message)));
    const ModelId id = protobuf::read_model_id(message);
    if (method_ == "ModelReady") return Record().flag({"ready", 1}, service_.is_ready(id));
    if (method_ == "ModelMetadata") return service_.model_metadata(id);
    if (method_ == "ModelConfig") return Record().record({"config", 1}, service_.model_config(id));
    if (method_ == "ModelStatistics") return service_.model_statistics(id);
    refuse(Status::Unsupported, "the method '{}' is not supported", method_);
  }

  void infer(std::string_view message, const std::shared_ptr<const void>& owner) {
    const InferRequest request = protobuf::read_infer(message, owner, id_);
    ticket_->claim(std::ssize(message) + bytes_beside(request, owner));
    const auto answer = client<InferResult>([this](const InferResult& result) {
      std::string answer = protobuf::write_infer(result, id_);
      write(is_stream_ ? protobuf::write_streamed(answer, "") : std::move(answer));
    });
    Repository& repository = service_.repository;  // Once it is queued, the call may end at any moment.
    repository.with_model(request.model, [&](Model& model) { model.infer(request, answer); });
  }

  template <typename Result>
  Client<Result> client(std::function<void(const Result&)> succeed) {
    return {std::move(succeed), [this](const Failure& failure) { fail(failure); },
            [this] { return cancelled_.load(); }};
  }

  void write(std::string message) {
    if (message.size() > kLargestMessage) refuse(Status::TooLarge, "the answer is too large for gRPC");
    if (ticket_) ticket_->hold(std::ssize(message));
    buffer_ = to_buffer(std::move(message));
    alarm_.set();
    const bool goes_on = is_stream_;
    hand_over(this);
    goes_on ? StartWrite(&buffer_) : StartWriteAndFinish(&buffer_, {}, grpc::Status::OK);
  }

  void fail(const Failure& failure) {
    if (!is_stream_) return finish(to_grpc(failure));
    write(protobuf::write_streamed(describe_answer({}, id_, {}).protobuf(), failure.what()));
  }

  Service& service_;
  Watchdog::Alarm alarm_;
  std::string method_;
  bool is_stream_ = false;
  std::atomic<bool> cancelled_ = false;
  std::optional<Admission::Ticket> ticket_;
  grpc::ByteBuffer buffer_;
  std::string id_;
};

class GrpcListener final : public Listener, grpc::CallbackGenericService {
 public:
  explicit GrpcListener(Service& service) : service_(service) {
    const Options& options = service.options;
    const std::string address = address_of(options.host, options.grpc_port);
    // Messages still on their way in are the library's to bound.
    grpc::ResourceQuota quota;
    quota.Resize(options.max_pending_bytes + (std::int64_t{256} << 20));
    grpc::ServerBuilder builder;
    builder.AddListeningPort(address, grpc::InsecureServerCredentials(), &port_)
        .AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0)
        .SetMaxReceiveMessageSize(static_cast<int>(std::min<std::int64_t>(options.max_request_bytes, kLargestMessage)))
        .SetResourceQuota(quota)
        .RegisterCallbackGenericService(this);
    server_ = builder.BuildAndStart();
    require(server_ != nullptr, "cannot listen for gRPC on {}", address);
  }
  ~GrpcListener() override { server_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(200)); }

  int port() const override { return port_; }

 private:
  grpc::ServerGenericBidiReactor* CreateReactor(grpc::GenericCallbackServerContext* context) override {
    return new Call(service_, *context);
  }

  Service& service_;
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

std::unique_ptr<Listener> listen_for_grpc(Service& service) { return std::make_unique<GrpcListener>(service); }

}  // namespace snugrt::server
