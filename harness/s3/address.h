#pragma once

#include <string>
#include <string_view>

namespace ckptcheck::s3 {

inline constexpr std::string_view kScheme = "s3://";

// An object, or the prefix of some.
struct Address {
  std::string bucket;
  std::string key;

  // Throws an Error unless it is s3://BUCKET or s3://BUCKET/KEY. Only `.` and `..` are special in the key.
  static Address parse(std::string_view text);

  std::string text() const { return std::string(kScheme) + bucket + (key.empty() ? "" : "/" + key); }
  // The prefix of the keys that lie in this folder.
  Address as_folder() const { return {bucket, key.empty() || key.ends_with('/') ? key : key + "/"}; }
};

}  // namespace ckptcheck::s3
