#include "harness/s3/settings.h"

#include <re2/re2.h>

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "harness/formats/disk.h"
#include "harness/formats/store.h"
#include "harness/secrets/secrets.h"
#include "harness/tree/error.h"

namespace ckptcheck::s3 {
namespace {

constexpr int kDefaultAttempts = 6;
constexpr std::uint64_t kLargestFile = std::uint64_t{16} << 20U;

// An indented key under `s3 =` is named "s3.KEY".
using Section = std::map<std::string, std::string>;
using Sections = std::map<std::string, Section>;

// No error shows a line, since it may hold a secret.
Sections read_sections(const fs::path& path) {
  static const RE2 kSection(R"(\s*\[\s*(\S+?)(?:\s+["']?(.*?)["']?)?\s*\].*)");
  static const RE2 kPair(R"((\s*)([^=:\s][^=:]*?)\s*[=:]\s*(.*?)\s*)");
  static const RE2 kComment(R"(\s*([#;].*)?)");
  Sections sections;
  if (entry_at(path).kind != StoreEntry::Kind::kFile) return sections;
  require_size_within(path, kLargestFile, "AWS's settings");
  const std::string text = read_text(path);
  Section* section = nullptr;
  std::string parent;
  std::size_t parents_indent = 0;
  int number = 0;
  for (std::string_view line : split_after(text, "\n")) {
    ++number;
    line = line.substr(0, line.find_last_not_of("\r\n") + 1);
    std::string indent, key, value;
    if (RE2::FullMatch(line, kComment)) continue;
    if (RE2::FullMatch(line, kSection, &key, &value)) {
      section = &sections[value.empty() ? key : fmt::format("{} {}", key, value)];
      parent.clear();
      continue;
    }
    if (section == nullptr || !RE2::FullMatch(line, kPair, &indent, &key, &value))
      throw PlacedError({path.string(), number}, "expected [SECTION], or KEY = VALUE under one");
    std::ranges::transform(key, key.begin(), [](unsigned char letter) { return std::tolower(letter); });
    const bool is_nested = !parent.empty() && indent.size() > parents_indent;
    (*section)[is_nested ? fmt::format("{}.{}", parent, key) : key] = value;
    if (is_nested) continue;
    parent = value.empty() ? key : "";
    parents_indent = indent.size();
  }
  return sections;
}

class Reader {
 public:
  explicit Reader(const Variables& variables) : variables_(variables) {
    const fs::path folder = fs::path(variable({"HOME"})) / ".aws";
    const fs::path config_file = or_else(variable({"AWS_CONFIG_FILE"}), folder / "config");
    const fs::path keys_file = or_else(variable({"AWS_SHARED_CREDENTIALS_FILE"}), folder / "credentials");
    config_ = read_sections(config_file);
    Sections keys = read_sections(keys_file);
    name_ = or_else(variable({"AWS_PROFILE", "AWS_DEFAULT_PROFILE"}), "default");
    if (name_ != "default" && !keys.contains(name_) && !config_.contains("profile " + name_)) {
      throw Error("AWS_PROFILE: there is no profile \"{}\" in {} or {}", name_, config_file.string(),
                  keys_file.string());
    }
    profile_ = keys[name_];
    profile_.merge(config_["profile " + name_]);
    if (name_ == "default") profile_.merge(config_["default"]);
  }

  Settings read() {
    Settings settings{.profile = name_,
                      .region = or_else(variable({"AWS_REGION", "AWS_DEFAULT_REGION"}),
                                        or_else(profile_["region"], "us-east-1")),
                      .endpoint = endpoint(),
                      .addressing_style = profile_["s3.addressing_style"],
                      .ca_bundle = or_else(variable({"AWS_CA_BUNDLE"}),
                                           or_else(profile_["ca_bundle"], variable({"SSL_CERT_FILE"}))),
                      .attempts = attempts(),
                      .credentials = credentials(),
                      .credential_process = profile_["credential_process"]};
    if (!RE2::FullMatch(settings.region, R"([\w-]+)"))
      throw Error("AWS_REGION or the profile's region: \"{}\" is no region's name", settings.region);
    return settings;
  }

 private:
  static std::string or_else(const std::string& first, const std::string& second) {
    return first.empty() ? second : first;
  }

  // The first that is set.
  std::string variable(const Words& names) const {
    for (const std::string& name : names) {
      const auto given = variables_.find(name);
      const char* value = given != variables_.end() ? given->second.c_str() : std::getenv(name.c_str());
      if (value != nullptr && *value != '\0') return value;
    }
    return "";
  }

  std::string endpoint() {
    const std::string url = or_else(
        variable({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}),
        or_else(config_["services " + profile_["services"]]["s3.endpoint_url"], profile_["endpoint_url"]));
    if (!url.empty() && !RE2::FullMatch(url, R"(https?://[^/@\s]+(/[^?#\s]*)?)"))
      throw Error("AWS_ENDPOINT_URL or the profile's endpoint_url: \"{}\" is not of the form https://HOST",
                  url);
    return url.substr(0, url.find_last_not_of('/') + 1);
  }

  int attempts() {
    const std::string text = or_else(variable({"AWS_MAX_ATTEMPTS"}), profile_["max_attempts"]);
    int count = kDefaultAttempts;
    if (!text.empty() && (!RE2::FullMatch(text, R"((\d+))", &count) || count < 1))
      throw Error("AWS_MAX_ATTEMPTS or the profile's max_attempts: \"{}\" is not a number from 1 up", text);
    return count;
  }

  Credentials credentials() {
    Credentials found{variable({"AWS_ACCESS_KEY_ID"}), variable({"AWS_SECRET_ACCESS_KEY"}),
                      variable({"AWS_SESSION_TOKEN"})};
    std::string source = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
    // The keys of a profile with a role only serve to assume it.
    if (found.key_id.empty() && found.secret.empty() && profile_["role_arn"].empty()) {
      found = {profile_["aws_access_key_id"], profile_["aws_secret_access_key"],
               profile_["aws_session_token"]};
      source = fmt::format("aws_access_key_id and aws_secret_access_key of the profile \"{}\"", name_);
    }
    for (const std::string& part : {found.key_id, found.secret, found.token}) known_secrets().add(part);
    if (found.key_id.empty() != found.secret.empty()) throw Error("{}: only one of the two is set", source);
    return found;
  }

  const Variables& variables_;
  Sections config_;
  std::string name_;
  Section profile_;
};

}  // namespace

Settings read_settings(const Variables& variables) {
  try {
    return Reader(variables).read();
  } catch (const Error& error) {
    throw StoreFailure(error.what());
  }
}

}  // namespace ckptcheck::s3
