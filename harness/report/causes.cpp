#include "harness/report/causes.h"

#include <re2/re2.h>

#include <algorithm>

namespace ckptcheck {
namespace {

using enum Component;

struct Sighting {
  const CaseResult* result;
  const Finding* finding;
};
using Sightings = std::vector<Sighting>;

std::string fact(const Finding& finding, std::string_view name) {
  const Value* value = finding.facts.find(name);
  return value != nullptr && value->as<std::string>() != nullptr ? *value->as<std::string>() : "";
}

Component component_of(const Finding& finding) { return finding.component.value_or(kOther); }

bool is_about_state(const Finding& finding) {
  static const Words kCodes{"state_not_restored", "diverged", "wrong_step_count", "wrong_start_step",
                            "keys_not_loaded"};
  return contains(kCodes, finding.code);
}

bool is_about_the_loss(const Finding& finding) {
  return component_of(finding) == kOther && finding.key == "loss";
}

// It says that two runs differ, and not what was lost.
bool is_consequence(const Finding& finding) {
  return finding.code == "trees_differ" || finding.code == "wrong_value" ||
         (finding.code == "diverged" && (finding.component == kGradients || is_about_the_loss(finding)));
}

// `other` is no single thing, so its key tells it apart, or else the file that differs.
std::string state_of(const Finding& finding) {
  if (component_of(finding) != kOther) return std::string(name_of(component_of(finding)));
  return "other " + finding.key.value_or(fact(finding, "file"));
}

// An ERROR or an INCONCLUSIVE with no step has its substance in the message, as a mistake in a case file
// does.
std::string substance_of(const Sighting& sighting) {
  static const RE2 kRunName(R"(([Rr]un) "[^"]*")");
  if (sighting.finding->status == Status::kFail || sighting.finding->step) return "";
  std::string message = sighting.finding->message;
  RE2::GlobalReplace(&message, kRunName, "\\1");
  if (const auto& folder = sighting.result->folder) {
    if (const std::size_t at = message.find(folder->string()); at != std::string::npos)
      message.erase(at, folder->string().size());
  }
  return message;
}

Words subject_of(const Sighting& sighting) {
  const Finding& finding = *sighting.finding;
  if (finding.status == Status::kFail && is_about_state(finding)) return {state_of(finding)};
  return {finding.code, std::string(name_of(component_of(finding))), fact(finding, "cause"),
          substance_of(sighting)};
}

// What follows the first sentence of a remedy is advice for one key or one run.
std::string_view gist_of(std::string_view remedy) {
  if (remedy.ends_with('.')) remedy.remove_suffix(1);
  return remedy.substr(0, remedy.find(". "));
}

bool is_about_a_file(const Finding& finding) { return !fact(finding, "file").empty(); }

// For findings with one subject and two remedies. Two checks may word the remedy for one fault differently,
// and a state file only repeats what a run shows. So they are two faults if one check has both remedies, or
// if one case has both findings apart from its files.
bool are_two_faults(const Sightings& some, const Sightings& others) {
  std::set<std::pair<std::string_view, bool>> checks;
  std::set<const CaseResult*> cases;
  for (const auto& [result, finding] : some) {
    checks.emplace(finding->code, is_about_a_file(*finding));
    if (!is_about_a_file(*finding)) cases.insert(result);
  }
  return std::any_of(others.begin(), others.end(), [&](const Sighting& each) {
    const bool is_file = is_about_a_file(*each.finding);
    return checks.contains({each.finding->code, is_file}) || (!is_file && cases.contains(each.result));
  });
}

// Once there are two faults, nothing says which of them a third remedy is for, so each remedy is shown.
std::vector<Sightings> faults_among(const Sightings& of_one_subject) {
  // What an experiment has verified stands for the guesses about the same state.
  std::map<std::string, Sightings> verified;
  for (const Sighting& each : of_one_subject) {
    if (each.finding->is_verified)
      verified[each.finding->source.file.empty() ? "" : each.finding->key.value_or("")].push_back(each);
  }
  if (!verified.empty()) {
    std::vector<Sightings> faults;
    faults.reserve(verified.size());
    for (auto& [key, group] : verified) faults.push_back(std::move(group));
    std::ranges::copy_if(of_one_subject, std::back_inserter(faults.front()),
                         [](const Sighting& each) { return !each.finding->is_verified; });
    return faults;
  }

  std::map<std::string_view, Sightings> by_remedy;
  for (const Sighting& each : of_one_subject) by_remedy[gist_of(each.finding->remedy)].push_back(each);
  std::vector<Sightings> faults;
  bool are_several = false;
  for (const auto& [remedy, group] : by_remedy) {
    for (const Sightings& fault : faults) are_several = are_several || are_two_faults(fault, group);
    faults.push_back(group);
  }
  return are_several ? faults : std::vector<Sightings>{of_one_subject};
}

// In the order in which the suite first shows them. Cases and findings lie in vectors, so that is the order
// of their addresses.
std::vector<Cause> grouped(const Sightings& sightings) {
  std::map<Words, Sightings> subjects;
  for (const Sighting& each : sightings) subjects[subject_of(each)].push_back(each);
  std::vector<Cause> causes;
  for (const auto& [subject, group] : subjects) {
    for (const Sightings& fault : faults_among(group)) {
      std::set<const CaseResult*> cases;
      for (const Sighting& each : fault) cases.insert(each.result);
      Cause& cause = causes.emplace_back(Cause{fault.front().finding, {cases.begin(), cases.end()}});
      std::ranges::stable_partition(cause.cases,
                                    [&](const CaseResult* each) { return each == fault.front().result; });
    }
  }
  std::sort(causes.begin(), causes.end(), [](const Cause& a, const Cause& b) {
    return std::pair(a.cases.front(), a.finding) < std::pair(b.cases.front(), b.finding);
  });
  return causes;
}

// The findings that give a case its status, but no symptoms. If that leaves none, its first stands in.
Sightings deciding(const CaseResult& result) {
  const Findings& findings = result.verdict.findings;
  Sightings found;
  for (const Finding& finding : findings) {
    if (finding.status == result.status && !finding.is_symptom) found.push_back({&result, &finding});
  }
  if (found.empty() && !findings.empty()) found.push_back({&result, &findings.front()});
  return found;
}

bool is_explained_in(const Sightings& its_case, const Finding& consequence) {
  return std::any_of(its_case.begin(), its_case.end(), [&](const Sighting& each) {
    const Finding& cause = *each.finding;
    return !is_consequence(cause) && (is_about_state(cause) || cause.code == "save_changed_state" ||
                                      state_of(cause) == state_of(consequence));
  });
}

// Whether it differs as soon as training does, whatever made it so.
bool follows_training(const Finding& finding) {
  const std::set<Component> trained{kWeights, kBuffers, kOptimizer, kScaler, kEma, kGradients};
  return trained.contains(component_of(finding)) || is_about_the_loss(finding);
}

// The causes from other cases that explain it: the loss of the same state, or else of any that steers
// training. What a resume loses explains nothing in a case that loads no checkpoint.
std::vector<Cause*> explanations(const Sighting& consequence, std::vector<Cause>& causes) {
  const std::vector<RunSpec>& runs = consequence.result->spec->runs;
  const Finding& finding = *consequence.finding;
  if (finding.code != "diverged" &&
      std::none_of(runs.begin(), runs.end(), [](const RunSpec& run) { return run.parent().has_value(); }))
    return {};
  std::vector<Cause*> same;
  std::vector<Cause*> steering;
  for (Cause& cause : causes) {
    if (!is_about_state(*cause.finding)) continue;
    if (state_of(*cause.finding) == state_of(finding)) same.push_back(&cause);
    if (follows_training(finding) && cause.finding->component != kEma) steering.push_back(&cause);
  }
  return same.empty() ? steering : same;
}

// "a", "b" or "c".
std::string any_of_these(Words names) {
  constexpr std::size_t kMost = 16;
  const std::string last =
      names.size() > kMost ? fmt::format("{} more", names.size() - kMost + 1) : names.back();
  names.resize(std::min(names.size(), kMost) - 1);
  return names.empty() ? last : join(names) + " or " + last;
}

}  // namespace

std::vector<Cause> root_causes(const std::vector<CaseResult>& results) {
  Sightings specific;
  Sightings consequences;
  for (const CaseResult& result : results) {
    if (result.status != Status::kFail) continue;
    const Sightings found = deciding(result);
    for (const Sighting& each : found) {
      if (!is_consequence(*each.finding)) {
        specific.push_back(each);
      } else if (!is_explained_in(found, *each.finding)) {
        consequences.push_back(each);
      }
    }
  }
  std::vector<Cause> causes = grouped(specific);
  Sightings unexplained;
  for (const Sighting& each : consequences) {
    const std::vector<Cause*> found = explanations(each, causes);
    if (found.empty()) unexplained.push_back(each);
    for (Cause* cause : found) {
      if (cause->cases.back() != each.result) cause->cases.push_back(each.result);
    }
  }
  for (Cause& cause : grouped(unexplained)) causes.push_back(std::move(cause));
  return causes;
}

std::vector<Cause> obstacles(const std::vector<CaseResult>& results) {
  std::vector<Cause> causes;
  for (const Status status : {Status::kError, Status::kInconclusive}) {
    Sightings sightings;
    for (const CaseResult& result : results) {
      if (result.status != status) continue;
      for (const Sighting& each : deciding(result)) sightings.push_back(each);
    }
    for (Cause& cause : grouped(sightings)) causes.push_back(std::move(cause));
  }
  return causes;
}

std::vector<SkipReason> skip_reasons(const std::vector<std::pair<std::string, std::string>>& skips) {
  static const RE2 kQuoted(R"(([^"]*)("[^"]*")([^"]*))");
  struct Group {
    std::string before, after;
    Words names, cases;
  };
  std::vector<Group> groups;
  for (const auto& [name, message] : skips) {
    const std::string text = message.substr(0, message.size() - (message.ends_with('.') ? 1 : 0));
    Group one;
    std::string quoted;
    if (!RE2::FullMatch(text, kQuoted, &one.before, &quoted, &one.after)) one.before = text;
    const auto known = std::find_if(groups.begin(), groups.end(), [&](const Group& each) {
      return each.before == one.before && each.after == one.after;
    });
    Group& group = known != groups.end() ? *known : groups.emplace_back(std::move(one));
    if (!contains(group.names, quoted)) group.names.push_back(quoted);
    group.cases.push_back(name);
  }
  std::vector<SkipReason> reasons;
  reasons.reserve(groups.size());
  for (Group& each : groups)
    reasons.push_back({each.before + any_of_these(each.names) + each.after, std::move(each.cases)});
  std::stable_sort(reasons.begin(), reasons.end(),
                   [](const SkipReason& a, const SkipReason& b) { return a.cases.size() > b.cases.size(); });
  return reasons;
}

}  // namespace ckptcheck
