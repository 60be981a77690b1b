#include "http_routes.h"

#include <charconv>

#include "compression.h"
#include "json.h"
#include "snugrt/memory.h"

namespace snugrt::server {
namespace {

using Exchange = std::shared_ptr<HttpExchange>;

void answer_failure(HttpExchange& exchange, const Failure& failure) {
  if (exchange.is_streaming()) return exchange.send_event(write_failure(failure), /*last=*/true);
  exchange.answer({failure.status(), write_failure(failure)});
}

template <typename Result>
Client<Result> client_of(const Exchange& exchange, std::function<void(const Result&)> succeed) {
  return {std::move(succeed), [exchange](const Failure& failure) { answer_failure(*exchange, failure); },
          [exchange] { return exchange->has_left(); }};
}

class Router {
 public:
  Router(Service& service, const HttpRequest& request, const Exchange& exchange)
      : service_(service), request_(request), exchange_(exchange), rest_(request.path) {
    if (rest_.ends_with('/')) rest_.remove_suffix(1);
  }

  void route() {
    if (is("GET", "/metrics")) return exchange_->answer({Status::Ok, service_.metrics(), "text/plain; version=0.0.4"});
    if (!take("/v2")) refuse_path();
    if (is("GET", "")) return answer(service_.server_metadata().json());
    if (is("GET", "/health/live")) return answer(R"({"live":true})");
    if (is("GET", "/health/ready")) return answer(R"({"ready":true})");
    if (is("GET", "/models/stats")) return answer(service_.model_statistics({}).json());
    if (is("POST", "/repository/index")) return answer(to_json(service_.index(read_index(json_body()))));
    if (take("/repository/models/")) return route_control(take_part());
    if (!take("/models/")) refuse_path();
    ModelId id{take_part()};
    if (take("/versions/")) id.version = take_part();
    route_model(id);
  }

 private:
  void route_model(const ModelId& id) {
    if (is("POST", "/infer")) return infer(id);
    if (is("POST", "/generate")) return generate(id, /*stream=*/false);
    if (is("POST", "/generate_stream")) return generate(id, /*stream=*/true);
    if (is("GET", "")) return answer(service_.model_metadata(id).json());
    if (is("GET", "/config")) return answer(service_.model_config(id).json());
    if (is("GET", "/stats")) return answer(service_.model_statistics(id).json());
    if (!is("GET", "/ready")) refuse_path();
    service_.repository.with_model(id, [&](const Model&) { answer(R"({"ready":true})"); });
  }

  void route_control(const std::string& name) {
    // Any page that a browser on this machine shows could post to a loopback port.
    if (request_.from_browser) refuse(Status::Forbidden, "web pages may not load or unload models");
    const auto client =
        client_of<Done>(exchange_, [exchange = exchange_](Done) { exchange->answer({Status::Ok, "{}"}); });
    if (is("POST", "/unload")) return service_.repository.unload(name, client);
    if (!is("POST", "/load")) refuse_path();
    check_load(json_body());
    service_.repository.load(name, client);
  }

  void infer(const ModelId& id) {
    const std::size_t size = request_.body->size();
    std::size_t json_bytes = size;
    if (const auto& text = request_.json_length) {
      const auto [end, error] = std::from_chars(text->data(), text->data() + text->size(), json_bytes);
      require(error == std::errc() && end == text->data() + text->size() && json_bytes <= size,
              "Inference-Header-Content-Length is '{}', and the body has {} bytes", *text, size);
    }
    exchange_->claim(size + kBytesForJson * json_bytes);
    AnswerFormat format;
    InferRequest request = read_infer(request_.body, json_bytes, format);
    request.model = id;
    exchange_->claim(size + bytes_beside(request, request_.body));
    const auto client = client_of<InferResult>(exchange_, [exchange = exchange_, format](const InferResult& result) {
      HttpAnswer answer;
      answer.json_length = write_infer(result, format, answer.body);
      if (answer.json_length) answer.content_type = "application/octet-stream";
      exchange->answer(std::move(answer));
    });
    service_.repository.with_model(id, [&](Model& model) { model.infer(request, client); });
  }

  void generate(const ModelId& id, bool stream) {
    std::string request_id;
    GenerateRequest request = read_generate(json_body(), request_id);
    request.stream = stream;
    const auto client = client_of<GeneratedText>(exchange_, [=, exchange = exchange_](const GeneratedText& text) {
      if (!stream) return exchange->answer({Status::Ok, write_generated(text, request_id)});
      exchange->send_event(write_generated(text, request_id), /*last=*/!text.finish_reason.empty());
    });
    service_.repository.with_model(id, [&](Model& model) { model.generate(std::move(request), client); });
  }

  const std::string& json_body() const {
    exchange_->claim(kBytesForJson * std::ssize(*request_.body));
    return *request_.body;
  }

  void answer(std::string json) const { exchange_->answer({Status::Ok, std::move(json)}); }

  /// Whether the rest of the path is this. Throws Failure if it is, but the method is another.
  bool is(std::string_view method, std::string_view path) const {
    if (rest_ != path) return false;
    if (request_.method != method) refuse(Status::WrongMethod, "'{}' takes {}", request_.path, method);
    return true;
  }

  bool take(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    rest_.remove_prefix(prefix.size());
    return true;
  }

  std::string take_part() {
    const std::string part(rest_.substr(0, rest_.find('/')));
    if (part.empty()) refuse_path();
    take(part);
    return part;
  }

  [[noreturn]] void refuse_path() const { refuse(Status::NotFound, "there is no path '{}'", request_.path); }

  Service& service_;
  const HttpRequest& request_;
  const Exchange& exchange_;
  std::string_view rest_;
};

}  // namespace

void check_request_size(std::uint64_t bytes, const Options& options) {
  if (bytes <= options.max_request_bytes) return;
  refuse(Status::TooLarge, "the request is larger than the limit of {}", format_bytes(options.max_request_bytes));
}

void route(Service& service, HttpRequest request, const Exchange& exchange) {
  try {
    if (!request.encoding.empty() && request.encoding != "identity") {
      const auto on_growth = [&](std::size_t bytes) {
        check_request_size(bytes, service.options);
        exchange->claim(static_cast<std::int64_t>(request.body->size() + bytes));
      };
      request.body = std::make_shared<std::string>(decompress(*request.body, request.encoding, on_growth));
    }
    Router(service, request, exchange).route();
  } catch (const std::exception&) {
    answer_failure(*exchange, Failure::current());
  }
}

}  // namespace snugrt::server
