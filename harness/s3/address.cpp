#include "harness/s3/address.h"

#include <re2/re2.h>

#include <algorithm>

#include "harness/formats/file.h"
#include "harness/tree/error.h"

namespace ckptcheck::s3 {

Address Address::parse(std::string_view text) {
  static const RE2 kAddress(R"((?s)s3://([A-Za-z0-9][\w.-]{0,254})(?:/(.*))?)", RE2::Latin1);
  Address address;
  if (!RE2::FullMatch(text, kAddress, &address.bucket, &address.key)) {
    const std::size_t at = text.rfind('@');
    throw Error(
        "{}: is not of the form s3://BUCKET/KEY; credentials and the endpoint go into AWS's variables",
        at == std::string_view::npos ? std::string(text) : fmt::format("{}***{}", kScheme, text.substr(at)));
  }
  if (const fs::path key = address.key;
      std::ranges::any_of(key, [](const fs::path& part) { return part == "." || part == ".."; }))
    address.key = ("/" / key).lexically_normal().relative_path();
  return address;
}

}  // namespace ckptcheck::s3
