#include "harness/secrets/forms.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "harness/secrets/names.h"
#include "harness/tree/text.h"

namespace ckptcheck {
namespace {

using Parts = std::vector<std::string_view>;

constexpr auto kTokens = std::to_array<const char*>({
    R"((?:hf|api_org)_[A-Za-z0-9]{30,})",                            // Hugging Face
    R"(gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,})",              // GitHub
    R"(gl(?:pat|ptt|dt|rt|cbt|oas)-[\w-]{20,}(?:\.[\w-]+)*)",        // GitLab
    R"(sk-[\w-]*[A-Za-z0-9]{16}[\w-]*|sk-(?:ant|proj)-[\w-]{20,})",  // OpenAI, Anthropic
    R"((?:AKIA|ASIA)[A-Z0-9]{16,})",                                 // AWS
    R"(AIza[\w-]{35,}|ya29\.[\w.-]{20,}|GOCSPX-[\w-]{20,})",         // Google
    R"((?:xox[abeprs]|xapp)-[A-Za-z0-9-]{10,})",                     // Slack
    R"([sr]k_(?:live|test)_[A-Za-z0-9]{16,})",                       // Stripe
    R"(wandb_v1_\w{30,})",                                           // Weights & Biases
    R"(pypi-AgE[\w-]{30,}|npm_[A-Za-z0-9]{30,}|dckr_pat_[\w-]{20,})",
    R"(nvapi-[\w-]{30,}|dapi[0-9a-f]{32,}|(?:gsk|r8)_[A-Za-z0-9]{30,})",  // NVIDIA, Databricks, Groq,
                                                                          // Replicate
    R"(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",                                 // a JSON Web Token
});

// In each, the first group is the secret.
constexpr auto kSurrounded = std::to_array<const char*>({
    // What follows a colon and has only digits before a slash is a port.
    R"(://[^\s/:"<>]*:([^\s/"]+|[0-9]*[^\s/"0-9][^\s"@,]*)@)",
    R"(://([\w-]{20,})@)",
    R"((?:^| )(?:--user[ =]|-u )[\w.@-]*[A-Za-z]:([^\s"'/$]*[^\s"'/$a-z][^\s"']*))",
    R"(-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----\s*((?:[^-]|-[^-])*[^-\s]))",
    R"((?i:authorization)["']?\s*[:=,]\s*b?["']?(?i:bearer|basic|token) +([\w.~+/=-]{4,}))",
    R"(\bBearer +([\w.~+/=-]{20,}))",
    R"([?&](?i:sig|signature|key|x-amz-signature|x-goog-signature)=([\w%+/=-]{16,}))",
    R"((?:hooks\.slack\.com/services|discord\.com/api/webhooks)/([\w/-]{20,}))",
    R"(wandb login +(?:--relogin +)?([\w-]{20,}))",
});

RE2::Options for_any_bytes() {
  RE2::Options options;
  options.set_encoding(RE2::Options::EncodingLatin1);
  return options;
}

// Has one group for each form.
const RE2& self_evident() {
  static const RE2 kPattern("(?:^|[^A-Za-z0-9])(" + join({kTokens.begin(), kTokens.end()}, "|") + ")|" +
                                join({kSurrounded.begin(), kSurrounded.end()}, "|"),
                            for_any_bytes());
  return kPattern;
}

std::size_t end_in(std::string_view text, re2::StringPiece part) {
  return part.data() + part.size() - text.data();
}

void add_self_evident(std::string_view text, Parts& parts) {
  std::array<re2::StringPiece, kSurrounded.size() + 2> groups;
  for (std::size_t at = 0;
       self_evident().Match(text, at, text.size(), RE2::UNANCHORED, groups.data(), groups.size());
       at = end_in(text, groups[0])) {
    for (std::size_t i = 1; i < groups.size(); ++i) {
      if (!groups.at(i).empty()) parts.emplace_back(groups.at(i).data(), groups.at(i).size());
    }
  }
}

// The dotted name or flag that has a letter at `inside`, from its start to `end`.
std::string_view name_around(std::string_view text, std::size_t inside, std::size_t end) {
  constexpr std::size_t kLongest = 200;
  const auto belongs = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-' || letter == '.';
  };
  while (inside > 0 && end - inside < kLongest && belongs(text[inside - 1])) --inside;
  return text.substr(inside, end - inside);
}

// Such as `api_key=V`, `"token": "V"`, `password: V`, `--token V`, `'--token', 'V'` and `| token | V |`.
void add_assigned(std::string_view text, Context context, Parts& parts) {
  static const RE2 kName(R"((?i)((?:token|key|secret|pass|pwd|credential|auth)[\w-]{0,40}))"
                         R"((: ?str ?= ?|["']?\]?[ \t]*[=:][ \t]*|["'], ?| \.{3,} | +\| +|[ \t]+))",
                         for_any_bytes());
  static const RE2 kValue(R"re(b?"((?:[^"\\\n]|\\.)*)"|b?'((?:[^'\\\n]|\\.)*)'|([^\s"',;&)\]}`]+))re",
                          for_any_bytes());
  std::array<re2::StringPiece, 3> found;
  std::array<re2::StringPiece, 4> values;
  for (std::size_t at = 0; kName.Match(text, at, text.size(), RE2::UNANCHORED, found.data(), found.size());) {
    at = end_in(text, found[0]);
    const std::string_view name = name_around(text, found[1].data() - text.data(), end_in(text, found[1]));
    const bool is_flag = name.starts_with("--");
    const std::string_view sign(found[2].data(), found[2].size());
    const bool assigns = sign.find_first_of("=:") != std::string_view::npos;
    const bool is_listed = sign.find_first_of(",.|") != std::string_view::npos;  // in a pair or a table's row
    if ((!assigns && !is_flag && !is_listed) || naming_of(name) == Naming::kOrdinary) continue;
    if (!kValue.Match(text, at, text.size(), RE2::ANCHOR_START, values.data(), values.size())) continue;
    const bool is_quoted = values[3].empty();
    const re2::StringPiece piece = !is_quoted ? values[3] : values[1].empty() ? values[2] : values[1];
    const std::string_view value(piece.data(), piece.size());
    // A list of one variable's names, as in "a.fs.token", "b.fs.token", is no pair.
    const std::size_t dot = name.rfind('.');
    if (is_listed && dot != std::string_view::npos && value.ends_with(name.substr(dot))) continue;
    // A bare `key` is nearly always a tensor's or a table's.
    const bool is_bare_key = name.size() == 3 && std::tolower(name[0]) == 'k';
    static const RE2 kLongKey("[A-Za-z0-9]{32,}");
    const bool is_a_value =
        is_bare_key
            ? RE2::FullMatch(piece, kLongKey)
            : looks_generated(value) || ((assigns || is_flag) && (is_quoted || context == Context::kCommand));
    if (!is_a_value || value.starts_with("--") || value.starts_with("***") || !is_credential(name, value))
      continue;
    parts.push_back(value);
    at = end_in(text, piece);
  }
}

}  // namespace

Parts credentials_by_form(std::string_view text, Context context) {
  Parts parts;
  add_self_evident(text, parts);
  // Most of a report's strings are the names of tensors, which assign nothing.
  const auto separates = [](char letter) {
    return letter == '=' || letter == ':' || letter == ' ' || letter == ',';
  };
  if (std::any_of(text.begin(), text.end(), separates)) add_assigned(text, context, parts);
  return parts;
}

}  // namespace ckptcheck
