#include "harness/explain/culprit_findings.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "harness/compare/component.h"
#include "harness/explain/culprit_remedy.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

using enum Component;

constexpr const char* kWhyUnproven =
    "State that does nothing in the tested steps may act thousands of steps later.";

// "3", "None", "a list of 4 items".
std::string show_live(const Value& value) {
  if (value.is_null()) return "None";
  if (const bool* flag = value.as<bool>()) return *flag ? "True" : "False";
  if (value.as<double>() != nullptr) return fmt::format("{:.6g}", value.number());
  if (value.as<std::string>() == nullptr) return value.show();
  const std::string& text = *value.as<std::string>();
  const std::string kind = text.substr(0, text.find_first_of(" ["));
  std::string rest = text.substr(std::min(kind.size() + 1, text.size()));
  if (kind == "absent") return "not set";
  if (kind == "tensor") return "a tensor " + rest.substr(0, rest.find(']') + 1);
  if (kind == "object") return "a " + rest.substr(0, rest.find(' '));
  if (kind == "enum" || kind == "function") return rest;
  if (kind == "list" || kind == "dict" || kind == "set") {
    const std::int64_t items = std::strtoll(rest.c_str(), nullptr, 10);
    return items == 0 ? "empty" : fmt::format("a {} of {}", kind, counted(items, "item"));
  }
  return kind == "rng"        ? "in a state"
         : kind == "position" ? "at a position"
                              : "a " + (kind == "launch" ? "string" : kind);
}

std::string both_values(const Suspect& suspect) {
  const std::string own = show_live(suspect.actual);
  const std::string usual = show_live(suspect.expected);
  if (!suspect.same_as().empty()) {
    return fmt::format("is {} after the resume and the same object as `{}` in an unbroken run",
                       suspect.actual.is_null() ? own : "an object of its own",
                       Suspect{suspect.same_as()}.variable());
  }
  if (own != usual) return fmt::format("is {} after the resume and {} in an unbroken run", own, usual);
  if (suspect.is_a("rng") || suspect.is_a("position"))
    return "is not where an unbroken run has it after the resume";
  return suspect.expected.is_number()
             ? fmt::format("is {} after the resume and {} in an unbroken run", suspect.actual.show(),
                           suspect.expected.show())
             : fmt::format("is {} with other values after the resume than in an unbroken run", own);
}

std::string what_it_does(const Impact& impact, const Trial& trial) {
  const bool is_later = impact.step > trial.whole().stop;
  switch (impact.effect) {
    case Effect::kStopping:
      return fmt::format("decides when training stops: {}", impact.detail);
    case Effect::kEvaluation:
      return fmt::format("cuts the evaluation after step {} short", impact.step);
    case Effect::kFiles:
      return fmt::format("changes what {} holds{}", impact.detail,
                         is_later ? fmt::format(", in a run of {} steps", impact.step) : "");
    default:
      return fmt::format("changes the training {} step {}{}", trial.whole().trace ? "at" : "by", impact.step,
                         is_later ? ", after the tested steps" : "");
  }
}

// With no optimizer to ask, only its name says what a tensor is for.
Component component_of_tensor(const std::string& variable) {
  const bool is_a_moment = std::ranges::any_of(words_in(variable), [](const std::string& word) {
    return word.starts_with("moment") || word.starts_with("velocit") || word == "opt";
  });
  return is_a_moment ? kOptimizer : component_of_key(variable);
}

// A variable takes the component that it was seen to move first.
Component component_of(const Culprit& culprit, const Findings& seen, const Judgement& judgement,
                       const Trial& trial) {
  const Suspect& suspect = culprit.values.front();
  // The batches also differ when the RNG that their workers or their collator draw from is lost.
  const bool has_other_samples = std::ranges::find(seen, kData, &Finding::component) != seen.end();
  const bool is_alone = std::ranges::all_of(judgement.culprits, [](const Culprit& each) {
    return each.values.front().path == kBatchesPath || each.values.front().component == kRng;
  });
  if (suspect.path == kBatchesPath && !has_other_samples && is_alone && seen.front().component == kRng)
    return kRng;
  if (suspect.component != kOther) return suspect.component;
  if ((!trial.whole().is_probed() || trial.whole().trace->is_of_jax()) && suspect.is_a("tensor"))
    return component_of_tensor(suspect.variable());
  for (const Finding& each : seen) {
    const bool is_taken = std::ranges::any_of(judgement.culprits, [&](const Culprit& other) {
      return other.values.front().component == each.component;
    });
    const bool is_the_step = each.component == kStep && suspect.expected.is_number() &&
                             std::abs(suspect.expected.number() - double(trial.last().start)) <= 1;
    // What differed before this variable had any effect follows from another cause.
    const bool acts_by_then = judgement.culprits.size() == 1 ||
                              (culprit.impact.effect == Effect::kTraining &&
                               culprit.impact.step <= each.step.value_or(culprit.impact.step) + 1);
    const bool is_input =
        ((each.component == kData || each.component == kSchedule) && acts_by_then) || each.component == kEma;
    if (!is_taken && (is_input || is_the_step)) return each.component.value_or(kOther);
  }
  return kOther;
}

