#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "harness/s3/settings.h"

// One signed exchange with a server, through libcurl.
namespace ckptcheck::s3 {

using Headers = std::map<std::string, std::string>;  // by their names in lower case

struct HttpRequest {
  std::string method = "GET";
  Headers headers;
  std::string_view body;
  std::span<std::byte> into;  // takes the body of a success, if it is not empty; a longer one is cut off
};

struct HttpResponse {
  long status = 0;
  Headers headers;
  std::string body;
  std::size_t received = 0;  // in `into`
  std::string broken;        // why the exchange did not finish
  bool may_heal = false;     // whether that may be passing, as a timeout is and a bad certificate is not

  std::string header(const std::string& name) const;
};

// Thread-safe. It keeps connections open between requests.
class Http {
 public:
  explicit Http(std::string ca_bundle);

  HttpResponse send(const std::string& url, const HttpRequest& request, const Credentials& credentials,
                    const std::string& region);

 private:
  using Handle = std::unique_ptr<void, void (*)(void*)>;

  Handle take_handle();

  std::string ca_bundle_;
  std::mutex mutex_;
  std::vector<Handle> idle_;
};

// A TCP connection, through this process's own proxy for `scheme` if it has one.
class Connection {
 public:
  Connection(const std::string& host_and_port, const std::string& scheme);

  int socket() const { return socket_; }  // negative if there is none; it does not block

 private:
  std::unique_ptr<void, void (*)(void*)> handle_;
  int socket_ = -1;
};

std::string percent_encoded(std::string_view text);
std::string percent_decoded(std::string_view text);

}  // namespace ckptcheck::s3
