#include "harness/s3/proxy.h"

#include <fmt/core.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/evp.h>
#include <poll.h>
#include <re2/re2.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <future>
#include <list>
#include <random>
#include <utility>

#include "harness/formats/file.h"
#include "harness/s3/http.h"

namespace ckptcheck::s3 {
namespace {

constexpr std::size_t kBufferBytes = std::size_t{256} << 10U;
constexpr std::int64_t kQuietNanoseconds = 300'000'000;
constexpr std::string_view kUser = "ckptcheck";

std::string base64_of(const std::string& text) {
  std::string encoded((text.size() / 3 * 4) + 5, '\0');
  encoded.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(encoded.data()),
                                 reinterpret_cast<const unsigned char*>(text.data()),
                                 static_cast<int>(text.size())));
  return encoded;
}

std::int64_t nanoseconds_now() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

// "100 Continue" is shorter than any final answer, also under TLS, whose handshake records start with 20
// or 22.
bool is_interim(std::string_view bytes) {
  constexpr std::size_t kShortestAnswer = 80;
  return bytes.size() < kShortestAnswer || bytes.starts_with('\x14') || bytes.starts_with('\x16');
}

// Empty at the end.
std::string receive(int socket) {
  std::string bytes(kBufferBytes, '\0');
  bytes.resize(std::max<ssize_t>(0, recv(socket, bytes.data(), bytes.size(), 0)));
  return bytes;
}

}  // namespace

bool is_host_of(const std::string& endpoint, const std::string& host) {
  const auto with_port = [&](const std::string& name) {
    return RE2::PartialMatch(name, R"(:\d+$)") ? name
                                               : name + (endpoint.starts_with("http:") ? ":80" : ":443");
  };
  std::string own;
  if (!RE2::PartialMatch(endpoint, "://([^/]+)", &own))
    return RE2::FullMatch(host, R"((.*\.)?s3[.-](.*\.)?amazonaws\.com(\.cn)?(:443)?)");
  return ("." + with_port(host)).ends_with("." + with_port(own));
}

Proxy::Proxy(const Settings& settings, Observer observer)
    : endpoint_(settings.endpoint),
      observer_(std::move(observer)),
      listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)),
      stopping_(eventfd(0, EFD_CLOEXEC)) {
  std::random_device random;
  password_ = fmt::format("{:08x}{:08x}{:08x}", random(), random(), random());
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (listener_ < 0 || stopping_ < 0 || bind(listener_, generic, size) != 0 ||
      listen(listener_, SOMAXCONN) != 0 || getsockname(listener_, generic, &size) != 0)
    fail_system_call("127.0.0.1", "cannot listen for the trainer's requests to S3");
  port_ = ntohs(address.sin_port);
  acceptor_ = std::thread([this] { accept_all(); });
}

Proxy::~Proxy() {
  stop();
  close(listener_);
  close(stopping_);
}

Variables Proxy::variables() const {
  const std::string url = fmt::format("http://{}:{}@127.0.0.1:{}", kUser, password_, port_);
  const bool is_plain = endpoint_.starts_with("http:");
  return {{is_plain ? "http_proxy" : "https_proxy", url},
          {is_plain ? "HTTP_PROXY" : "HTTPS_PROXY", url},
          {"no_proxy", ""},
          {"NO_PROXY", ""}};
}

void Proxy::stop() {
  eventfd_write(stopping_, 1);
  if (acceptor_.joinable()) acceptor_.join();
}

void Proxy::look() {
  const std::scoped_lock lock(mutex_);
  have_observer_look();
  if (failure_) std::rethrow_exception(failure_);
}

void Proxy::have_observer_look() {
  const std::int64_t time = std::exchange(answered_at_, 0);
  try {
    if (!failure_) observer_.look(time != 0 ? time : nanoseconds_now(), open_ + std::exchange(closed_, 0));
  } catch (...) {
    failure_ = std::current_exception();
  }
}

bool Proxy::wait_for(int socket, short event) const {
  std::array<pollfd, 2> watched{{{socket, event}, {stopping_, POLLIN}}};
  while (poll(watched.data(), watched.size(), -1) < 0 && errno == EINTR) {
  }
  return watched[1].revents == 0;
}

bool Proxy::send_all(int socket, std::string_view bytes) const {
  while (!bytes.empty() && wait_for(socket, POLLOUT)) {
    const ssize_t count = send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EAGAIN && errno != EINTR) return false;
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
  return bytes.empty();
}

