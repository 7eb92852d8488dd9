#pragma once

#include <mutex>
#include <optional>

#include "harness/s3/settings.h"

namespace ckptcheck::s3 {

// The settings' own keys, or else those that the profile's credential_process or the AWS CLI prints.
// Thread-safe.
class CredentialSource {
 public:
  explicit CredentialSource(const Settings& settings) : settings_(settings) {}

  // Asks again shortly before they expire. Throws a StoreFailure if the profile's process fails.
  Credentials current();

 private:
  const Settings& settings_;
  std::mutex mutex_;
  std::optional<Credentials> fetched_;
};

// Of a time such as 2026-01-31T12:00:00Z or Sat, 31 Jan 2026 12:00:00 GMT. It is 0 for anything else.
double seconds_since_1970(const std::string& time);

}  // namespace ckptcheck::s3
