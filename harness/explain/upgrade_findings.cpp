#include "harness/explain/upgrade_findings.h"

#include <algorithm>

#include "harness/compare/component.h"
#include "harness/explain/findings.h"
#include "harness/formats/json.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

using enum Component;
using Kind = Ground::Kind;
using Doubt = Ground::Doubt;

constexpr std::string_view kPinAgain = "If the change is intended, pin again.";

Words keys_of(const Differences& differences, std::optional<Difference::Kind> kind = std::nullopt) {
  Words keys;
  for (const Difference& each : differences) {
    if (!kind || each.kind == kind) keys.push_back(each.key);
  }
  return keys;
}

std::string opening(const Trial& trial) {
  return fmt::format("Today's code resumed the pin after step {}", trial.last().start);
}

std::string ignore_line(const std::string& key) {
  return fmt::format("If it is not training state, add {} to `ignore` in the trainer file.",
                     to_json(glob_for(key)));
}

Finding undeclared_parameters(const Ground& ground, const Trial& trial) {
  const Words gone = keys_of(ground.differences, Difference::Kind::kMissing);
  const Words added = keys_of(ground.differences, Difference::Kind::kExtra);
  Words parts;
  if (!gone.empty())
    parts.push_back(fmt::format("the pinned values of {} are nowhere in its model", join_some(gone, 4)));
  if (!added.empty()) parts.push_back(fmt::format("no pinned value is in {}", join_some(added, 4)));
  const bool fails = ground.doubt == Doubt::kNone;
  Finding finding = about_component(fails ? "keys_not_loaded" : "unaccounted_keys",
                                    fmt::format("{}, but {}. {}", opening(trial), join(parts, ", and "),
                                                fails ? "Its first loss differs." : "The losses agree."),
                                    kWeights, ground.differences);
  if (!fails) finding.why = "Without a rule, their values and their optimizer state cannot be compared.";
  finding.remedy = fmt::format(
      "{}eclare each rename, split or fusion in a rules file, and pass it with --rules. `ckptcheck classify` "
      "suggests rules.",
      fails ? "Convert the old keys before load_state_dict, and load with strict=True. D" : "D");
  finding.facts["missing_targets"] = Value::list_of(added);
  finding.facts["unexpected_sources"] = Value::list_of(gone);
  return finding;
}

Finding lost_variable(const Ground& ground, const Trial& trial) {
  const Differences& differences = ground.lost.front().differences;
  Finding finding = about_component("state_not_restored",
                                    fmt::format("{}, and {}.", opening(trial), summarise(differences)),
                                    kOther, differences);
  finding.why =
      "The pinned code restored this variable, and it may steer training or choose a best model later.";
  finding.remedy = fmt::format("Load it from {}. {}",
                               ground.detail.empty() ? "the checkpoint" : "the checkpoint's " + ground.detail,
                               ignore_line(differences.front().key));
  return finding;
}

Findings lost_state(const Ground& ground, const Trial& trial) {
  const Trace& trace = trial.last().trace.value();
  Words lost_weights;
  Findings findings;
  for (const Divergence& each : ground.lost) {
    const Words keys = keys_of(each.differences);
    const bool is_of_the_model = each.component == kWeights || each.component == kBuffers;
    const std::string how =
        is_of_the_model && keys.size() > 1
            ? fmt::format("{}. For example, {}", join_some(keys, 6), each.differences.front().text())
            : summarise(each.differences);
    Finding& finding = findings.emplace_back(
        about_component("state_not_restored",
                        fmt::format("{} without {}: {}.", opening(trial), describe(each.component), how),
                        each.component, each.differences, &trace));
    finding.facts["keys"] = Value::list_of(keys);
    // State that goes with weights which were dropped, or with a layer whose weights were, is no further
    // cause.
    finding.is_symptom = !lost_weights.empty() && std::ranges::all_of(keys, [&](const std::string& key) {
      return std::ranges::any_of(lost_weights, [&](const std::string& name) {
        return key.find(name.substr(0, name.rfind('.'))) != std::string::npos;
      });
    });
    if (each.component == kWeights) lost_weights = keys;

    const auto was_missed = [&](const std::string& key) { return is_among(key, trace.load->missing); };
    if (is_of_the_model && trace.load && std::ranges::any_of(keys, was_missed)) {
      finding.code = "keys_not_loaded";
      finding.message += " Its load did not find these keys in the checkpoint.";
      finding.remedy = "Convert the old keys before load_state_dict, and load with strict=True.";
    } else if (is_of_the_model) {
      finding.remedy =
          "Check that the old checkpoint is loaded, and that the code converts it as the rules say.";
    } else if (each.component == kOptimizer) {
      finding.remedy =
          "Load the old optimizer state. It is saved by each parameter's position, so after a refactor, "
          "move, "
          "split and join it as the parameters were.";
    }
  }
  return findings;
}

