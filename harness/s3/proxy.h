#pragma once

#include <functional>
#include <mutex>
#include <thread>

#include "harness/s3/settings.h"

namespace ckptcheck::s3 {

// An HTTP proxy on loopback that passes a trainer's bytes on as they are, so it needs no credentials and
// cannot read TLS. All that it knows is when a store has answered, and when the trainer speaks again. That is
// enough to look at the bucket between any two requests that depend on each other.
class Proxy {
 public:
  // Calls never overlap, and hold up all traffic with the store.
  struct Observer {
    // It is time to look at the bucket. `time`, in nanoseconds since 1970, is when the store first answered
    // after the last look. Each of the `connections` can have carried at most one request since then.
    std::function<void(std::int64_t time, std::size_t connections)> look;
    // The trainer begins a request, or a further part of one. False cuts its connection instead.
    std::function<bool()> admits;
  };

  Proxy(const Settings& settings, Observer observer);
  Proxy(const Proxy&) = delete;
  Proxy& operator=(const Proxy&) = delete;
  ~Proxy();

  // What makes a trainer use it. The address has a password, so that no other user of the machine can.
  Variables variables() const;

  // Has the observer look now. Throws what it has thrown, at any time.
  void look();
  // Cuts all connections.
  void stop();

 private:
  void accept_all();
  void serve(int client);
  void relay(int client, int server, const std::string& first, bool is_store);
  bool before_sending(bool begins);
  void before_answering(bool is_first);
  bool wait_for(int socket, short event) const;
  bool send_all(int socket, std::string_view bytes) const;
  void have_observer_look();

  std::string endpoint_;
  Observer observer_;
  std::string password_;
  int listener_ = -1, stopping_ = -1, port_ = 0;
  std::mutex mutex_;
  std::int64_t answered_at_ = 0;       // 0 if the observer knows of every answer
  std::int64_t sent_at_ = 0;           // the trainer's last bytes to the store
  std::size_t open_ = 0, closed_ = 0;  // connections to the store; the latter since the last look
  std::exception_ptr failure_;
  std::thread acceptor_;
};

// Whether HOST or HOST:PORT belongs to the endpoint, or to AWS's S3 if that is empty.
bool is_host_of(const std::string& endpoint, const std::string& host);

}  // namespace ckptcheck::s3