void Proxy::accept_all() {
  std::list<std::future<void>> connections;
  while (wait_for(listener_, POLLIN)) {
    const int client = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (client < 0) continue;
    const int on = 1;
    setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    connections.remove_if(
        [](const auto& each) { return each.wait_for(std::chrono::seconds(0)) == std::future_status::ready; });
    connections.push_back(std::async(std::launch::async, [this, client] {
      serve(client);
      // A process that the harness has forked meanwhile may hold a copy.
      shutdown(client, SHUT_RDWR);
      close(client);
    }));
  }
}

void Proxy::serve(int client) {
  std::string head;
  while (head.find("\r\n\r\n") == std::string::npos) {
    const std::string more = wait_for(client, POLLIN) ? receive(client) : "";
    if (more.empty() || head.size() > kBufferBytes) return;
    head += more;
  }
  const auto answer = [&](std::string_view status) {
    return send_all(client, fmt::format("HTTP/1.1 {}\r\n\r\n", status));
  };
  static const RE2 kFirstLine(R"(^(?:CONNECT |[A-Z]+ http://)([^/ @]+))", RE2::Latin1);
  std::string host;
  if (!RE2::PartialMatch(head, kFirstLine, &host) ||
      head.find(base64_of(fmt::format("{}:{}", kUser, password_))) == std::string::npos) {
    answer("407 Proxy Authentication Required\r\nProxy-Authenticate: Basic\r\nContent-Length: 0");
    return;
  }
  const bool is_tunnel = head.starts_with("CONNECT ");
  const Connection server(host, is_tunnel ? "https" : "http");
  if (server.socket() < 0) {
    answer("502 Bad Gateway\r\nContent-Length: 0");
    return;
  }
  if (is_tunnel) head.erase(0, head.find("\r\n\r\n") + 4);
  const bool is_store = is_host_of(endpoint_, host);
  if (const std::scoped_lock lock(mutex_); is_store) ++open_;
  if (!is_tunnel || answer("200 OK")) relay(client, server.socket(), head, is_store);
  if (const std::scoped_lock lock(mutex_); is_store) --open_, ++closed_;
  // A reset, since some servers take an orderly end for the end of the body, and store half an object.
  const sockaddr nowhere{AF_UNSPEC};
  if (connect(server.socket(), &nowhere, sizeof nowhere) != 0) shutdown(server.socket(), SHUT_RDWR);
}

bool Proxy::before_sending(bool begins) {
  const std::scoped_lock lock(mutex_);
  if (answered_at_ != 0) have_observer_look();
  sent_at_ = nanoseconds_now();
  return !failure_ && (!begins || observer_.admits());
}

// A request that does not wait for this answer gets the time to be sent, so that one look sees both.
void Proxy::before_answering(bool is_first) {
  const std::int64_t latest = nanoseconds_now() + (10 * kQuietNanoseconds);
  std::unique_lock lock(mutex_);
  while (is_first) {
    const std::int64_t left = std::min(latest, sent_at_ + kQuietNanoseconds) - nanoseconds_now();
    if (left <= 0) break;
    lock.unlock();
    std::this_thread::sleep_for(std::chrono::nanoseconds(left));
    lock.lock();
  }
  if (answered_at_ == 0) answered_at_ = nanoseconds_now();
}

void Proxy::relay(int client, int server, const std::string& first, bool is_store) {
  bool begins = true;
  bool is_awaited = false;
  const auto to_server = [&](std::string_view bytes) {
    is_awaited = true;
    return (!is_store || before_sending(std::exchange(begins, false))) && send_all(server, bytes);
  };
  const auto to_client = [&](std::string_view bytes) {
    begins = true;
    if (is_store && !(is_awaited && is_interim(bytes))) before_answering(std::exchange(is_awaited, false));
    return send_all(client, bytes);
  };
  for (bool is_open = first.empty() || to_server(first); is_open;) {
    std::array<pollfd, 3> watched{{{client, POLLIN}, {server, POLLIN}, {stopping_, POLLIN}}};
    if (poll(watched.data(), watched.size(), -1) < 0) continue;
    if (watched[2].revents != 0) return;
    const bool is_answer = watched[1].revents != 0;
    const std::string bytes = receive(is_answer ? server : client);
    is_open = !bytes.empty() && (is_answer ? to_client(bytes) : to_server(bytes));
  }
}

}  // namespace ckptcheck::s3
