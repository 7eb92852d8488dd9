#include "harness/cli/check_command.h"

#include <algorithm>

#include "harness/cli/annotate.h"
#include "harness/cli/suite_setup.h"
#include "harness/report/causes.h"
#include "harness/report/check_report.h"
#include "harness/report/files/files.h"
#include "harness/report/json_report.h"
#include "harness/report/progress.h"
#include "harness/report/style.h"
#include "harness/report/terminal.h"
#include "harness/suite/find_cases.h"

namespace ckptcheck {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kCrashStates = 40;

Words command_line(const CheckArguments& arguments) {
  const DiscoveryArguments& discovery = arguments.discovery;
  Words words{arguments.program, "check"};
  if (discovery.resume_with) words.push_back("--resume-with=" + *discovery.resume_with);
  if (discovery.budget != kDefaultBudget) words.push_back(fmt::format("--budget={}", discovery.budget));
  if (arguments.crash) words.emplace_back("--crash");
  words.emplace_back("--");
  words.insert(words.end(), discovery.command.begin(), discovery.command.end());
  return words;
}

// Each case trains for as long as one run, and two controls come first. As much again is left for
// experiments.
std::size_t affordable_cases(const Discovery& discovery) {
  const double left = std::chrono::duration<double>(discovery.setup.deadline.value() - Clock::now()).count();
  return static_cast<std::size_t>(std::clamp((left / (2 * discovery.discovered.seconds)) - 1, 1.0, 100.0));
}

int finish(const CheckArguments& arguments, Value& object, const std::string& text, Status status) {
  const bool reported = try_reports(arguments.report, object);
  arguments.json ? print_json(object) : print(text);
  std::fflush(stdout);
  if (!reported) print_error(*object["error"].as<std::string>());
  return interrupt_signal() != 0 ? 128 + interrupt_signal() : exit_code(reported ? status : Status::kError);
}

Words notes_of(const CheckArguments& arguments, Discovery& discovery) {
  Words notes = discovery.discovered.notes;
  if (arguments.write) {
    notes.push_back(fmt::format("Wrote {}, for: {}", *arguments.write,
                                shell_line({"ckptcheck", "run", "--trainer", *arguments.write})));
    if (discovery.write()) notes.back() += fmt::format(". {}", kMaskedNote);
  }
  return notes;
}

int check(const CheckArguments& arguments, Value& object) {
  const auto began = Clock::now();
  if (arguments.write) require_new_file(*arguments.write, "--write");
  Discovery discovery(arguments.discovery, arguments.write.value_or("trainer.toml"));
  discovery.discovered.wants_others = true;
  const Discovered& discovered = discovery.discovered;
  if (const std::optional<Finding> failure = discovery.run())
    return finish(arguments, object = json_failure(discovered, *failure), failure_text(discovered, *failure),
                  Status::kError);
  const Words notes = notes_of(arguments, discovery);
  if (!arguments.json) print(discovered_text(discovered));
  std::fflush(stdout);

  const Cuts cuts = choose_cuts(discovered, affordable_cases(discovery));
  std::vector<Case> cases;
  std::ranges::transform(cuts.chosen, std::back_inserter(cases), case_of);
  for (std::size_t i = cuts.of_a_kind; i < cases.size(); ++i) discovery.options.spare.insert(cases[i].name);
  const auto add_family = [&](const char* family) {
    for (Case& each : discover_cases({(built_in_cases() / family).string()}, built_in_cases(),
                                     discovery.setup.trainer, {})) {
      const auto has_options = [](const RunSpec& run) { return !run.options.empty(); };
      if (!each.sweeps && std::ranges::any_of(each.runs, has_options)) continue;
      if (!each.sweeps) discovery.options.spare.insert(each.name);
      cases.emplace_back(std::move(each)).is_generated = true;
    }
  };
  for (std::size_t i = 0; i < cuts.chosen.size(); ++i) {
    if (cuts.chosen[i].other == nullptr) continue;
    Setup& own = discovery.options.setups[cases[i].name] = discovery.setup;
    own.trainer = trainer_of(*cuts.chosen[i].other, own.trainer.path);
  }
  discovery.setup.recurrence = recurrence_of(discovered, cuts);
  discovery.setup.guesses_signal = true;
  discovery.setup.sweeps.budget = kCrashStates;
  if (!discovered.signal.empty()) add_family("preempt");
  if (arguments.crash) add_family("crash");
  discovery.options.program = command_line(arguments);
  const bool colour = wants_colour();
  Progress progress(arguments.json ? nullptr : stdout, stderr,
                    [&](const CaseResult& result) { return check_line(result, cuts, colour); });
  SuiteResult suite =
      run_suite(cases, discovery.setup, discovery.options, progress.listener(), discovery.workspace());
  suite.advice.clear();
  suite.notes.insert(suite.notes.end(), notes.begin(), notes.end());
  suite.seconds = std::chrono::duration<double>(Clock::now() - began).count();

  const Report report{suite, arguments.write.value_or(shell_line(discovered.command)),
                      discovery.options.program};
  const Words uncovered = not_covered(discovered, cuts, suite);
  object = json_report(report);
  if (suite.status == Status::kError) object["code"] = obstacles(suite.cases).front().finding->code;
  object["discovered"] = to_value(discovered);
  object["not_covered"] = Value::list_of(uncovered);
  return finish(arguments, object,
                interrupt_signal() != 0 ? findings_so_far(report, colour) + interruption_text(suite)
                                        : check_closing_text(suite, uncovered, colour),
                suite.status);
}

}  // namespace

int check_command(const CheckArguments& arguments) {
  return with_annotations(arguments.annotate, arguments.json, [&](Value& object) {
    return with_reports(arguments.report, [&] { return check(arguments, object); });
  });
}

}  // namespace ckptcheck
