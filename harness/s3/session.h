#pragma once

#include "harness/s3/address.h"
#include "harness/s3/credentials.h"
#include "harness/s3/http.h"

namespace ckptcheck::s3 {

struct Request : HttpRequest {
  std::map<std::string, std::string> query;
};

// Sends requests to the right host, and repeats those that S3's documentation says to repeat. Thread-safe.
class Session {
 public:
  explicit Session(Settings settings);

  // Returns a success, or an answer with one of the statuses in `expected`. Anything else is a StoreFailure.
  HttpResponse send(const Address& address, const Request& request, const std::vector<long>& expected = {});

  const Settings& settings() const { return settings_; }

 private:
  std::string region_of(const std::string& bucket);
  bool follow_to_region(const std::string& bucket, const std::string& asked, const HttpResponse& response);

  Settings settings_;
  CredentialSource credentials_;
  Http http_;
  std::mutex mutex_;
  std::map<std::string, std::string> regions_;  // of the buckets that are not in the settings' region
};

std::string url_of(const Address& address, const std::map<std::string, std::string>& query,
                   const Settings& settings, const std::string& region);

// The Code in an answer that is an Error document, or nothing.
std::string error_code_of(const HttpResponse& response);

}  // namespace ckptcheck::s3
