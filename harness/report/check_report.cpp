#include "harness/report/check_report.h"

#include <algorithm>

#include "harness/report/causes.h"
#include "harness/report/style.h"
#include "harness/report/terminal.h"

namespace ckptcheck {
namespace {

Words short_paths(const Discovered& discovered, const auto& paths) {
  Words shown;
  for (const auto& path : paths) shown.push_back(discovered.short_path(path));
  return shown;
}

Words other_checkpoints(const Discovered& discovered) {
  Words patterns;
  for (const Discovered& other : discovered.others)
    patterns.push_back(other.short_path(other.out / other.checkpoint));
  return patterns;
}

std::string resume_text(const Discovered& discovered) {
  const Words others = other_checkpoints(discovered);
  return "with " + discovered.resume.value().shown +
         (others.empty() ? "" : ", also from " + join_some(others));
}

std::string steps_text(const Discovered& discovered) {
  std::string text = counted(discovered.total, "step");
  if (const auto steps = discovered.steps_per_epoch()) text += fmt::format(", in epochs of {}", *steps);
  if (discovered.step_line) text += ", counted at " + discovered.short_path(*discovered.step_line);
  if (!discovered.side_optimizers.empty())
    text += fmt::format(", without those of `{}`", join(discovered.side_optimizers, "` and `"));
  return text + (discovered.stop_at_total ? ", after which the check ends it" : "");
}

std::string saves_text(const Discovered& discovered) {
  Words steps;
  bool are_even = discovered.saves.size() > 2;
  for (const std::int64_t step : discovered.saves) {
    steps.push_back(std::to_string(step));
    are_even =
        are_even && (step == std::ssize(steps) * *discovered.saves.begin() || step == discovered.total);
  }
  return fmt::format("{}, {}", discovered.short_path(discovered.out / discovered.checkpoint),
                     are_even
                         ? "every " + counted(*discovered.saves.begin(), "step")
                         : fmt::format("after step{} {}", steps.size() > 1 ? "s" : "", join_some(steps, 4)));
}

std::string seeds_text(const Discovered& discovered) {
  if (!discovered.seeds_itself) return "";
  return *discovered.seeds_itself ? "itself" : "not its training, so the check gives it a seed";
}

std::string cause_text(const Cause& cause) {
  Finding finding = *cause.finding;
  finding.place = {};
  finding.step.reset();
  finding.why.clear();
  std::string text = findings_text({finding}, 1, 1);
  if (is_inside(finding.source.file, fs::current_path()))
    finding.source.file = fs::proximate(finding.source.file);
  if (!finding.source.file.empty()) text += labelled("source", finding.source.text());
  if (finding.status == Status::kFail) text += labelled("verified", finding.is_verified ? "yes" : "no");
  return text;
}

std::string verdict_text(const SuiteResult& suite, std::size_t causes) {
  const bool is_noisy =
      std::ranges::any_of(suite.cases, [](const CaseResult& each) { return !each.verdict.noise.is_null(); });
  if (suite.status == Status::kPass)
    return fmt::format("Every resume that was tried continues {}",
                       is_noisy ? "within the noise of unbroken runs" : "bit for bit");
  if (suite.status == Status::kFail)
    return fmt::format("The command does not resume exactly, for {}",
                       counted(static_cast<long long>(causes), "cause"));
  return "No verdict was reached";
}

}  // namespace

Value to_value(const Discovered& discovered) {
  Value value =
      Value::Table{{"command", Value::list_of(discovered.command)}, {"cwd", discovered.folder.string()}};
  if (!discovered.signal.empty()) value["signal"] = discovered.signal;
  if (!discovered.framework.empty()) value["framework"] = discovered.framework;
  if (!discovered.saves.empty()) {
    value["total"] = discovered.total;
    value["stop_at_total"] = discovered.stop_at_total;
    value["epoch_ends"] = Value::list_of(discovered.epoch_ends);
    value["checkpoint"] = discovered.short_path(discovered.out / discovered.checkpoint);
    value["saves"] = Value::list_of(discovered.saves);
    value["other_state"] = Value::list_of(short_paths(discovered, discovered.other_state));
    value["logs"] = Value::list_of(short_paths(discovered, discovered.logs));
  }
  if (discovered.step_line) value["step_line"] = discovered.short_path(*discovered.step_line);
  if (!discovered.side_optimizers.empty())
    value["side_optimizers"] = Value::list_of(discovered.side_optimizers);
  if (!discovered.stage_optimizers.empty())
    value["stage_optimizers"] = Value::list_of(discovered.stage_optimizers);
  if (discovered.resume) {
    value["resume"] = discovered.resume->shown;
    if (discovered.wants_others) value["other_checkpoints"] = Value::list_of(other_checkpoints(discovered));
    value["seeds_itself"] = discovered.seeds_itself ? Value(*discovered.seeds_itself) : Value();
  }
  Value::List tried;
  for (const Attempt& each : discovered.tried)
    tried.emplace_back(Value::Table{{"resume", each.way}, {"outcome", each.outcome}});
  value["tried"] = std::move(tried);
  return value;
}

std::string discovered_text(const Discovered& discovered) {
  constexpr std::size_t kMostTried = 10;
  if (discovered.saves.empty()) return "";
  std::string text = "Discovered\n" + labelled("trains", steps_text(discovered)) +
                     labelled("saves", saves_text(discovered)) +
                     labelled("also saves", join_some(short_paths(discovered, discovered.other_state))) +
                     labelled("logs", join_some(short_paths(discovered, discovered.logs), 2));
  if (discovered.resume) {
    return text + labelled("seeds", seeds_text(discovered)) + labelled("resumes", resume_text(discovered)) +
           labelled("handles", discovered.signal.empty() ? "" : "SIG" + discovered.signal) + "\n";
  }
  Words tried;
  for (const Attempt& each : discovered.tried) tried.push_back(fmt::format("{}: {}", each.way, each.outcome));
  return text + labelled("tried", tried, kMostTried) + "\n";
}

Words not_covered(const Discovered& discovered, const Cuts& cuts, const SuiteResult& suite) {
  Words sentences = cuts.untested;
  std::set<std::string> unobserved;
  std::set<std::string> left_out;
  std::set<std::string> backends;
  bool has_crashes = false;
  bool is_noisy = false;
  for (const CaseResult& result : suite.cases) {
    if (was_skipped(result))
      sentences.push_back(fmt::format("{}: {}", result.name, result.verdict.findings.front().message));
    unobserved.insert(result.verdict.unobserved.begin(), result.verdict.unobserved.end());
    for (const std::string& path : result.verdict.left_out) left_out.insert(path.substr(0, path.find('.')));
    backends.insert(result.backends.begin(), result.backends.end());
    is_noisy = is_noisy || !result.verdict.noise.is_null();
    has_crashes = has_crashes || result.spec->sweeps;
  }
  std::set<std::int64_t> untried(discovered.saves.begin(), discovered.saves.lower_bound(discovered.total));
  std::int64_t farthest = discovered.total;
  for (const Cut& cut : cuts.chosen) {
    if (cut.other != nullptr) continue;
    for (const std::int64_t step : cut.steps) untried.erase(step);
    farthest = std::max(farthest, cut.total.value_or(0));
  }
  if (!untried.empty())
    sentences.push_back(
        fmt::format("A cut at {} of the {} saves{}.", untried.size(), discovered.saves.size(),
                    farthest > discovered.total
                        ? fmt::format(" up to step {}, and at all later ones but one", discovered.total)
                        : ""));
  if (discovered.stop_at_total)
    sentences.push_back(fmt::format(
        "Cuts after step {}, where the check ended the run, and whether a resumed run ends as it should.",
        farthest));
  for (const std::string& pattern : discovered.not_resumed)
    sentences.push_back(fmt::format("A resume from {}.", discovered.short_path(pattern)));
  if (!discovered.side_optimizers.empty())
    sentences.emplace_back("The updates of its side optimizers, except for what they leave behind.");
  for (const std::string& pattern : discovered.other_state) {
    if (!is_inside(pattern, discovered.out))
      sentences.push_back(fmt::format("What it saves as {}, outside the folder of its checkpoint.",
                                      discovered.short_path(pattern)));
  }
  if (is_noisy) sentences.emplace_back("A change in the arithmetic that is smaller than the noise.");
  if (!unobserved.empty())
    sentences.push_back(
        fmt::format("State that the probe could not see: {}.", join({unobserved.begin(), unobserved.end()})));
  if (!left_out.empty())
    sentences.push_back(
        fmt::format("State in {} that the census could not read, if it first acts after the longest run.",
                    join_some({left_out.begin(), left_out.end()})));
  if (backends.contains("cpu")) sentences.emplace_back("A GPU's own state, since the runs were on the CPU.");
  if (!has_crashes) sentences.emplace_back("A crash in the middle of a save, which --crash tests.");
  return sentences;
}

std::string check_line(const CaseResult& result, const Cuts& cuts, bool colour) {
  const auto cut =
      std::ranges::find_if(cuts.chosen, [&](const Cut& each) { return "check/" + each.name == result.name; });
  if (cut == cuts.chosen.end() || !result.moved_cuts.empty()) return verdict_line(result, colour);
  const std::string noise = result.status == Status::kPass ? noise_text(result) : "";
  return fmt::format("{} cut {}{}\n", badge(result.status, colour, 5), cut->place,
                     noise.empty() ? "" : "  (" + noise + ")");
}

std::string check_closing_text(const SuiteResult& suite, const Words& uncovered, bool colour) {
  std::string text;
  const std::vector<Cause> causes = root_causes(suite.cases);
  for (const std::vector<Cause>& each : {causes, obstacles(suite.cases)}) {
    for (const Cause& cause : each) text += "\n" + cause_text(cause);
  }
  if (suite.status >= Status::kPass) {
    text += "\nNot covered\n";
    for (const std::string& sentence : uncovered) text += fmt::format("    {}\n", printable(sentence));
  }

  text += "\n";
  std::set<std::string> notes(suite.notes.begin(), suite.notes.end());
  for (const CaseResult& result : suite.cases)
    notes.insert(result.verdict.notes.begin(), result.verdict.notes.end());
  if (text.find("trainer file") != std::string::npos)
    notes.emplace(
        "To get the trainer file that a remedy speaks of, pass --write FILE, and then use `ckptcheck run`. "
        "--budget gives a check more time.");
  for (const std::string& note : notes) text += fmt::format("note: {}\n", printable(note));
  const auto kept =
      std::ranges::find_if(suite.cases, [](const CaseResult& each) { return each.folder.has_value(); });
  if (kept != suite.cases.end())
    text += fmt::format("kept: {}\n", printable(kept->folder->parent_path().string()));
  return text + fmt::format("{} {} ({:.0f} s)\n", badge(suite.status, colour),
                            verdict_text(suite, causes.size()), suite.seconds);
}

}  // namespace ckptcheck
