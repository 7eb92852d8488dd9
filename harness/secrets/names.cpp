#include "harness/secrets/names.h"

#include <re2/re2.h>

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "harness/tree/text.h"

namespace ckptcheck {
namespace {

// "--hubToken2" gives "hub" and "token", and "APIKey" gives "api" and "key".
Words words_of(std::string_view name) {
  const auto is = [&](int (*kind)(int), std::size_t i) {
    return i < name.size() && kind(static_cast<unsigned char>(name[i])) != 0;
  };
  Words words;
  for (std::size_t i = 0; i < name.size(); ++i) {
    if (!is(isalpha, i)) continue;
    if (!is(isalpha, i - 1) || (is(isupper, i) && (is(islower, i - 1) || is(islower, i + 1))))
      words.emplace_back();
    words.back() += static_cast<char>(std::tolower(name[i]));
  }
  return words;
}

bool is(std::string_view word, const RE2& pattern) { return RE2::FullMatch(word, pattern); }

bool grants_access(const std::string& word) {
  static const RE2 kGrants(
      "api|access|secret|private|auth|oauth|bearer|refresh|session|licen[cs]e|encryption|signing|ssh|master|"
      "account|subscription|app|client|service|deploy|admin|root|db|smtp|mysql|redis|proxy|hf|hub|"
      "huggingface|"
      "github|gh|gitlab|wandb|comet|neptune|mlflow|kaggle|openai|anthropic|aws|azure|gcp|bot");
  return is(word, kGrants);
}

// The noun that a name ends with, and the word before it.
Naming naming_of_noun(const std::string& qualifier, const std::string& noun) {
  static const RE2 kCertain(
      ".*(password|passwd|passphrase|secret|credential)s?|creds|authorization|"
      "(api|access|secret|private|license|wandb|openai)keys?|(api|access|auth|hf|hub|gh|github)tokens?");
  static const RE2 kOfAVocabulary(
      "[be]o[a-z]|so[st]|pad|padding|unk|unknown|oov|sep|separator|cls|class|mask|masked|special|added|start|"
      "begin|end|stop|blank|space|newline|delimiter|boundary|prefix|suffix|middle|fill|sentinel|placeholder|"
      "patch|register|latent|per|max|min|num|n|top");
  static const RE2 kOftenOfAVocabulary(
      "image|img|video|audio|vision|reg|dist|query|lang|language|task|context|prompt|instruction|response|"
      "think|thinking|tool|next|prev|previous|first|last|current|input|output|target|label|decoder|encoder|"
      "modifier|initializer|trigger|instance|gen");
  static const RE2 kOfATable(
      "rng|prng|random|seed|dropout|cache|hash|sort|group|partition|foreign|public|attention|attn|self|query|"
      "state|dict|param|weight|missing|unexpected|source|target|label|text|feature|column|metric|monitor|"
      "loss|"
      "step|batch|index");
  if (is(noun, kCertain)) return Naming::kCredential;
  const bool grants = grants_access(qualifier);
  if (noun == "token" && !grants && is(qualifier, kOfAVocabulary)) return Naming::kOrdinary;
  if (noun == "token") return is(qualifier, kOftenOfAVocabulary) ? Naming::kAmbiguous : Naming::kCredential;
  if (noun == "key" && is(qualifier, kOfATable)) return Naming::kOrdinary;
  if (contains({"key", "pass", "pwd", "pw", "pat", "auth", "jwt", "cookie", "webhook"}, noun))
    return grants ? Naming::kCredential : Naming::kAmbiguous;
  const bool is_plural = noun == "keys" || noun == "tokens";
  return (is_plural && grants) || noun.ends_with("token") ? Naming::kAmbiguous : Naming::kOrdinary;
}

}  // namespace

Naming naming_of(std::string_view name) {
  static const RE2 kHint("(?i)token|key|secret|pass|pw|cred|auth|pat|jwt|cookie|webhook");
  static const RE2 kDescribes(
      "path|file|filename|dir|folder|url|uri|endpoint|host|port|sock|name|names|user|username|type|mode|"
      "method|format|env|var|ids?|arn|region|size|length|len|count|limit|budget|ttl|expiry|timeout|version|"
      "hint|prompt|helper|provider|store|backend|enabled|required");
  if (!RE2::PartialMatch(name, kHint)) return Naming::kOrdinary;
  if (name == "--key") return Naming::kCredential;
  // Weights & Biases saves each setting as NAME/value, and the items of a list go by its name.
  if (name.ends_with("/value")) name.remove_suffix(std::string_view("/value").size());
  name = name.substr(0, name.find_last_not_of("0123456789./~") + 1);
  const Words words = words_of(name);
  const std::size_t own = words_of(name.substr(name.find_last_of("./") + 1)).size();
  if (own == 0) return Naming::kOrdinary;
  const std::size_t first = words.size() - own;
  const auto ending_at = [&](std::size_t i) { return naming_of_noun(i > 0 ? words[i - 1] : "", words[i]); };

  const bool is_a_switch =
      own > 1 && contains({"use", "no", "with", "has", "is", "ask", "skip", "disable"}, words[first]);
  const Naming naming = ending_at(words.size() - 1);
  if (naming != Naming::kOrdinary) return is_a_switch ? Naming::kAmbiguous : naming;
  const std::string ending = own > 1 ? words[words.size() - 2] + " " + words.back() : "";
  if (contains({"secret id", "webhook url"}, ending)) return Naming::kAmbiguous;
  if (is(words.back(), kDescribes) && (own < 3 || ending != "key id")) return Naming::kOrdinary;
  // Such as TOKEN_HF.
  if (own == 2 && contains({"token", "key"}, words[first]) && grants_access(words.back()))
    return Naming::kAmbiguous;
  // Such as HF_TOKEN_WRITE, or any key of a table named `secrets`.
  for (std::size_t i = first > 0 ? first - 1 : 0; i + 1 < words.size(); ++i) {
    const bool opens_with_token = i == first && words[i] == "token";
    if (ending_at(i) == Naming::kCredential && !opens_with_token && (i >= first || words[i] != "token"))
      return Naming::kAmbiguous;
  }
  return Naming::kOrdinary;
}

bool could_be_secret(std::string_view value) {
  static const RE2 kHarmless(
      R"((?i)\s*.?\s*|-?[0-9]{1,3}|true|false|yes|no|on|off|none|null|nil|auto|default|required|optional|)"
      R"(enabled|disabled|always|never|\*+|<[^<>]*>|\[[\w -]*\]|\{\w*\}|\$\{[^{}]*\}|\$\(.*|(?-i:\$[A-Z_]+)|)"
      R"([\w./-]+\.(safetensors|bin|pt|pth|ckpt|tar|json|ya?ml|toml|txt|pem|py|sh)|(?-i:[~.]*(/[a-z0-9_.-]+){2,}/?))");
  if (is(value, kHarmless)) return false;
  std::error_code unreadable;
  return !(value.starts_with('/') && std::filesystem::exists(value, unreadable));
}

bool looks_generated(std::string_view value) {
  constexpr std::size_t kShortest = 6;
  static const RE2 kName(
      R"([-+]?[0-9.]+([eE][-+]?[0-9]+)?|)"
      R"([A-Z]?[a-z]+[0-9]{0,2}([_./]+([A-Z]?[a-z]+[0-9]{0,2}|[0-9]{1,3}))+|[A-Z]+(_[A-Z]+)+|)"
      R"(([A-Z][a-z]{2,})+|[a-z]{1,15}[0-9]?|[A-Za-z][a-z]*(-[A-Za-z][a-z]*)|[A-Za-z_.]+[(\[].*|.*\s.*)");
  return value.size() >= kShortest && !is(value, kName) && could_be_secret(value);
}

bool is_credential(std::string_view name, std::string_view value) {
  const Naming naming = naming_of(name);
  if (naming == Naming::kOrdinary) return false;
  // A trace shows a tensor so, and a parameter can have any name.
  static const RE2 kDigest(R"(\w+\[[0-9, ]*\] [0-9a-f]+)");
  return naming == Naming::kCredential ? could_be_secret(value) && !is(value, kDigest)
                                       : looks_generated(value);
}

}  // namespace ckptcheck
