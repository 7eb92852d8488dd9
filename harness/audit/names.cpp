#include "harness/audit/names.h"

#include <re2/re2.h>

#include <algorithm>
#include <cctype>

#include "harness/formats/orbax/commit.h"
#include "harness/tree/text.h"

namespace ckptcheck::audit {
namespace {

const Words kStepWords{"step", "steps",  "iter",    "iters",      "iteration", "it",
                       "itr",  "update", "updates", "globalstep", "gs"};
const Words kEpochWords{"epoch", "ep", "e"};
const Words kWholeWords{"checkpoint", "ckpt", "chkpt", "ckp", "chk", "snapshot", "save"};
const Words kModelWords{"model",   "weights", "net", "network",   "params",       "pytorch",
                        "adapter", "g",       "d",   "generator", "discriminator"};
const Words kStateWords{"state", "states", "trainer", "training", "meta", "extra", "progress"};
const Words kTrainingWords{"optim", "optimizer", "optimiser", "opt",     "scheduler",  "sched",
                           "rng",   "random",    "scaler",    "sampler", "dataloader", "loader"};
const Words kTags{"last",        "latest",  "best",      "final", "current", "resume",
                  "interrupted", "preempt", "preempted", "prev",  "previous"};
const Words kFillers{"global", "dict", "train", "full", "hpc", "of"};
const Words kRankWords{"rank", "shard", "worker"};
const Words kScores{"acc", "accuracy", "loss", "score", "val", "ppl", "bleu",
                    "auc", "iou",      "miou", "map",   "wer", "fid"};
// Their numbers tell the runs of a sweep apart.
const Words kSettings{"seed",    "lr",   "fold", "run",   "trial", "bs",      "wd", "exp", "job",
                      "dropout", "size", "dim",  "stage", "phase", "version", "v",  "task"};

struct Token {
  std::string text;
  bool is_glued;  // to the token before it

  bool is_number() const { return std::isdigit(static_cast<unsigned char>(text[0])) != 0; }
};

const RE2::Options& as_bytes() {
  static const RE2::Options kOptions(RE2::Latin1);
  return kOptions;
}

std::vector<Token> tokens_of(std::string text) {
  static const RE2 kToken(R"(([^0-9a-z\x80-\xff]*)(\d+\.\d+(?:e-\d+)?|\d+e-\d+|\d+|[a-z\x80-\xff]+))",
                          as_bytes());
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  std::vector<Token> tokens;
  re2::StringPiece rest = text;
  for (std::string gap, token; RE2::Consume(&rest, kToken, &gap, &token);)
    tokens.push_back({token, gap.empty()});
  return tokens;
}

bool is_counter_word(const std::string& word) {
  return contains(kStepWords, word) || contains(kEpochWords, word);
}

std::optional<Role> role_of(const std::string& word) {
  if (contains(kWholeWords, word)) return Role::kWhole;
  if (contains(kModelWords, word)) return Role::kModel;
  if (contains(kStateWords, word)) return Role::kState;
  if (contains(kTrainingWords, word)) return Role::kTrainingState;
  return word == "ema" ? std::optional(Role::kEma) : std::nullopt;
}

bool is_known(const std::string& word) {
  return role_of(word) || is_counter_word(word) || contains(kTags, word) || contains(kFillers, word) ||
         contains(kRankWords, word);
}

class Parser {
 public:
  Parser(std::vector<Token> tokens, bool is_lightnings)
      : tokens_(std::move(tokens)), is_lightnings_(is_lightnings) {}

  Name parse() && {
    const std::size_t size = tokens_.size();
    if (is_lightnings_ && size > 2 && tokens_[size - 2].text == "v" && is_whole_number(tokens_.back())) {
      name_.version = std::stoll(tokens_.back().text);
      tokens_.resize(size - 2);
    }
    for (std::size_t i = 0; i < tokens_.size(); ++i)
      tokens_[i].is_number() ? add_number(i) : add_word(tokens_[i].text);
    if (name_.step) name_.numbers.insert(name_.numbers.begin(), *name_.step);
    if (name_.epoch) name_.numbers.insert(name_.numbers.begin(), *name_.epoch);
    choose_role();
    const bool has_sign = name_.is_counted || name_.is_tagged || has(Role::kWhole) || has(Role::kModel);
    name_.likelihood = is_lightnings_ || (has_sign && !has_other_word_)             ? Likelihood::kSure
                       : has_sign || has(Role::kState) || has(Role::kTrainingState) ? Likelihood::kLikely
                                                                                    : Likelihood::kDoubtful;
    return std::move(name_);
  }

 private:
  static bool is_whole_number(const Token& token) { return is_digits(token.text) && token.text.size() < 19; }

  std::string word_at(std::size_t index) const {
    return index < tokens_.size() && !tokens_[index].is_number() ? tokens_[index].text : "";
  }
  bool has(Role role) const { return std::ranges::find(roles_, role) != roles_.end(); }

  void add_word(const std::string& word) {
    if (contains(kRankWords, word) || word == "of") return;
    name_.series += word + " ";
    if (const auto role = role_of(word)) roles_.push_back(*role);
    name_.is_tagged |= contains(kTags, word);
    has_other_word_ |= !is_known(word);
    if (!is_known(word)) name_.words += word + " ";
    if (!is_known(word) || contains(kTags, word)) name_.save += word + " ";
  }

