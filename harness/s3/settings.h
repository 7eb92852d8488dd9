#pragma once

#include <map>
#include <string>

// AWS's variables and profiles: docs/s3.md.
namespace ckptcheck::s3 {

using Variables = std::map<std::string, std::string>;

struct Credentials {
  std::string key_id, secret, token;  // all are empty for anonymous requests
  double expires = 0;                 // in seconds since 1970; 0 if they do not
};

struct Settings {
  std::string profile;
  std::string region;
  std::string endpoint;  // with its scheme; empty for AWS's own
  std::string addressing_style;
  std::string ca_bundle;
  int attempts = 0;
  Credentials credentials;
  std::string credential_process;  // that prints them, if none are given
};

// `variables` are on top of this process's own. Throws a StoreFailure that names the variable or the line at
// fault. The secrets that it meets are masked from now on.
Settings read_settings(const Variables& variables);

}  // namespace ckptcheck::s3