Finding about_variable(const Culprit& culprit, Component component, const Trial& trial) {
  const Suspect& suspect = culprit.values.front();
  const Place source = place_in(culprit.about, "source");
  const std::string where = source.file.empty() ? "" : fmt::format(" ({})", short_place(source));
  const auto others = std::ssize(culprit.values) - 1;
  const bool is_collection = others > 0 && !suspect.collection().empty();
  const std::string name = is_collection ? Suspect{suspect.collection()}.variable() : suspect.variable();
  std::string subject = fmt::format("`{}`{} {}", name, where, both_values(suspect));
  if (suspect.is_unit())
    subject = fmt::format(
        "After the resume, {} is not as in an unbroken run",
        suspect.component == kGradients ? "the sum of the gradients that are pending" : describe(component));
  if (suspect.path == kFrozenPath)
    subject = "After the resume, requires_grad of some parameters is not as in an unbroken run";
  if (suspect.path == kSharedGroupsPath)
    subject = "After the resume, an optimizer's wrapper no longer shares its param_groups";
  if (is_collection)
    subject = fmt::format("`{}`{} has other values in {} of its {} after the resume than in an unbroken run",
                          name, where, others + 1, suspect.is_a("tensor") ? "tensors" : "items");
  else if (others > 0)
    subject += fmt::format(", and the same object differs in {}", counted(others, "more value"));

  Finding finding{.code = "state_not_restored",
                  .message = fmt::format("{}. It {}.", subject, what_it_does(culprit.impact, trial)),
                  .why = component == kOther ? "The resumed run is not the run that was stopped."
                                             : std::string(harm_of_losing(component)),
                  .step = culprit.impact.step,
                  .key = name,
                  .component = component};
  if (!suspect.is_unit() && suspect.same_as().empty() &&
      show_live(suspect.actual) != show_live(suspect.expected))
    finding.facts =
        Value::Table{{"actual", show_live(suspect.actual)}, {"expected", show_live(suspect.expected)}};
  if (trial.last().ranks().size() > 1) finding.rank = suspect.rank;
  return finding;
}

// The traces describe the state that they know better than its variable does.
bool is_known_to_traces(const Suspect& suspect) {
  return suspect.is_a_whole_component() || !suspect.whole.empty() || suspect.component == kRng;
}

}  // namespace