  void add_number(std::size_t index) {
    const Token& token = tokens_[index];
    const std::string before = word_at(index - 1);
    const std::string after = word_at(index + 1);
    if (contains(kRankWords, before) || before == "of" || after == "of") {
      name_.has_rank = true;
      return;
    }
    const bool is_part_of_word = token.is_glued && !before.empty() && !is_known(before) &&
                                 !contains(kScores, before) && is_whole_number(token);
    const bool is_fixed = is_part_of_word || contains(kSettings, before);
    name_.series += is_fixed ? token.text + " " : "# ";
    name_.save += token.text + " ";
    if (is_fixed) name_.words += token.text + " ";
    if (is_fixed || !is_whole_number(token)) return;
    const std::int64_t number = std::stoll(token.text);
    // As in 500_steps.pt.
    const std::string& unit = !is_counter_word(before) && index + 2 == tokens_.size() ? after : before;
    name_.is_counted |= is_counter_word(unit) || contains(kWholeWords, before);
    if (contains(kStepWords, unit) && !name_.step) {
      name_.step = number;
    } else if (contains(kEpochWords, unit) && !name_.epoch) {
      name_.epoch = number;
    } else {
      name_.numbers.push_back(number);
    }
  }

  // model_optim.pt holds both, and optimizer_checkpoint.pt only the optimizer.
  void choose_role() {
    using enum Role;
    if (has(kTrainingState)) {
      name_.role = has(kModel) ? kWhole : kTrainingState;
      return;
    }
    for (const Role role : {kEma, kModel, kState, kWhole}) {
      if (!has(role)) continue;
      name_.role = role;
      return;
    }
    if (is_lightnings_) name_.role = kWhole;
  }

  std::vector<Token> tokens_;
  bool is_lightnings_;
  Name name_;
  std::vector<Role> roles_;
  bool has_other_word_ = false;
};

}  // namespace

std::string without_temporary_marks(std::string_view name) {
  static const RE2 kStart(R"(^[._]?(?:tmp|temp)[-_.]|^\.)", as_bytes());
  static const RE2 kEnd(
      R"([-_.](?:tmp|temp|part|partial|incomplete|inprogress|writing|saving|staging|unfinished))"
      R"((?:[-_.]?[0-9a-f]+)?(\.(?:pt|pth|ckpt|safetensors|bin))?$)",
      as_bytes());
  static const RE2 kNumberedPart(R"(part[-_.]?\d)", as_bytes());
  // What rsync is copying.
  static const RE2 kCopy(R"(^\.(.+\.(?:pt|pth|ckpt|safetensors))\.\w{6}$)", as_bytes());
  if (is_uncommitted_orbax_name(name)) return std::string(name.substr(0, name.rfind(".orbax-")));
  std::string text(name);
  if (RE2::Replace(&text, kCopy, R"(\1)")) return text;
  if (!RE2::PartialMatch(text, kNumberedPart)) RE2::Replace(&text, kEnd, R"(\1)");
  if (text != ".metadata") RE2::Replace(&text, kStart, "");
  return text;
}

Name parse_name(std::string_view name, bool is_folder) {
  static const RE2 kSuffix(R"((?s)(.*?)(\.weights\.(?:h5|json)|(?:\.[A-Za-z][A-Za-z0-9]*)(?:\.tar|\.gz)?))",
                           as_bytes());
  const std::string plain = without_temporary_marks(name);
  std::string stem = plain;
  std::string suffix;
  if (!is_folder || plain.ends_with(".ckpt")) RE2::FullMatch(plain, kSuffix, &stem, &suffix);
  Name result = Parser(tokens_of(stem), suffix == ".ckpt").parse();
  result.series += suffix;
  result.is_temporary = plain != name;
  return result;
}

std::string without_numbers_of(const Name& save, std::string_view path) {
  // These count ranks, models or shards, whatever the checkpoint's own number is.
  static const RE2 kAccelerates(
      R"((?:model|optimizer|scheduler|sampler)_\d\.(?:bin|safetensors)$|model_fsdp|optimizer_\d/)",
      as_bytes());
  static const RE2 kCounter(R"((?:step|iter|epoch)[-_=]?$)", as_bytes());
  static const RE2 kOtherCount(
      R"((?:rank|shard|rng_state|random_states|custom_checkpoint|of)[-_=]?$|__(?:\d+_)?$)", as_bytes());
  std::string result;
  const bool is_accelerates =
      save.series.ends_with(' ') && RE2::PartialMatch(std::string(path), kAccelerates);
  for (std::size_t at = 0; at < path.size();) {
    const std::size_t end = std::min(path.size(), path.find_first_not_of("0123456789", at));
    if (end == at) {
      result += path[at++];
      continue;
    }
    const std::string digits(path.substr(at, end - at));
    const bool is_own = digits.size() < 19 && std::ranges::count(save.numbers, std::stoll(digits)) > 0 &&
                        !is_accelerates && !RE2::PartialMatch(result, kOtherCount) &&
                        !path.substr(end).starts_with("-of-");
    const bool is_fraction = (result.ends_with("#.") || (end + 1 < path.size() && path[end] == '.' &&
                                                         is_digits(path.substr(end + 1, 1))));
    result += is_own || is_fraction || RE2::PartialMatch(result, kCounter) ? "#" : digits;
    at = end;
  }
  return result;
}

}  // namespace ckptcheck::audit
