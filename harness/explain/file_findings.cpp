#include "harness/explain/file_findings.h"

#include <algorithm>

#include "harness/compare/component.h"
#include "harness/explain/findings.h"
#include "harness/formats/json.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

using Kind = Ground::Kind;
using enum Component;

bool says_any(std::string_view key, const Words& wanted) {
  return std::ranges::any_of(words_in(key), [&](const std::string& word) { return contains(wanted, word); });
}

// Only advice goes by these words.
bool sounds_like_a_time(std::string_view key) {
  return says_any(key.substr(key.rfind('/') + 1),
                  {"time", "timestamp", "runtime", "walltime", "date", "seconds", "minutes", "hours",
                   "duration", "speed", "throughput"});
}

// The step counter was seen to be right, so a key that only sounds like it is some other count.
Component component_to_name(const Ground& ground) {
  const Difference::Kind kind = ground.differences.front().kind;
  const bool about_keys = kind == Difference::Kind::kMissing || kind == Difference::Kind::kExtra;
  if (ground.file.empty() && about_keys && ground.component != kOther) return kKeys;
  return ground.component == kStep ? kOther : ground.component;
}

Finding differing_file(const Ground& ground, const Record& run, const Record& control) {
  const std::string& key = ground.differences.front().key;
  const std::string name = ground.file.empty() ? "checkpoint" : ground.file;
  const std::string message =
      ground.kind == Kind::kCounterRestarted
          ? fmt::format("Run \"{}\" resumed after step {}, and counts from 0 again in its {}: {}.", run.name,
                        run.start, name, summarise(ground.differences))
          : fmt::format("Run \"{}\" trains like run \"{}\", but ends with another {}: {}.", run.name,
                        control.name, name, summarise(ground.differences));
  Finding finding = about_component("diverged", message, component_to_name(ground), ground.differences);
  if (says_any(name + "/" + key, {"best"})) {
    finding.component = kOther;
    finding.why = "A resumed run that forgets its best result may replace the best model with a worse one.";
    finding.remedy = "Restore the best result so far, and what was saved with it.";
  } else if (finding.component == kOther) {
    finding.why = "State that has not moved the loss yet may do so later, and this file outlives the run.";
    finding.remedy = "Load this value on resume, or save and load what it is computed from.";
  }
  if (sounds_like_a_time(key))
    finding.remedy += " It is named like a time, but every unbroken run gave the same value.";
  finding.remedy += fmt::format(" If it is not training state, add {} to `ignore` in the trainer file.",
                                to_json(glob_for(ground.file.empty() ? key : ground.file)));
  if (!ground.file.empty()) finding.facts["file"] = ground.file;
  finding.step = ground.step;
  return finding;
}

}  // namespace

Finding explain_file(const Ground& ground, const Trial& trial) {
  const Record& run = trial.last();
  if (ground.kind == Kind::kFileDamaged || ground.kind == Kind::kNotSaved) {
    return {
        .code = ground.kind == Kind::kNotSaved ? "no_checkpoint" : "checkpoint_lost",
        .message =
            ground.kind == Kind::kNotSaved
                ? fmt::format("Run \"{}\" exits with code 0, but saves no further checkpoint.", run.name)
                : fmt::format("Run \"{}\" leaves {} that cannot be read: {}.", run.name,
                              ground.file.empty() ? "a checkpoint" : "a file " + ground.file, ground.detail),
        .why = "The next resume would lose the steps that this run made.",
        .remedy = "Check that a resumed run saves like a fresh one.",
        .component = kOther};
  }
  if (ground.kind == Kind::kControlDamaged) {
    return {.code = "unusable_evidence",
            .message = ground.detail,
            .why = std::string(kSetupWhy),
            .remedy = "Correct what the trainer writes, or `checkpoint` in the trainer file."};
  }
  if (ground.kind == Kind::kUnreadFormat)
    return unread_format(fmt::format(
        "Every logged loss agrees, but the final state could not be compared. {}.", ground.detail));
  if (ground.kind == Kind::kNothingToCompare) {
    return skipped(
        fmt::format("The losses agree, but the script saves nothing after step {} to compare.", run.start),
        "Have it save at its end too, or make total a multiple of its interval.");
  }
  const Difference& first = ground.differences.front();
  if (first.kind == Difference::Kind::kMissing && first.key == ground.file) {
    return {.code = "checkpoint_lost",
            .message = fmt::format("Run \"{}\" does not leave {}, as run \"{}\" does.", run.name, ground.file,
                                   trial.whole().name),
            .why = "A resume loses a file that an unbroken run keeps, such as its best model.",
            .remedy =
                "Restore whatever decides that it is written and kept. If it is not needed, add its path to "
                "`ignore` in the trainer file.",
            .facts = Value::Table{{"file", ground.file}},
            .step = ground.step,
            .key = ground.file,
            .component = kOther};
  }
  return differing_file(ground, run, trial.whole());
}

}  // namespace ckptcheck