Finding other_input(const Ground& ground, const Trial& trial) {
  const Divergence& cause = ground.causes.front();
  const std::string how =
      cause.component == kRng && trial.last().is_probed()
          ? fmt::format("the RNG \"{}\" is not where it was {} that step", cause.differences.front().key,
                        cause.is_input() ? "before" : "after")
          : summarise(cause.differences);
  Finding finding =
      about_component("diverged",
                      fmt::format("{}, and at step {} it differs from the pinned code in {}: {}.",
                                  opening(trial), ground.step, describe(cause.component), how),
                      cause.component, cause.differences, &trial.last().trace.value());
  finding.remedy += fmt::format(" {}", kPinAgain);
  return finding;
}

Finding other_result(const Ground& ground, const Trial& trial) {
  const bool by_loss = ground.kind == Kind::kLossDiverged;
  Finding finding = about_component(
      "diverged",
      fmt::format("{}, and {}: {}.", opening(trial),
                  by_loss ? fmt::format("diverges from the pinned code at step {}", ground.step)
                          : "saves other values than the pinned code did",
                  summarise(ground.differences)),
      ground.component, ground.differences);
  finding.why = "A run that is resumed under today's code does not go on as it would have.";
  if (!by_loss) {
    finding.remedy =
        fmt::format("Check that today's code loads these values, and updates them as before. {} {}",
                    ignore_line(ground.differences.front().key), kPinAgain);
  } else if (!trial.last().trace) {
    finding.remedy = fmt::format(
        "Check that today's code loads all that was saved, under its old names. A trace would name the "
        "cause. {}",
        kPinAgain);
  } else {
    finding.remedy = fmt::format(
        "The restored state that could be compared is exact, so look at {}the model, the loss and the "
        "update. {}",
        ground.detail.empty() ? "" : ground.detail + ", which may differ, and at ", kPinAgain);
  }
  return finding;
}

void add_doubt(Doubt doubt, Finding& finding) {
  const auto word = [&](std::string code, std::string why, std::string remedy) {
    finding.code = std::move(code);
    finding.why = std::move(why);
    if (!remedy.empty()) finding.remedy = std::move(remedy);
  };
  if (doubt == Doubt::kRounding) {
    word("unproven",
         "The gap is small and the arithmetic has changed, so it may be rounding or a small change in the "
         "training.",
         "Run today's code on the pin's machine and libraries, or state rtol and atol in the trainer file.");
  } else if (doubt == Doubt::kOtherDraws) {
    word("unproven", "The RNG was restored, but another library or device may draw other numbers from it.",
         "Run today's code on the pin's machine and libraries. If it passes there, pin again here.");
  } else if (doubt == Doubt::kInexactPin) {
    word("unproven",
         "The pinned code's own resume was not exact, so today's may differ from it and be right.",
         "Check today's resume with `ckptcheck check`, and pin again.");
  } else if (doubt == Doubt::kOtherModel) {
    word("unproven",
         "The restored state is exact, but the rules add or drop parameters, so the training may differ by "
         "design.",
         std::string(kPinAgain));
  } else if (doubt == Doubt::kVanished) {
    word("unproven",
         "Today's code has either dropped this state on purpose, or renamed it and lost its value.", "");
  } else if (doubt == Doubt::kLiveOnly) {
    word("unproven", "It has not changed the training in these steps, but it may do so later.", "");
  }
}

Findings word(const Ground& ground, const Trial& trial) {
  if (ground.kind == Kind::kWrongUpdates) {
    Finding finding = wrong_step_count(trial.last(), ground.due);
    finding.message = fmt::format("{} and made {}, where the pinned code made {}.", opening(trial),
                                  counted(ground.made, "update"), ground.due);
    return {finding};
  }
  if (ground.kind == Kind::kDiverged) return {other_input(ground, trial)};
  if (ground.kind == Kind::kLossDiverged || ground.kind == Kind::kFileDiffers)
    return {other_result(ground, trial)};
  if (ground.kind != Kind::kNotRestored) return {};
  if (ground.lost.empty()) return {undeclared_parameters(ground, trial)};
  return ground.rank ? lost_state(ground, trial) : Findings{lost_variable(ground, trial)};
}

}  // namespace

Findings explain_upgrade(const Ground& ground, const Trial& trial) {
  Findings findings = word(ground, trial);
  for (Finding& finding : findings) {
    finding.step = std::max(ground.step, trial.last().start);
    add_doubt(ground.doubt, finding);
  }
  return findings;
}

}  // namespace ckptcheck
