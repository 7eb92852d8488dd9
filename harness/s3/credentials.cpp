#include "harness/s3/credentials.h"

#include <array>
#include <cstdio>
#include <ctime>

#include "harness/formats/json.h"
#include "harness/formats/store.h"
#include "harness/secrets/secrets.h"

namespace ckptcheck::s3 {
namespace {

constexpr double kRenewalSeconds = 120;

// Nothing, if the command fails or prints something else. What it printed is never shown.
std::optional<Credentials> printed_by(const std::string& command) {
  // NOLINTNEXTLINE(bugprone-command-processor): a profile's credential_process is a command line
  std::FILE* pipe = popen(command.c_str(), "re");
  if (pipe == nullptr) return std::nullopt;
  std::string output(std::size_t{1} << 16U, '\0');
  output.resize(std::fread(output.data(), 1, output.size(), pipe));
  if (pclose(pipe) != 0) return std::nullopt;
  try {
    const Value value = parse_json(output, {});
    const Node root(value, "");
    const auto optional = [&](const char* key) {
      const auto node = root.find(key);
      return node && !node->value().is_null() ? node->text() : "";
    };
    Credentials found{root.at("AccessKeyId").text(), root.at("SecretAccessKey").text(),
                      optional("SessionToken"), seconds_since_1970(optional("Expiration"))};
    for (const std::string& part : {found.key_id, found.secret, found.token}) known_secrets().add(part);
    return found;
  } catch (const Error&) {
    return std::nullopt;
  }
}

Credentials fetch(const Settings& settings) {
  if (settings.credential_process.empty()) {
    // It knows single sign-on, roles, and the identities of containers and instances.
    const std::string profile = settings.profile == "default"
                                    ? ""
                                    : " --profile '" + replaced(settings.profile, "'", R"('\'')") + "'";
    return printed_by("aws configure export-credentials --format process" + profile +
                      " </dev/null 2>/dev/null")
        .value_or(Credentials{});
  }
  if (auto found = printed_by(settings.credential_process)) return *found;
  throw StoreFailure(
      fmt::format("the credential_process of the profile \"{}\" failed, or printed no AccessKeyId and "
                  "SecretAccessKey in JSON",
                  settings.profile));
}

}  // namespace

Credentials CredentialSource::current() {
  if (!settings_.credentials.key_id.empty()) return settings_.credentials;
  const std::scoped_lock lock(mutex_);
  const auto now = static_cast<double>(std::time(nullptr));
  if (!fetched_ || (fetched_->expires > 0 && fetched_->expires < now + kRenewalSeconds))
    fetched_ = fetch(settings_);
  return *fetched_;
}

double seconds_since_1970(const std::string& time) {
  for (const char* format : {"%Y-%m-%dT%H:%M:%S%z", "%Y-%m-%dT%H:%M:%S", "%a, %d %b %Y %H:%M:%S"}) {
    std::tm parts{};
    if (strptime(time.c_str(), format, &parts) == nullptr) continue;
    const long offset = parts.tm_gmtoff;
    return static_cast<double>(timegm(&parts) - offset);
  }
  return 0;
}

}  // namespace ckptcheck::s3
