#pragma once

#include "harness/s3/session.h"
#include "harness/tree/tensor.h"

namespace ckptcheck::s3 {

struct Object {
  Address address;
  std::uint64_t size = 0;
  double modified = 0;  // in seconds since 1970
  std::string etag;
  Headers metadata;  // how its content is typed and encoded, and the user's own; a listing has none
};

struct Listing {
  std::vector<Object> objects;
  std::vector<std::string> folders;  // keys, each with a slash at its end
};

// The operations of S3 that we use. Thread-safe. Each throws a StoreFailure if the server cannot be reached
// or refuses.
class Client {
 public:
  explicit Client(Settings settings) : session_(std::move(settings)) {}

  const Settings& settings() const { return session_.settings(); }

  std::optional<Object> head(const Address& address);
  // Throws an Error if the object has been replaced or deleted since.
  void read(const Object& object, std::uint64_t offset, std::span<std::byte> into);

  Listing list_folder(const Address& prefix);
  std::vector<Object> list_all(const Address& prefix);
  bool has_any(const Address& prefix);

  void put(const Address& address, const Tensor& bytes, const Headers& metadata);
  void remove(const Address& address);
  // Of the multipart uploads that were begun and not completed. Their parts are invisible, but are billed.
  void abort_uploads(const Address& prefix);

 private:
  Listing list(const Address& prefix, std::map<std::string, std::string> query);
  void put_in_parts(const Address& address, const Tensor& bytes, const Headers& metadata);

  Session session_;
};

}  // namespace ckptcheck::s3
