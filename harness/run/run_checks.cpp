#include "harness/run/run_checks.h"

#include <algorithm>
#include <fstream>

#include "harness/compare/component.h"
#include "harness/explain/findings.h"
#include "harness/judge/steps.h"
#include "harness/launch/log.h"

namespace ckptcheck {
namespace {

Finding about(const RunResult& run, Finding finding) {
  finding.place = run.spec().place;
  return finding;
}

Finding ended_badly(const RunResult& run) {
  using Kind = Exit::Kind;
  const Kind kind = run.exit.kind;
  Finding finding{
      .status = Status::kError,
      .code = "run_failed",
      .message = fmt::format("Run \"{}\" {}.", run.name, run.exit.text()),
      .why = std::string(kSetupWhy),
      .remedy = "Run the command by hand in the trainer file's folder, and correct it or the trainer file.",
      .facts = facts_of(run)};
  if (kind == Kind::kNotStarted) {
    finding.code = "not_started";
    finding.message = fmt::format("Run \"{}\": \"{}\" {}.", run.name, run.command.front(), run.exit.text());
    finding.why = "The trainer never ran.";
  } else if (kind == Kind::kInterrupted) {
    finding.code = "interrupted";
    finding.why = "The case did not finish.";
    finding.remedy = "Run it again.";
  } else if (run.spec().parent()) {
    finding.status = Status::kFail;
    finding.code = "resume_failed";
    finding.why =
        "The checkpoint that the trainer saved does not get it running again, so a preemption loses the run.";
    finding.remedy = "Read the log for the cause. What is saved and what is loaded must match.";
    if (run.spec().is_moved) {
      finding.message += " Its output folder had been moved since the save.";
      finding.remedy = "Read the log for the cause. Store only paths that are relative to the output folder.";
    }
    if (run.spec().falls_back_to && !run.spec().rolls_back && run.updates() == 0 && run.metrics.empty()) {
      finding.message += fmt::format(" It should have gone on from step {}.", run.start);
      finding.why = "One damaged checkpoint stops every later resume, although a good checkpoint remains.";
      finding.remedy = "Take the highest step whose checkpoint is complete, and warn of those that are not.";
      finding.step = run.start;
      finding.component = Component::kStep;
    }
    if (auto keys = unmatched_keys(run)) {
      keys->message = finding.message + " " + keys->message;
      keys->facts["log"] = log_tail(run.log());
      return *keys;
    }
  }
  if (kind == Kind::kTimedOut) {
    finding.code = "timed_out";
    finding.message =
        fmt::format("Run \"{}\" did not finish in {} s, and was ended.", run.name, run.plan().timeout);
    finding.remedy =
        "Look in the log for where it hangs. If it is only slow, raise timeout in the trainer file or pass "
        "--timeout.";
  }
  return finding;
}

Finding no_checkpoint(const RunResult& run, const TrainerFile& trainer) {
  Words found;
  for (const fs::path& entry : entries_now(run.out())) found.push_back(entry.filename().string());
  const bool resumed = run.spec().resume.has_value();
  const bool saved_another_step = std::ranges::any_of(
      run.files, [](const auto& entry) { return entry.second.step && !entry.second.written.empty(); });
  return {
      .status = resumed ? Status::kFail : Status::kError,
      .code = "no_checkpoint",
      .message = fmt::format("Run \"{}\" exited with code 0 but did not write {{out}}/{}; its folder has {}.",
                             run.name,
                             CheckpointPattern(trainer.checkpoint, trainer.metrics).spelt(run.stop).string(),
                             found.empty() ? "nothing" : join_some(found, 6)),
      .why =
          std::string(resumed ? "The resumed run did not save the step that it was to stop at." : kSetupWhy),
      .remedy =
          resumed ? "Check that the step counter is restored, and that a resumed run saves like a fresh one."
                  : "Make `checkpoint` in the trainer file name what the script saves after step {stop}; * "
                    "matches any text.",
      .facts = facts_of(run),
      .step = run.stop,
      .component = resumed && saved_another_step ? std::optional(Component::kStep) : std::nullopt};
}

Finding wrote_old_folder(const RunResult& run) {
  return {
      .code = "stored_path",
      .message =
          fmt::format("Run \"{}\" was given its moved output folder, but wrote to the old one.", run.name),
      .why = "A job that comes back in another folder saves where its next start does not look.",
      .remedy = "Take the output folder from the command line, and store only paths that are relative to it.",
      .facts = facts_of(run),
      .component = Component::kOther};
}

void check_answers(const RunResult& run, Findings& findings) {
  for (const Value& request : run.spec().attribute_requests) {
    const auto field = [&](std::string_view key) { return *request.find(key)->as<std::string>(); };
    const std::string id = field("id");
    if (!run.trace || !run.trace->answers.contains(id)) {
      findings.push_back(
          unobserved(fmt::format("Run \"{}\" did not answer the attribute request \"{}\".", run.name, id)));
      return;
    }
    const std::optional<std::string>& error = run.trace->answers.at(id).error;
    if (!error || run.spec().expected_rejections.contains(id)) continue;
    findings.push_back(
        {.code = "attribute_failed",
         .message = fmt::format("Run \"{}\" could not {} \"{}\": {}", run.name, field("action"),
                                field("name"), *error),
         .why = "Code that works on the plain model breaks when the model is wrapped.",
         .remedy = "Forward every name that is not the wrapper's own to the model that it holds.",
         .key = field("name"),
         .component = Component::kOther});
  }
}

// A word inside a path, such as the case's own name, says nothing.
std::int64_t complaints_in_file(const fs::path& log) {
  static const Words kStems{"error", "errno",  "fail", "exception", "traceback", "cannot",
                            "could", "unable", "warn", "space",     "corrupt"};
  if (is_overlong(log)) throw Unproven(unsearchable(log));
  std::int64_t count = 0;
  std::ifstream stream(log);
  for (std::string line; std::getline(stream, line);) {
    std::string text;
    for (const std::string_view part : split_after(line, " ")) {
      if (part.find('/') == std::string_view::npos) text += part;
    }
    text = join(words_in(text));
    count += std::any_of(kStems.begin(), kStems.end(),
                         [&](const std::string& stem) { return text.find(stem) != std::string::npos; })
                 ? 1
                 : 0;
  }
  return count;
}

}  // namespace

Value facts_of(const RunResult& run) {
  return Value::Table{
      {"run", run.name},
      {"command", shell_line(run.command)},
      {"log", run.exit.kind == Exit::Kind::kTimedOut ? run.exit.last_words : log_tail(run.log())}};
}

Finding unsearchable(const fs::path& log) {
  Finding finding = unobserved(fmt::format("{} is longer than {}, so not all that the trainer said is known.",
                                           log.string(), show_bytes(kLongestLog)));
  finding.remedy = "Have the trainer print less.";
  return finding;
}

std::int64_t complaints_in(const RunResult& run) {
  std::int64_t count = complaints_in_file(run.log());
  for (const fs::path& file : files_under(run.out())) {
    const Words words = words_in(file.filename().string());
    const bool is_named_as_log =
        contains(words, "log") || contains(words, "stderr") || file.extension() == ".err";
    if (is_named_as_log && !is_binary(run.out() / file)) count += complaints_in_file(run.out() / file);
  }
  return count;
}

std::optional<Finding> check_device(const RunResult& run) {
  const bool declined = run.exit.kind == Exit::Kind::kExited && run.exit.code == exit_code(Status::kSkip);
  const std::string backend = run.trace ? run.trace->backend : "";
  if (run.plan().device == "cuda" && (backend == "cpu" || backend == "emulated cuda")) {
    return about(
        run, {.status = Status::kError,
              .code = "wrong_device",
              .message =
                  fmt::format("Run \"{}\" was to use the device \"cuda\", but ran on {}.", run.name, backend),
              .why = "A pass would be taken for evidence about a GPU.",
              .remedy = "Correct [devices] in the trainer file, or keep the trainer from falling back."});
  }
  if (!declined || run.plan().device.empty()) return std::nullopt;
  return about(run, {.status = Status::kSkip,
                     .code = "skipped",
                     .message = fmt::format("The device \"{}\" is not available ({}).", run.plan().device,
                                            log_tail(run.log(), 1)),
                     .why = "The case did not run, so it says nothing about that device.",
                     .remedy = "Run it on a machine that has the device.",
                     .facts = Value::Table{{"device", run.plan().device}}});
}

std::optional<Finding> check_finished(const RunResult& run, const TrainerFile& trainer) {
  if (run.spec().expected_to_fail && run.exit.kind == Exit::Kind::kExited) return std::nullopt;
  // A recording needs the output folder from the start, which a script that saves in place may not expect.
  if (run.spec().recorded && !run.resumes && trainer.in_place && !run.saved &&
      run.exit.kind == Exit::Kind::kExited) {
    return about(run, skipped(fmt::format("The first save cannot be recorded: the script made none, with {} "
                                          "there already and empty.",
                                          trainer.in_place->string()),
                              "Have the script accept an empty output folder."));
  }
  if (!run.exit.succeeded()) return about(run, ended_badly(run));
  if (run.wrote_old_folder) return about(run, wrote_old_folder(run));
  if (run.signal) return std::nullopt;
  if (run.plan().ended_by_harness && !run.was_ended) {
    return about(
        run, skipped(fmt::format("Run \"{}\" completed no save from step {} on before its last step.",
                                 run.name, run.stop),
                     "Save more often, raise total, or pass {stop}. Without the probe, a save is seen to be "
                     "complete by the next line in the metrics file, so flush that."));
  }
  // A resumed run that miscounts is left to the expectations, which can name the cause.
  if (!made_planned_steps(run))
    return run.spec().parent() ? std::nullopt : std::optional(wrong_step_count(run));
  if (run.checkpoint || run.steps() == 0) return std::nullopt;  // with nothing to do it need not save
  if (run.spec().rolls_back)
    return std::nullopt;  // its rotation may have removed it, which an expectation says
  if (run.spec().resume && !trainer.passes(trainer.resume, "stop"))
    return std::nullopt;  // it saves when it likes
  return about(run, no_checkpoint(run, trainer));
}

Findings check_requests(const RunResult& run) {
  Findings findings;
  check_answers(run, findings);
  for (Finding& finding : findings) finding.place = run.spec().place;
  return findings;
}

}  // namespace ckptcheck