Finding explain_live_state(const Ground& ground, const Judgement& judgement, const Trial& trial) {
  Words names;
  Words quoted;
  for (const Suspect& each : judgement.suspects) {
    names.push_back("`" + each.variable() + "`");
    quoted.push_back(Value(glob_for(each.variable())).show());
  }
  Words unread;
  for (const std::string& each : judgement.unread) {
    const bool is_a_place = each.find(' ') < each.find('.');  // such as "other threads"
    unread.push_back(is_a_place ? each : "`" + each + "`");
  }
  if (ground.kind == Ground::Kind::kUnproven && judgement.event) {
    return {.code = "unproven",
            .message =
                fmt::format("The branch at {} is first taken near step {}, and changes {}. With the counts "
                            "moved there and a cut after it, {}. A cut just before it is exact.",
                            judgement.event->place(), judgement.event->step, join_some(names), ground.detail),
            .why = "Moved counts may be in a state that no run reaches, and no experiment verified a cause.",
            .remedy =
                "Have a resume repeat what that branch does. To be sure, check again with the branch "
                "moved to an early step.",
            .key = judgement.suspects.front().variable()};
  }
  if (ground.kind == Ground::Kind::kUnproven && names.empty()) {
    return {.code = "unproven",
            .message = fmt::format(
                "Run \"{}\" trains as run \"{}\" does, but the census could not read all of {}, and {}.",
                trial.last().name, trial.whole().name, join_some(unread), ground.detail),
            .why = kWhyUnproven,
            .remedy = "Resume a longer run by hand, and compare it with an unbroken one."};
  }
  if (ground.kind == Ground::Kind::kUnproven) {
    return {.code = "unproven",
            .message = fmt::format("Run \"{}\" trains as run \"{}\" does, but {} differ{} after the resume, "
                                   "and no experiment settled that: {}.",
                                   trial.last().name, trial.whole().name, join_some(names),
                                   names.size() == 1 ? "s" : "", ground.detail),
            .why = kWhyUnproven,
            .remedy = fmt::format("Save and load it, or raise experiment_budget in the trainer file. If it "
                                  "is not training state, put this there: ignore = [{}]",
                                  join(quoted)),
            .facts = Value::Table{{"ignore", "ignore = [" + join(quoted) + "]"}},
            .key = judgement.suspects.front().variable()};
  }
  return {.code = "diverged",
          .message = fmt::format(
              "Run \"{}\" agrees with run \"{}\" in the tested steps, but what its resume lost {}.{}{}",
              trial.last().name, trial.whole().name, what_it_does(judgement.late, trial),
              names.empty() ? "" : fmt::format(" The census shows a difference in {}.", join_some(names)),
              unread.empty() ? "" : fmt::format(" The census could not read all of {}.", join_some(unread))),
          .why = "The resumed run is not the run that was stopped.",
          .remedy = "Save and load the state that differs.",
          .step = ground.step,
          .key = "loss",
          .component = kOther};
}

void add_culprits(Findings& findings, const Judgement& judgement, const Trial& trial) {
  if (findings.empty()) return;
  if (judgement.culprits.empty()) {
    if (!judgement.remains.empty()) findings.front().remains = judgement.remains;
    return;
  }

  Findings causes;
  const Findings seen = findings;
  const auto take = [&](Component component) {
    const auto found = std::ranges::find(findings, component, &Finding::component);
    if (found == findings.end() || (component == kGradients)) return false;
    causes.push_back(*found);
    findings.erase(found);
    return true;
  };
  std::vector<Culprit> culprits = judgement.culprits;
  std::ranges::stable_sort(culprits, {}, [&](const Culprit& each) {
    const Component component = component_of(each, seen, judgement, trial);
    return std::tuple(each.impact.step,
                      std::ranges::find(seen, component, &Finding::component) - seen.begin(),
                      each.values.front().is_unit());
  });
  for (const Culprit& culprit : culprits) {
    const Suspect& suspect = culprit.values.front();
    const Component component = component_of(culprit, seen, judgement, trial);
    const bool is_traced =
        is_known_to_traces(suspect) && trial.whole().is_probed() && judgement.late.effect == Effect::kNone;
    const bool is_named = std::ranges::find(causes, component, &Finding::component) != causes.end();
    if (is_named && (is_traced || suspect.is_a_whole_component()) && !suspect.is_a("rng")) continue;
    if (component == kWeights) take(kKeys);
    const bool is_taken = is_traced && take(component);
    if (!is_taken) causes.push_back(about_variable(culprit, component, trial));
    causes.back().source = place_in(culprit.about, "source");
    add_remedy(causes.back(), culprit, trial, is_taken);
  }

  const std::string verdict = causes.size() == 1
                                  ? " With it restored, the resume is exact."
                                  : fmt::format(" With it and {} restored, the resume is exact.",
                                                causes.size() == 2 ? "the other cause" : "the other causes");
  for (Finding& each : causes) {
    if (judgement.event)
      each.message += fmt::format(
          " That is for a cut after the branch at {}, which is first taken near step {}, and "
          "which the runs reached with their counts moved forward.",
          judgement.event->place(), judgement.event->step);
    each.message += verdict;
    each.is_verified = true;
    each.is_symptom = false;
  }
  for (Finding& each : findings) each.is_symptom = true;
  // The causes say all that this one did.
  if (judgement.late.effect != Effect::kNone) findings.erase(findings.begin());
  findings.insert(findings.begin(), causes.begin(), causes.end());
}

}  // namespace ckptcheck
